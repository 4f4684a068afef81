//! Reading runs, live and ended.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{ListRunsRequest, ListRunsResponse, Run, StepResult, StepState};

use super::{Journal, bad_page_token, page_size, read, words};
use crate::limits::MAX_REPLY_BYTES;
use crate::refusal::{Reason, Refusal, quoted};
use crate::state::{Cold, Live, RunKey, State};
use crate::time::stamp;

const TOKEN_PREFIX: &str = "before:";
/// How many rows are read from disk at a time, where each may be large.
const ROWS_PER_READ: usize = 128;

/// Names a run even after its task is deleted and another takes the name.
#[derive(Clone, Debug)]
pub struct RunHandle {
    key: RunKey,
    task: String,
}

/// A record as `retry` needs it.
pub struct EndedRun {
    pub(crate) key: RunKey,
    pub(crate) run: LiveRun,
    pub(crate) reopened: u64,
}

impl RunHandle {
    pub fn number(&self) -> u64 {
        self.key.1
    }
}

/// Adds what is not stored because it follows from the rest.
pub(crate) fn fill_in(run: &mut Run, task: &str) {
    task.clone_into(&mut run.task);
    for result in &mut run.steps {
        result.id = format!("{task}.{}.{}", run.number, result.step);
    }
    if let Some(fires) = &run.dropped {
        run.message = words::dropped_words(fires);
    }
}

impl State {
    /// Number zero stands for the run that started last or, if none has, the newest.
    pub fn find_run(&self, task: &str, number: u64) -> Result<RunHandle, Refusal> {
        let id = self.find(task)?;
        let state = self.task_state(id);
        let candidates = [number, state.last_started_number, state.last_number];
        match candidates.into_iter().find(|number| *number > 0) {
            None => Err(Refusal::new(Reason::RunNotFound, format!("task {} has not run yet", quoted(task)))),
            Some(number) if number > state.last_number => {
                let message = format!("task {} has no run {number}; its last is {}", quoted(task), state.last_number);
                Err(Refusal::new(Reason::RunNotFound, message))
            }
            Some(number) => Ok(RunHandle { key: (id, number), task: task.to_owned() }),
        }
    }

    pub fn is_live(&self, run: &RunHandle) -> bool {
        self.runs.contains_key(&run.key)
    }

    /// Changes whenever a step or an attempt of the run begins or ends.
    pub fn progress(&self, run: &RunHandle) -> Option<(u32, Option<u64>)> {
        self.runs.get(&run.key).map(|run| (run.next_step, run.attempt.as_ref().map(|attempt| attempt.fence)))
    }

    pub fn get_run(&self, journal: &dyn Journal, run: &RunHandle) -> Result<Run, Refusal> {
        let mut record = self.stored_run(journal, run)?;
        add_older_results(journal, run.key, &mut record)?;
        fill_in(&mut record, &run.task);
        Ok(record)
    }

    /// The next few of a run's step results after the first `skipped`; the last may still be running.
    pub fn step_results(
        &self,
        journal: &dyn Journal,
        run: &RunHandle,
        skipped: u32,
    ) -> Result<Vec<StepResult>, Refusal> {
        let record = self.stored_run(journal, run)?;
        let Some(skipped_here) = skipped.checked_sub(record.omitted_steps) else {
            let places = u64::from(skipped) + 1..u64::from(record.omitted_steps) + 1;
            return read(journal, result_keys(run.key, places), false, ROWS_PER_READ);
        };
        Ok(record.steps.into_iter().skip(skipped_here as usize).collect())
    }

    pub fn list_runs(&self, journal: &dyn Journal, request: &ListRunsRequest) -> Result<ListRunsResponse, Refusal> {
        let (id, size) = (self.find(&request.task)?, page_size(request.page_size)?);
        let newest = self.task_state(id).last_number;
        let mut before = match request.page_token.as_str() {
            "" => newest + 1,
            token => token.strip_prefix(TOKEN_PREFIX).and_then(|n| n.parse().ok()).ok_or_else(bad_page_token)?,
        };
        let mut page = ListRunsResponse::default();
        let mut bytes = 0;
        loop {
            let wanted = (size + 1 - page.runs.len()).min(ROWS_PER_READ);
            let ended: Vec<LiveRun> = read(journal, Cold::Runs.range(id, 0..before), true, wanted)?;
            let mut records: BTreeMap<u64, Run> =
                ended.into_iter().filter_map(|run| run.record).map(|run| (run.number, run)).collect();
            // The journal may be newer than the state; the state's view is the one that is consistent.
            let live = self.runs.range((id, 0)..(id, before)).rev().take(wanted);
            records.extend(live.map(|(key, _)| (key.1, self.live_record(*key))));
            if records.is_empty() {
                return Ok(page);
            }
            for (number, mut record) in records.into_iter().rev().take(wanted) {
                add_older_results(journal, (id, number), &mut record)?;
                fill_in(&mut record, &request.task);
                bytes += record.encoded_len();
                if page.runs.len() == size || (bytes > MAX_REPLY_BYTES && !page.runs.is_empty()) {
                    page.next_page_token = format!("{TOKEN_PREFIX}{before}");
                    return Ok(page);
                }
                page.runs.push(record);
                before = number;
            }
        }
    }

