//! W4: the time per hop in a chain of trivial shell tasks.

use std::process::Command;

use anyhow::{Result, ensure};
use chrono::Utc;
use quoron_proto::v1::Task;
use quoron_tests::{Cluster, run};

use super::Scale;
use crate::clock::Time;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::graph::Graph;
use crate::jobs::{BASH, Recorder, ShellJobs, lateness};
use crate::systems::SERVERS;
use crate::systems::applied_graph::{AppliedGraph, Watch};

const HOP: Metric = Metric { title: "one hop", unit: "ms", goal: Goal::AtMost(Bound::PlusPeer(2.0)) };
const JOBS: u32 = 50;

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let passes = scale.pick(5, 2);
    let shell = ShellJobs::default();
    let steps: Vec<_> = (0..JOBS).map(|job| shell.step(job)).collect();
    let graph = Graph::chain(steps.len());
    let cluster = Cluster::builder(SERVERS).start();
    let task = |job: usize| Task { steps: vec![steps[job].clone()], ..Task::default() };
    let mut applied = AppliedGraph::new(&cluster, scale, &graph, task)?;
    for _ in 0..passes {
        let due = applied.pass(Watch::Quietly)?.due;
        figures.record(HOP, Subject::Quoron, take_hop(&shell, due)?);
    }
    applied.check_journals(|_| 0)?;
    drop(cluster);

    let rule = |job: usize| {
        let parents: String = graph.parents[job].iter().map(|parent| format!(" job{parent}")).collect();
        format!("job{job}:{parents}\n\t{}\n", steps[job].shell.replace('$', "$$"))
    };
    let rules: String = (0..graph.size()).rev().map(rule).collect();
    shell.folder.write("Makefile", &format!("SHELL = {}\n.SHELLFLAGS = {}\n{rules}", BASH[0], BASH[1..].join(" ")));
    for _ in 0..passes {
        let due = Utc::now();
        run(Command::new("make").current_dir(shell.folder.path("")).args(["--silent", "--no-builtin-rules"])).success();
        figures.record(HOP, Subject::Peer("make"), take_hop(&shell, due)?);
    }
    Ok(())
}

/// The mean milliseconds from one start to the next. It clears the record for the next pass.
fn take_hop(shell: &ShellJobs, due: Time) -> Result<f64> {
    let late = lateness(&shell.starts(&(0..JOBS))?, 0..JOBS, |_| due)?;
    ensure!(late.is_sorted(), "a job started before its parent: {late:?}");
    shell.clear();
    Ok((late[late.len() - 1] - late[0]) / f64::from(JOBS - 1))
}
