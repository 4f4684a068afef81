//! Running the past again: `retry` and `backfill`.

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{BackfillTaskRequest, RetryRunRequest, Run, RunCause, RunState, RunTasksResponse};

use super::Draft;
use super::attempts::go_back_to;
use super::endings::finished_steps_hash;
use crate::definition::Definition;
use crate::limits::{MAX_RUNS_PER_REQUEST, ONCE_RETRY_WINDOW};
use crate::refusal::{Reason, Refusal, quoted};
use crate::state::{Live, RunKey};
use crate::time::{DAY, Micros, date_time, micros};
use crate::view::EndedRun;

fn not_now(message: String) -> Refusal {
    Refusal::new(Reason::NotPossibleNow, message)
}

impl Draft {
    /// `ended` was read from the journal before the request reached the engine.
    pub fn retry_run(&mut self, request: &RetryRunRequest, ended: EndedRun) -> Result<Run, Refusal> {
        let EndedRun { key, mut run, reopened } = ended;
        let which = format!("run {} of task {}", key.1, quoted(&request.task));
        let id = self.state.find(&request.task)?;
        let (definition, state) = (self.state.tasks[&id].clone(), self.state.task_state(id));
        if self.state.runs.contains_key(&key) {
            return Err(not_now(format!("{which} has not ended")));
        }
        if id != key.0 || reopened != state.reopened || !self.state.has_record(key) {
            return Err(Refusal::new(Reason::EtagMismatch, format!("{which} changed meanwhile; try again")));
        }
        match run.run().state() {
            RunState::Succeeded | RunState::Skipped => {
                return Err(not_now(format!("{which} did not fail; `run` or `backfill` starts another")));
            }
            RunState::Dropped => {
                return Err(not_now(format!("{which} stands for dropped fires; `backfill` runs those")));
            }
            _ => {}
        }
        let task = definition.task();
        let began = run.run().start_time.map_or(self.now, |time| micros(Some(time)));
        if self.now - began > ONCE_RETRY_WINDOW && task.steps.iter().any(|step| step.once) {
            let days = ONCE_RETRY_WINDOW / DAY;
            return Err(not_now(format!(
                "{which} is over {days} days old, so the markers of its `once` steps may be gone"
            )));
        }
        let same_steps = run.next_step as usize <= task.steps.len()
            && run.finished_steps_hash == finished_steps_hash(task, run.next_step);
        if request.restart {
            go_back_to(&mut run, 1);
        } else if !same_steps {
            return Err(not_now(format!(
                "steps that {which} had finished have been edited since; `retry --restart` begins at the first step"
            )));
        }
        self.check_queue_room(id, 1)?;

        run.older_results = std::mem::take(&mut run.run_mut().omitted_steps);
        run.run_mut().requested_by.clone_from(&self.caller);
        run.revision = definition.revision;
        self.release_hold(id);
        self.reopen(key, run);
        Ok(self.state.brief_run(key))
    }

    /// Makes an ended run live again, under its number.
    pub(super) fn reopen(&mut self, key: RunKey, mut run: LiveRun) {
        let record = run.run_mut();
        (record.end_time, record.message) = (None, String::new());
        record.set_state(RunState::Queued);
        self.put_run(key, Some(LiveRun { requested: true, reopened: true, repeats_left: 0, ..run }));
        if self.state.mendable.contains_key(&key) {
            self.put_mendable(key, None);
        }
        let was_truncated = !self.state.has_record(key);
        self.edit_task_state(key.0, |state| {
            state.live_runs += 1;
            state.reopened += 1;
            if was_truncated {
                state.survivors.insert(state.survivors.partition_point(|number| *number < key.1), key.1);
            }
        });
    }

    pub fn backfill_task(&mut self, request: &BackfillTaskRequest) -> Result<RunTasksResponse, Refusal> {
        let id = self.state.find(&request.task)?;
        let times = past_fires(&self.state.tasks[&id], request, self.now)?;
        self.request_runs(&[id], &times, RunCause::Backfill, &request.params, request.force, request.only)
    }
}

fn past_fires(definition: &Definition, request: &BackfillTaskRequest, now: Micros) -> Result<Vec<Micros>, Refusal> {
    let task = quoted(definition.name());
    let schedule = definition.schedule().ok_or_else(|| not_now(format!("task {task} has no schedule to backfill")))?;
    let parse = |field: &str, text: &str| {
        let time = schedule.zone().parse_time(text).map_err(|error| Refusal::invalid(field, error.to_string()))?;
        Ok::<_, Refusal>(time.timestamp_micros())
    };
    let from = parse("from", &request.from)?;
    let to = match request.to.trim() {
        "" => now,
        to => match to.parse::<chrono::NaiveDate>().ok().and_then(|date| date.succ_opt()) {
            Some(next_day) => parse("to", &next_day.to_string())? - 1,
            None => parse("to", to)?,
        },
    };
    if to < from && !request.to.trim().is_empty() {
        return Err(Refusal::invalid("to", "is before `from`; swap the two ends".to_owned()));
    }
    let fires = schedule.fires_between(date_time(from - 1), date_time(to.min(now)));
    let fires = fires.ok_or_else(|| Refusal::invalid("from", format!("task {task} has no past fire in this range")))?;
    if fires.count > MAX_RUNS_PER_REQUEST as u64 {
        let message =
            format!("the range has {} fires, and one request starts at most {MAX_RUNS_PER_REQUEST}", fires.count);
        return Err(Refusal::new(Reason::LimitReached, message));
    }
    let times = std::iter::successors(Some(fires.first), |time| schedule.next_after(*time));
    Ok(times.take(fires.count as usize).map(|time| time.timestamp_micros()).collect())
}