    /// A live run without its older step results.
    pub(crate) fn brief_run(&self, key: RunKey) -> Run {
        let mut record = self.live_record(key);
        fill_in(&mut record, self.tasks[&key.0].name());
        record
    }

    /// Number zero stands for the run that holds the task, if one does.
    pub fn ended_run(&self, journal: &dyn Journal, task: &str, number: u64) -> Result<EndedRun, Refusal> {
        let state = self.task_state(self.find(task)?);
        let handle = self.find_run(task, if number == 0 { state.held_by_run } else { number })?;
        let run = match self.runs.get(&handle.key) {
            Some(live) => LiveRun::clone(live),
            None => read_ended(journal, &handle)?,
        };
        // A count that no task reaches makes the engine ask for a fresh reading, if the run has ended by then.
        let reopened = if self.is_live(&handle) { u64::MAX } else { state.reopened };
        Ok(EndedRun { key: handle.key, run, reopened })
    }

    /// The random id under which agents keep the run's output.
    pub fn run_id(&self, journal: &dyn Journal, run: &RunHandle) -> Result<String, Refusal> {
        self.runs.get(&run.key).map_or_else(|| Ok(read_ended(journal, run)?.run_id), |live| Ok(live.run_id.clone()))
    }

    fn stored_run(&self, journal: &dyn Journal, run: &RunHandle) -> Result<Run, Refusal> {
        if self.is_live(run) {
            return Ok(self.live_record(run.key));
        }
        Ok(read_ended(journal, run)?.record.unwrap_or_default())
    }

    fn live_record(&self, key: RunKey) -> Run {
        let live = &self.runs[&key];
        let mut record = Run { omitted_steps: live.older_results, ..live.run().clone() };
        match &live.attempt {
            Some(attempt) => {
                record.message = words::executing_words(live);
                record.steps.push(StepResult {
                    step: live.next_step,
                    attempt: record.attempts,
                    state: StepState::Running.into(),
                    agent: attempt.agent.clone(),
                    fence: attempt.fence,
                    cleanup: live.cleanup.is_some(),
                    start_time: Some(stamp(attempt.step_start_micros)),
                    ..StepResult::default()
                });
            }
            None => {
                record.retry_time = live.retry_micros.map(stamp);
                record.set_wait_reason(self.wait_reason(key));
                record.message = words::waiting_words(self, key, record.wait_reason());
            }
        }
        record
    }
}

fn read_ended(journal: &dyn Journal, run: &RunHandle) -> Result<LiveRun, Refusal> {
    let (id, number) = run.key;
    read(journal, Cold::Runs.range(id, number..number + 1), false, 1)?.pop().ok_or_else(|| {
        let message = format!("run {number} of task {} is no longer in the journal", quoted(&run.task));
        Refusal::new(Reason::RunNotFound, message)
    })
}

fn result_keys((id, number): RunKey, places: Range<u64>) -> Range<Bytes> {
    Cold::StepResults.key(&[id, number, places.start])..Cold::StepResults.key(&[id, number, places.end])
}

/// Puts the results that have keys of their own back in front, newest first, while the reply has room.
fn add_older_results(journal: &dyn Journal, key: RunKey, record: &mut Run) -> Result<(), Refusal> {
    /// What `fill_in` adds to each result, at most.
    const ID_BYTES: usize = 560;
    let mut bytes = record.encoded_len();
    let mut older = Vec::new();
    while record.omitted_steps > 0 && bytes <= MAX_REPLY_BYTES {
        let keys = result_keys(key, 1..u64::from(record.omitted_steps) + 1);
        let results: Vec<StepResult> = read(journal, keys, true, ROWS_PER_READ)?;
        if results.is_empty() {
            break;
        }
        for result in results {
            bytes += result.encoded_len() + ID_BYTES;
            if bytes <= MAX_REPLY_BYTES {
                record.omitted_steps -= 1;
                older.push(result);
            }
        }
    }
    record.steps.splice(0..0, older.into_iter().rev());
    Ok(())
}
