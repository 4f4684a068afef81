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

const MAX_FAILURES: usize = 20;
static PLAYING: AtomicU64 = AtomicU64::new(0);

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let failures = match arguments.seed {
        Some(seed) => Vec::from_iter(simulate(seed, Some(Box::new(|line| println!("{line}")))).verdict.err()),
        None => play_batch(arguments.from.into(), arguments.seeds.into()),
    };
    failures.iter().for_each(|failure| eprintln!("{failure}"));
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn play_batch(from: u64, seeds: u64) -> Vec<String> {
    // An optimised build aborts on a panic, and must name the seed first.
    std::panic::set_hook(Box::new(|panic| eprintln!("seed {}: {panic}", PLAYING.load(Ordering::Relaxed))));
    let (began, mut total, mut failures) = (Instant::now(), Tally::default(), Vec::new());
    for seed in from..from + seeds {
        PLAYING.store(seed, Ordering::Relaxed);
        let outcome = simulate(seed, None);
        total.merge(&outcome.tally);
        failures.extend(outcome.verdict.err());
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("{total}{} failed, in {:.1?}", failures.len(), began.elapsed());
    failures.extend(total.check_enough().err());
    failures
}
