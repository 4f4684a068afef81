use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;
use quoron_simulator::{Tally, simulate};

/// Checks Quoron's promises under simulated faults.
#[derive(Parser)]
#[command(name = "simulate-faults")]
struct Arguments {
    /// How many seeds to play. A few hundred are needed for every kind of event to come up.
    #[arg(long, default_value_t = 2000)]
    seeds: u32,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u32,
    /// Play only this seed, and print its trace.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
}

static PLAYING: AtomicU64 = AtomicU64::new(0);

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let verdict = match arguments.seed {
        Some(seed) => simulate(seed, Some(Box::new(|line| println!("{line}")))).verdict,
        None => play_batch(arguments.from.into(), arguments.seeds.into()),
    };
    match verdict {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("{problem}");
            ExitCode::FAILURE
        }
    }
}

/// Stops at the first seed that fails.
fn play_batch(from: u64, seeds: u64) -> Result<(), String> {
    // An optimised build aborts on a panic, and must name the seed first.
    std::panic::set_hook(Box::new(|panic| eprintln!("seed {}: {panic}", PLAYING.load(Ordering::Relaxed))));
    let (began, mut total) = (Instant::now(), Tally::default());
    for seed in from..from + seeds {
        PLAYING.store(seed, Ordering::Relaxed);
        let outcome = simulate(seed, None);
        outcome.verdict?;
        total.merge(&outcome.tally);
    }
    println!("{total}No promise was broken, in {:.1?}.", began.elapsed());
    total.check_enough()
}
