//! The workloads: a file and a line in [`WORKLOADS`] for each.

mod chain;
mod console;
mod creates;
mod failover;
mod idle;
mod lone_job;
mod million;
mod packing;
mod scaling;
mod shell_burst;
mod simulation;
mod sql_burst;
mod throughput;
mod wide;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use crate::figures::Figures;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub round: Round,
    /// In a run of all workloads, it gets one round.
    pub is_long: bool,
}

/// Measures Quoron and its peers once, on fresh servers. It fails if a check does.
type Round = fn(Scale, &mut Figures) -> Result<()>;

const fn repeated(name: &'static str, title: &'static str, round: Round) -> Workload {
    Workload { name, title, round, is_long: false }
}

const fn once(name: &'static str, title: &'static str, round: Round) -> Workload {
    Workload { name, title, round, is_long: true }
}

pub const WORKLOADS: &[Workload] = &[
    repeated("W1", "a lone SQL job", lone_job::round),
    repeated("W2", "SQL jobs due at once, 32 at a time", sql_burst::round),
    repeated("W3", "shell jobs due at once", shell_burst::round),
    repeated("W4", "a chain of trivial shell tasks", chain::round),
    repeated("W5", "the loss of the leader", failover::round),
    repeated("W6", "durable creates", creates::round),
    repeated("W7", "sustained runs of a handler", throughput::round),
    repeated("W8", "three idle servers", idle::round),
    once("W10", "random pipelines under a budget", packing::round),
    once("W2-slow", "W2 with 5 ms added to each sync", |scale, figures| sql_burst::round(scale.slowed(), figures)),
    once("W6-slow", "W6 with 5 ms added to each sync", |scale, figures| creates::round(scale.slowed(), figures)),
    once("W7-slow", "W7 with 5 ms added to each sync", |scale, figures| throughput::round(scale.slowed(), figures)),
    once("graphs", "a chain and a fan, at two sizes", scaling::round),
    repeated("simulate", "a month of a 300-task graph", simulation::round),
    repeated("console", "pages, with many tasks stored", console::round),
    once("W9", "a million tasks", million::round),
    once("wide", "every call, command and page, at several sizes", wide::round),
];

#[derive(Args, Clone, Copy, Default)]
pub struct Scale {
    /// Small loads, which show that the workloads run and their checks hold, and nothing about speed
    #[arg(long)]
    pub quick: bool,
    /// The tasks of W7, which otherwise sizes its load itself, of W9, and of the largest cluster of `wide`
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_900_000))]
    pub tasks: Option<u32>,
    /// How long W7 lasts [default: 24]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(3..=3600))]
    pub seconds: Option<u32>,
    /// Added to each sync of every system.
    #[arg(skip)]
    pub sync_delay: Option<Duration>,
}

impl Scale {
    pub fn pick<T>(self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    fn slowed(self) -> Self {
        Self { sync_delay: Some(Duration::from_millis(5)), ..self }
    }
}
