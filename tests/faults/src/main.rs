use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use quoron_faults::{Kind, Settings};

/// Short, as many faults must outlast it.
const LEASE: Duration = Duration::from_secs(2);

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
    match quoron_faults::run(&Settings { seed, faults, kinds, lease: LEASE, awaits_traffic: false }) {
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
