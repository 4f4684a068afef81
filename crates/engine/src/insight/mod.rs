//! Explanations and advice. They read the verdicts that dispatch acts on, and decide nothing themselves.

mod check;
mod past;
mod present;

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{Durations, ExplainTaskRequest, ExplainTaskResponse, Run, RunState};

use crate::refusal::Refusal;
use crate::state::{Cold, State, TaskId};
use crate::time::{Micros, proto_length, span};
use crate::view::{Journal, read};

const SAMPLED_RECORDS: usize = 1000;

/// The newest ended records below a number, newest first.
fn ended(journal: &dyn Journal, id: TaskId, below: u64, limit: usize) -> Result<Vec<Run>, Refusal> {
    let rows: Vec<LiveRun> = read(journal, Cold::Runs.range(id, 0..below), true, limit)?;
    Ok(rows.into_iter().filter_map(|row| row.record).collect())
}

/// Oldest first. A run that was stopped or retried does not show how long the work takes.
fn lengths(journal: &dyn Journal, id: TaskId) -> Result<Vec<Micros>, Refusal> {
    let counts = |run: &Run| run.attempts == 1 && matches!(run.state(), RunState::Succeeded | RunState::Failed);
    let runs = ended(journal, id, u64::MAX, SAMPLED_RECORDS)?.into_iter().rev().filter(counts);
    Ok(runs.map(|run| span(run.duration)).collect())
}

impl State {
    pub fn explain(
        &self,
        journal: &dyn Journal,
        request: &ExplainTaskRequest,
        now: Micros,
    ) -> Result<ExplainTaskResponse, Refusal> {
        let id = self.find(&request.task)?;
        let sentences = match request.at.trim() {
            "" => self.explain_now(id).into_iter().chain(self.explain_last_failure(journal, id)?).collect(),
            at => self.explain_fire(journal, id, at, now)?,
        };
        Ok(ExplainTaskResponse { sentences })
    }

    pub fn durations(&self, journal: &dyn Journal, task: &str) -> Result<Durations, Refusal> {
        let mut lengths = lengths(journal, self.find(task)?)?;
        let samples = lengths.iter().copied().filter_map(proto_length).collect();
        lengths.sort_unstable();
        let rank = |percent: usize| {
            lengths.get((lengths.len() * percent).div_ceil(100).checked_sub(1)?).copied().and_then(proto_length)
        };
        Ok(Durations { samples, median: rank(50), p95: rank(95), longest: rank(100) })
    }
}
