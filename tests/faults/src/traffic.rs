//! How much a trial has put to the test. Promises that met no traffic are not shown to hold.

use std::fmt;

use anyhow::{Result, ensure};
use quoron_proto::v1::{Run, RunState, StepState};

use crate::history::{Action, Execution, History, Span};

const SPARED_REPEAT: &str = "an earlier attempt committed this step";
/// A trial has at least one of each rare event, and one more for each so many faults.
const FAULTS_FOR_A_RARE_EVENT: usize = 50;

struct Count {
    what: &'static str,
    found: usize,
    least: fn(faults: usize) -> usize,
}

pub struct Traffic(Vec<Count>);

impl Traffic {
    pub(crate) fn of(history: &History) -> Self {
        let runs = || history.journals.values().flat_map(|journal| &journal.runs);
        let results = || runs().flat_map(|run| &run.steps);
        let was_lost = |run: &&Run| run.steps.iter().any(|result| result.state() == StepState::Lost);
        let task_of = |execution: &Execution| history.journals.get(&execution.task).map(|journal| &journal.task);
        let is_once = |it: &&Execution| task_of(it).is_some_and(|task| task.steps[it.step as usize - 1].once);
        let spans_election = |it: &&Execution| {
            let needs_lease = task_of(it).is_some_and(|task| task.failover_after.is_none() && task.agent.is_empty());
            let is_within = |span: &Span| it.began < *span.start() && *span.end() < it.last_seen;
            it.finished && needs_lease && history.elections.iter().any(is_within)
        };
        let changes =
            history.calls.iter().filter(|call| !matches!(call.action, Action::Read | Action::CountRuns)).count();
        let dropped: u64 = runs().filter_map(|run| run.dropped).map(|dropped| dropped.count).sum();
        let succeeded = || runs().filter(|run| run.state() == RunState::Succeeded);

        let [none, rare, common]: [fn(usize) -> usize; 3] =
            [|_| 0, |faults| 1 + faults / FAULTS_FOR_A_RARE_EVENT, |faults| faults];
        let counts = [
            ("acknowledged changes", changes, common),
            ("reads", history.calls.len() - changes, rare),
            ("calls refused for their token", history.probes.refused, common),
            ("changes of leader", history.elections.len(), rare),
            ("unsynced bytes that power cuts took", history.bytes_lost as usize, none),
            ("runs", runs().filter(|run| run.attempts > 0).count(), common),
            ("runs that succeeded", succeeded().count(), common),
            ("runs that succeeded after losing their agent", succeeded().filter(was_lost).count(), rare),
            ("dropped fires", dropped as usize, common),
            ("executions of steps", history.executions.len(), common),
            (
                "leased steps that ran through a change of leader",
                history.executions.iter().filter(spans_election).count(),
                rare,
            ),
            ("effects of `once` steps", history.executions.iter().filter(is_once).count(), common),
            ("repeats that `once` prevented", results().filter(|it| it.output.contains(SPARED_REPEAT)).count(), none),
        ];
        Self(counts.map(|(what, found, least)| Count { what, found, least }).into())
    }

    pub(crate) fn suffices_for(&self, faults: usize) -> Result<()> {
        for Count { what, found, least } in &self.0 {
            ensure!(*found >= least(faults), "too little traffic: {found} {what}, and {} are needed", least(faults));
        }
        Ok(())
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Count { what, found, .. }| writeln!(formatter, "{found:>8}  {what}"))
    }
}
