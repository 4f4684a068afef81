//! The workloads: a file and a line in [`WORKLOADS`] for each.

mod chain;
mod console;
mod creates;
mod failover;
mod idle;
mod lone_job;
mod packing;
mod scaling;
mod shell_burst;
mod simulation;
mod sql_burst;

use anyhow::Result;

use crate::figures::Figures;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// Measures Quoron and its peers once, on fresh servers. It fails if a check does.
    pub round: fn(Scale, &mut Figures) -> Result<()>,
}

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "W1", title: "a lone SQL job", round: lone_job::round },
    Workload { name: "W2", title: "SQL jobs due at once, 32 at a time", round: sql_burst::round },
    Workload { name: "W3", title: "shell jobs due at once", round: shell_burst::round },
    Workload { name: "W4", title: "a chain of trivial shell tasks", round: chain::round },
    Workload { name: "W5", title: "the loss of the leader", round: failover::round },
    Workload { name: "W6", title: "durable creates", round: creates::round },
    Workload { name: "W8", title: "three idle servers", round: idle::round },
    Workload { name: "W10", title: "random pipelines under a budget", round: packing::round },
    Workload { name: "graphs", title: "a chain and a fan, at two sizes", round: scaling::round },
    Workload { name: "simulate", title: "a month of a 300-task graph", round: simulation::round },
    Workload { name: "console", title: "pages, with many tasks stored", round: console::round },
];

#[derive(Clone, Copy)]
pub enum Scale {
    Full,
    Quick,
}

impl Scale {
    pub fn pick<T>(self, full: T, quick: T) -> T {
        match self {
            Self::Full => full,
            Self::Quick => quick,
        }
    }
}
