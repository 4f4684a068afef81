//! Measures Quoron beside its peers, on real processes. `scripts/bench` builds and runs this.

mod budget;
mod clock;
mod figures;
mod graph;
mod jobs;
mod report;
mod systems;
mod ticking;
mod usage;
mod workloads;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use figures::Figures;
use workloads::{Scale, WORKLOADS};

const DEFAULT_ROUNDS: u32 = 3;

/// Measures three Quoron servers beside their peers. It fails if a check does, not if a goal is missed.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Arguments {
    /// Default: all
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workloads: Vec<String>,
    /// Rounds of each workload but the long ones, each on fresh servers [default: 3, or 1 with --quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Print JSON, with every sample
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scale: Scale,
}

fn main() -> ExitCode {
    let Arguments { workloads: names, repeat, json, scale } = Arguments::parse();
    let chosen = |name: &str| names.is_empty() || names.iter().any(|given| given.eq_ignore_ascii_case(name));
    let mut results = Vec::new();
    let mut status = ExitCode::SUCCESS;
    for workload in WORKLOADS.iter().filter(|workload| chosen(workload.name)) {
        let start = Instant::now();
        let mut figures = Figures::default();
        let rounds = if workload.is_long { 1 } else { repeat.unwrap_or(scale.pick(DEFAULT_ROUNDS, 1)) };
        let outcome = (0..rounds).try_for_each(|_| (workload.round)(scale, &mut figures));
        match &outcome {
            Ok(()) if json => eprintln!("{} took {:.0?}", workload.name, start.elapsed()),
            Ok(()) => println!("{}", report::table(workload, &figures, start.elapsed())),
            Err(error) => {
                eprintln!("{} FAILED: {error:#}\n", workload.name);
                status = ExitCode::FAILURE;
            }
        }
        results.push(report::json(workload, outcome.map(|()| figures)));
    }
    if json {
        println!("{:#}", serde_json::json!({"quick": scale.quick, "workloads": results}));
    }
    status
}
