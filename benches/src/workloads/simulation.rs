//! How long `quoron simulate` takes for a month of a nightly pipeline.

use std::time::Instant;

use anyhow::{Result, ensure};
use quoron_tests::{Sandbox, run};
use serde_json::json;

use super::Scale;
use super::packing::pipeline;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::systems::quoron::Fires;

const TIME: Metric = Metric { title: "the whole command", unit: "ms", goal: Goal::AtMost(Bound::Fixed(1000.0)) };
/// Stretches the pipeline's jobs to between half a minute and a quarter of an hour.
const STRETCH: f64 = 2000.0;

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let (days, (budgeted, sleeps)) = (scale.pick(30, 2), pipeline(0, 24));
    let task = |(job, parents): (usize, &Vec<usize>)| {
        json!({
            "name": Fires::task_name(job),
            "schedule": parents.is_empty().then_some("0 1 * * *"),
            "after": parents.iter().map(Fires::task_name).collect::<Vec<_>>(),
            "resources": {"budget": budgeted.claims[job]},
            "steps": [{"shell": "true"}],
        })
    };
    let tasks: Vec<_> = budgeted.graph.parents.iter().enumerate().map(task).collect();
    let sandbox = Sandbox::default();
    sandbox.write("tasks.json", &json!({"pools": {"budget": budgeted.capacity}, "tasks": tasks}).to_string());
    let mut command = sandbox.quoron();
    command.args(["simulate", "-f", "tasks.json", "--from", "2030-01-01", "--for", &format!("{days}d")]);
    for (job, seconds) in sleeps.iter().enumerate() {
        command.arg(format!("--duration={}={:.0}s", Fires::task_name(job), seconds * STRETCH));
    }
    let start = Instant::now();
    let printed = run(&mut command).success();
    figures.record(TIME, Subject::Quoron, 1000.0 * start.elapsed().as_secs_f64());
    ensure!(printed.contains(&format!("\n{} runs;", days * tasks.len())), "not every task ran each night:\n{printed}");
    Ok(())
}
