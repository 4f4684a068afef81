use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use quoron_faults::{Kind, Settings};
use quoron_tests::block_on;
use tokio::signal::unix::{SignalKind, signal};

/// Short, as many faults must outlast it.
const LEASE: Duration = Duration::from_secs(2);
/// The product's default.
const ELECTION_TIMEOUT: Duration = Duration::from_millis(150);

/// Checks Quoron's promises on real processes under injected faults.
#[derive(Parser)]
#[command(name = "scripts/faults")]
struct Arguments {
    /// How many faults to inject
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// Decides the faults and the calls [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Inject only these kinds
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
}

fn main() -> ExitCode {
    let Arguments { faults, seed, only } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let kinds = if only.is_empty() { Kind::value_variants().to_vec() } else { only };
    eprintln!("{faults} faults with seed {seed}");
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signal = block_on(async { signal(kind) }).expect("a signal handler");
        thread::spawn(move || block_on(signal.recv()).map(|()| quoron_faults::interrupt()));
    }
    match quoron_faults::run(&Settings {
        seed,
        faults,
        kinds,
        lease: LEASE,
        election_timeout: ELECTION_TIMEOUT,
        awaits_traffic: false,
    }) {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
