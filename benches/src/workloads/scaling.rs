//! Whether the time to apply and to run a deep or a wide graph grows linearly.

use std::time::SystemTime;

use anyhow::{Context, Result};
use quoron_proto::v1::{Changes, Step, Task, TaskStatus};
use quoron_tests::Cluster;

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::graph::{Graph, Span};
use crate::systems::SERVERS;
use crate::systems::applied_graph::{AppliedGraph, Watch};

/// The titles of a phase's figures: at the small size, at the large one, and their ratio.
macro_rules! titles {
    ($($phase:literal),*) => {
        [$([concat!($phase, ", small"), concat!($phase, ", large"), concat!($phase, ", large ÷ small")]),*]
    };
}

const CHAIN: [[&str; 3]; 3] = titles!("chain: apply", "chain: run", "chain: skip");
const FAN: [[&str; 3]; 3] = titles!("fan: apply", "fan: run", "fan: skip");
const LINEAR: Goal = Goal::AtMost(Bound::Fixed(1.5));

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let [small, large] = scale.pick([2500, 10_000], [100, 400]);
    for (phases, shape) in [(CHAIN, Graph::chain as fn(_) -> _), (FAN, Graph::fan)] {
        let (small, large) = (measure(scale, &shape(small))?, measure(scale, &shape(large))?);
        for (([at_small, at_large, ratio], small), large) in phases.into_iter().zip(small).zip(large) {
            for (title, value) in [(at_small, small), (at_large, large)] {
                figures.record(Metric { title, unit: "µs a task", goal: Goal::None }, Subject::Quoron, value);
            }
            figures.record(Metric { title: ratio, unit: "times", goal: LINEAR }, Subject::Quoron, large / small);
        }
    }
    Ok(())
}

/// The microseconds for each task that it takes to apply the graph, to run it, and to skip all below its root.
fn measure(scale: Scale, graph: &Graph) -> Result<[f64; 3]> {
    let cluster = Cluster::builder(SERVERS).datasource("default", "sqlite:empty.db").start();
    // SQLite is inside the agent, so this step needs no process and no network.
    let step = Step { sql: "SELECT 1".to_owned(), ..Step::default() };
    let task = Task { steps: vec![step], changes: Changes::Reported.into(), ..Task::default() };
    let mut applied = AppliedGraph::new(&cluster, scale, graph, |_| task.clone())?;

    let run = applied.pass(Watch::Closely)?;
    let spans = applied.check_journals(|_| 0)?.iter().map(span).collect::<Option<Vec<_>>>();
    graph.check_order(run.due, &spans.context("a run has no start or no end")?)?;

    applied.edit(|task| {
        task.if_changed = !task.after.is_empty();
        task.if_changed
    })?;
    let skip = applied.pass(Watch::Closely)?;
    applied.check_journals(|job| u64::from(job > 0))?;

    let size = f64::from(u32::try_from(graph.size())?);
    Ok([applied.apply_milliseconds, run.milliseconds, skip.milliseconds].map(|total| 1000.0 * total / size))
}

fn span(status: &TaskStatus) -> Option<Span> {
    let run = status.last_run?;
    let [start, end] = [run.start_time?, run.end_time?].map(|time| SystemTime::try_from(time).ok());
    Some(Span { start: start?.into(), end: end?.into() })
}
