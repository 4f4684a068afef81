//! `simulate`.

mod scenario;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use quoron_engine::simulation::{Scenario, Trace, compare_policies, simulate};
use quoron_proto::reflect::dynamic;
use quoron_proto::v1::{PolicyCost, Run, RunState};
use quoron_taskfile::scalar::parse_duration;
use serde_json::json;

use super::insight::costs_table;
use super::print::{self, time};
use super::session::Session;
use super::targets::{Targets, key_value};

/// Of more tasks, the tables show those that end last.
const SHOWN_TASKS: usize = 40;

#[derive(Args)]
pub struct Simulate {
    /// Simulate these task files, offline [default: the cluster's tasks, agents and recorded durations]
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// With --file: take the agents and the recorded durations from the cluster
    #[arg(long, requires = "files")]
    recorded: bool,
    /// Only these tasks, with all that they are linked to
    #[command(flatten)]
    targets: Targets,
    /// How long runs take: 5m for all that have nothing else, TASK=2m,3m,11m fire by fire, or TASK=@FILE
    #[arg(short, long = "duration", value_name = "[TASK=]TIMES")]
    durations: Vec<String>,
    /// When to begin: an RFC 3339 time, or a date or date-time in UTC [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// For how long to take fires
    #[arg(long = "for", value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    length: Duration,
    /// Run this task by hand at the beginning, with the tasks below it; may be repeated
    #[arg(long, value_name = "TASK")]
    run: Vec<String>,
    /// Try each overlap policy on the scheduled tasks, side by side
    #[arg(long)]
    compare: bool,
    /// The size of a pool, or what each agent has, as in cpu=8; may be repeated [default offline: no limit]
    #[arg(long = "resource", value_name = "NAME=AMOUNT", value_parser = key_value)]
    resources: Vec<(String, String)>,
    /// How many runs execute at once [default: the cluster's setting, or offline its default]
    #[arg(long, value_name = "N")]
    concurrent: Option<u32>,
}

impl Simulate {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let scenario = self.scenario(session).await?;
        if self.compare {
            return compare(session, &scenario);
        }
        report(session, &scenario, &with_progress(|progress| simulate(&scenario, progress))?)
    }
}

fn compare(session: &Session, scenario: &Scenario) -> Result<()> {
    ensure!(scenario.tasks.tasks.iter().any(|task| !task.schedule.is_empty()), "none of the tasks has a schedule");
    let outcomes = with_progress(|progress| compare_policies(scenario, None, progress))?;
    let costs: Vec<PolicyCost> = outcomes.iter().map(|(cost, _)| cost.clone()).collect();
    if session.json() {
        return print::list("policies", &costs);
    }
    let rows: Vec<(&str, Vec<&Run>)> =
        outcomes.iter().map(|(cost, trace)| (&*cost.policy, trace.0.iter().collect())).collect();
    let table = costs_table("OVERLAP", costs.iter().map(|cost| (&*cost.policy, cost)));
    print::text(&format!("{table}\n{}", timeline::draw(&rows)))
}

fn report(session: &Session, scenario: &Scenario, trace: &Trace) -> Result<()> {
    let mut by_task: BTreeMap<&str, Vec<&Run>> =
        scenario.tasks.tasks.iter().map(|task| (&*task.name, Vec::new())).collect();
    trace.0.iter().for_each(|run| by_task.entry(&run.task).or_default().push(run));
    let mut rows: Vec<(&str, Vec<&Run>, PolicyCost)> = by_task
        .into_iter()
        .map(|(name, runs)| (name, runs.clone(), Trace(runs.into_iter().cloned().collect()).cost(None)))
        .collect();
    let total = trace.cost(None);
    let requested = (!scenario.run.is_empty()).then(|| trace.requested(scenario));
    if session.json() {
        let tasks: BTreeMap<_, _> = rows.iter().map(|(name, _, cost)| (name, dynamic(cost))).collect();
        let runs: Vec<_> = trace.0.iter().map(dynamic).collect();
        let requested = requested.map(|trace| dynamic(&trace.cost(None)));
        return print::json(&json!({"total": dynamic(&total), "requested": requested, "tasks": tasks, "runs": runs}));
    }
    let idle: Vec<&str> = rows.iter().filter(|(_, _, cost)| cost.ran == 0).map(|(name, ..)| *name).collect();
    rows.retain(|(_, runs, _)| !runs.is_empty());
    rows.sort_by_key(|(_, _, cost)| cost.last_end_time.map(|end| (end.seconds, end.nanos)));
    let hidden = rows.len().saturating_sub(SHOWN_TASKS);
    rows.drain(..hidden);

    let mut text = String::new();
    if !rows.is_empty() {
        text += &costs_table("TASK", rows.iter().map(|(name, _, cost)| (*name, cost)));
        text += &format!(
            "\n{}\n",
            timeline::draw(&rows.into_iter().map(|(name, runs, _)| (name, runs)).collect::<Vec<_>>())
        );
    }
    if hidden > 0 {
        text += &format!("{hidden} tasks that end earlier are not shown; `-o json` has all.\n");
    }
    let failed = trace.0.iter().filter(|run| run.state() == RunState::Failed);
    let timed_out: BTreeSet<&str> = failed.map(|run| &*run.task).collect();
    if !timed_out.is_empty() {
        text += &format!("Failed at a timeout: {}.\n", quoron_engine::listed(timed_out.into_iter(), ", "));
    }
    if !idle.is_empty() {
        text += &format!("Never ran: {}.\n", quoron_engine::listed(idle.into_iter(), ", "));
    }
    text += &match requested {
        Some(requested) => {
            let ending = ending(&requested, "the request").unwrap_or_else(|| "no run starts.".to_owned());
            format!("The graph of {}: {ending}", scenario.run.join(", "))
        }
        None => ending(trace, "its fire").unwrap_or_default(),
    };
    print::text(&text)
}

fn ending(trace: &Trace, origin: &str) -> Option<String> {
    let last = trace.0.iter().rfind(|run| run.start_time.is_some())?;
    let (end, after) = (time::full(last.end_time), time::took(last.scheduled_time, last.end_time));
    let runs = print::count(trace.cost(None).ran, "run");
    Some(format!("{runs}; the last, of {}, ends at {end}, {after} after {origin}.", last.task))
}

fn with_progress<T>(work: impl FnOnce(quoron_engine::simulation::Progress) -> T) -> T {
    let mut line = print::Progress::new();
    work(&mut |share| line.show(format_args!("Simulating: {:.0}%", share * 100.0)))
}
