//! Measures Quoron beside its peers, on real processes. `scripts/bench` builds and runs this.

mod budget;
mod chart;
mod clock;
mod figures;
mod graph;
mod jobs;
mod report;
mod soak;
mod systems;
mod ticking;
mod usage;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, value_parser};

use figures::Figures;
use workloads::{Scale, WORKLOADS};

const DEFAULT_ROUNDS: u32 = 3;
/// For any one thing, such as a restart with a million tasks.
const PATIENCE: Duration = Duration::from_secs(300);

/// Measures three Quoron servers beside their peers. It fails if a check does, not if a goal is missed.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench", args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Default: all
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workloads: Vec<String>,
    /// Rounds of each workload, each on fresh servers. A long one gets one, unless it is named [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Print JSON, with every sample, and the tables to standard error
    #[arg(long)]
    json: bool,
    /// Also draw the figures, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    scale: Scale,
    #[command(subcommand)]
    other: Option<Other>,
}

#[derive(Subcommand)]
enum Other {
    /// Print the chart of earlier runs, from what --json printed
    Chart {
        #[arg(required = true)]
        reports: Vec<PathBuf>,
    },
    /// Fire 1,000 tasks every second, kill the leader each minute, and fail if anything grows or is lost
    Soak {
        #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..=10_000))]
        minutes: u32,
    },
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    quoron_tests::be_patient(PATIENCE);
    match &arguments.other {
        None => measure(arguments),
        Some(Other::Soak { minutes }) => soak::run(*minutes),
        Some(Other::Chart { reports }) => {
            let parse = |path| anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
            let read = |path: &PathBuf| parse(path.clone()).with_context(|| path.display().to_string());
            print!("{}", chart::draw(&reports.iter().map(read).collect::<Result<Vec<_>>>()?)?);
            Ok(())
        }
    }
}

fn measure(Arguments { workloads: names, repeat, json, chart, scale, .. }: Arguments) -> Result<()> {
    let chosen = |name: &str| names.is_empty() || names.iter().any(|given| given.eq_ignore_ascii_case(name));
    let (mut results, mut failed) = (Vec::new(), Vec::new());
    for workload in WORKLOADS.iter().filter(|workload| chosen(workload.name)) {
        let start = Instant::now();
        let rounds = match workload.is_long {
            true => repeat.filter(|_| !names.is_empty()).unwrap_or(1),
            false => repeat.unwrap_or(scale.pick(DEFAULT_ROUNDS, 1)),
        };
        let mut figures = Figures::default();
        let outcome = (0..rounds).try_for_each(|_| (workload.round)(scale, &mut figures));
        figures.go_on_after(outcome);
        let table = report::table(workload, &figures, start.elapsed());
        if json {
            eprintln!("{table}")
        } else {
            println!("{table}")
        }
        failed.extend(figures.failures.first().map(|_| workload.name));
        results.push(report::json(workload, &figures));
    }
    let report = serde_json::json!({"quick": scale.quick, "workloads": results});
    if json {
        println!("{report:#}");
    }
    if let Some(path) = chart {
        fs::write(&path, chart::draw(&[report])?).with_context(|| path.display().to_string())?;
    }
    ensure!(failed.is_empty(), "checks failed in {}", failed.join(", "));
    Ok(())
}
