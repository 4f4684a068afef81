//! What became of a fire.

use chrono::{NaiveDate, NaiveTime};
use quoron_proto::v1::{DropReason, Run, RunCause, RunState};
use quoron_schedule::Zone;

use super::ended;
use crate::refusal::Refusal;
use crate::state::{Live, RunKey, State, TaskId};
use crate::time::{Micros, date_time, local_words, micros, span, words};
use crate::view::{Journal, drop_reason_words};

const RECORDS_PER_READ: usize = 256;
/// How far back a journal is searched.
const MAX_SEARCHED: usize = 200_000;
const MAX_UPSTREAM_LINKS: usize = 10_000;

fn parse_moment(text: &str, zone: &Zone, now: Micros) -> Result<Micros, Refusal> {
    let parse = |text: &str| {
        zone.parse_time(text)
            .map(|time| time.timestamp_micros())
            .map_err(|error| Refusal::invalid("at", error.to_string()))
    };
    if let Some(next_day) = text.parse::<NaiveDate>().ok().and_then(|date| date.succ_opt()) {
        let (start, end) = (parse(text)?, parse(&next_day.to_string())? - 1);
        return Ok(if start <= now { end.min(now) } else { end });
    }
    let Ok(time) = text.parse::<NaiveTime>() else { return parse(text) };
    let today = zone.local(date_time(now)).date_naive();
    let on = |date: NaiveDate| parse(&format!("{date}T{time}"));
    on(today).ok().filter(|time| *time <= now).map_or_else(|| on(today.pred_opt().unwrap_or(today)), Ok)
}

fn is_scheduled(run: &Run) -> bool {
    !matches!(run.cause(), RunCause::Manual | RunCause::Repeat)
}

impl State {
    pub(super) fn explain_fire(
        &self,
        journal: &dyn Journal,
        id: TaskId,
        at: &str,
        now: Micros,
    ) -> Result<Vec<String>, Refusal> {
        let (task, state, zone) = (&self.tasks[&id], self.task_state(id), self.zone(id));
        let (name, moment) = (task.name(), parse_moment(at, &zone, now)?);
        if moment > now {
            return Ok([format!("{} has not come yet.", local_words(moment, &zone))]
                .into_iter()
                .chain(self.explain_now(id))
                .collect());
        }
        // The schedule may have been another then, so it is asked only about fires that the journal does not show.
        let fire = task
            .schedule()
            .and_then(|fires| fires.last_at_or_before(date_time(moment)))
            .map(|fire| fire.timestamp_micros());
        let live = self.live_runs(id).rev().find(|(_, run)| is_scheduled(run.run()) && run.scheduled() <= moment);
        let (found, busy_with) = self.search(journal, id, moment, fire.unwrap_or(moment))?;
        let found_time =
            found.as_ref().map(|run| run.dropped.map_or(micros(run.scheduled_time), |fires| micros(fires.last_time)));
        let newest = found_time.max(live.map(|(_, run)| run.scheduled()));

        if let Some(fire) = fire.filter(|fire| Some(*fire) > newest) {
            let which = format!("The fire of {name} at {}", local_words(fire, &zone));
            let is_waiting = self.graph_state(id).own_fire_micros == Some(fire)
                || state.due_micros.is_some_and(|due| due - task.offset() <= fire);
            if is_waiting {
                return Ok([format!("{which} has not become a run yet.")]
                    .into_iter()
                    .chain(self.explain_now(id))
                    .collect());
            } else if let Some(run) = self.run_after(journal, id, fire)?.filter(|_| !task.parents().is_empty()) {
                let rest = match self.runs.contains_key(&(id, run.number)) {
                    true => self.explain_run((id, run.number)),
                    false => self.explain_record(journal, id, &run, None, None)?,
                };
                return Ok([format!("{which} waited for the task's parents.")].into_iter().chain(rest).collect());
            }
            return Ok(vec![if fire < task.record().create_micros {
                format!(
                    "{which} came before the task was created, at {}.",
                    local_words(task.record().create_micros, &zone)
                )
            } else if state.truncated_number > 0 && found.is_none() {
                format!("{which} is no longer in the journal; `quoron runs {name} --days` has that day's totals.")
            } else {
                format!("{which} was never due: the task was deactivated then, or had another schedule.")
            }]);
        }
        match (live.filter(|(_, run)| Some(run.scheduled()) == newest), found) {
            (Some((key, _)), _) => Ok(self.explain_run(key)),
            (None, Some(run)) => self.explain_record(journal, id, &run, fire, busy_with),
            (None, None) => {
                let nothing =
                    format!("The journal of {name} has no run scheduled at or before {}.", local_words(moment, &zone));
                Ok([nothing].into_iter().chain(self.explain_now(id)).collect())
            }
        }
    }

    /// The newest record of a fire at or before `moment`, and the run that was executing at `fire`.
    fn search(
        &self,
        journal: &dyn Journal,
        id: TaskId,
        moment: Micros,
        fire: Micros,
    ) -> Result<(Option<Run>, Option<u64>), Refusal> {
        let was_running = |run: &Run| {
            run.start_time.is_some()
                && micros(run.start_time) <= fire
                && run.end_time.is_none_or(|end| micros(Some(end)) > fire)
        };
        let mut busy_with = self.started_runs(id).find(|(_, run)| was_running(run.run())).map(|(key, _)| key.1);
        let (mut below, mut best) = (u64::MAX, None::<Run>);
        for _ in 0..MAX_SEARCHED / RECORDS_PER_READ {
            let records = ended(journal, id, below, RECORDS_PER_READ)?;
            let Some(oldest) = records.last() else { break };
            below = oldest.number;
            busy_with = busy_with.or_else(|| records.iter().find(|run| was_running(run)).map(|run| run.number));
            let candidates =
                records.into_iter().filter(|run| is_scheduled(run) && micros(run.scheduled_time) <= moment);
            best = candidates.chain(best).max_by_key(|run| (micros(run.scheduled_time), run.number));
            // A backfill is out of order, so only an ordinary record ends the search.
            if best.as_ref().is_some_and(|run| run.cause() != RunCause::Backfill) {
                break;
            }
        }
        Ok((best, busy_with))
    }

    /// A fire of a task with parents becomes a run under the time of the newest of them, which may be later.
    fn run_after(&self, journal: &dyn Journal, id: TaskId, fire: Micros) -> Result<Option<Run>, Refusal> {
        let next_fire = self.tasks[&id].fire_after(fire).unwrap_or(Micros::MAX);
        let is_it =
            |run: &Run| run.cause() == RunCause::Schedule && (fire..next_fire).contains(&micros(run.scheduled_time));
        let live = self.live_runs(id).map(|(_, run)| run.run()).find(|run| is_it(run)).cloned();
        Ok(live.or(self.search(journal, id, next_fire - 1, fire)?.0.filter(is_it)))
    }

    /// For a task that waits only because its last run went wrong, that is the real answer.
    pub(super) fn explain_last_failure(&self, journal: &dyn Journal, id: TaskId) -> Result<Vec<String>, Refusal> {
        let state = self.task_state(id);
        let is_news =
            state.live_runs == 0 && !matches!(state.last_state(), RunState::Succeeded | RunState::Unspecified);
        let number = Some(state.held_by_run).filter(|held| *held != 0).or(state
            .last_outcome
            .as_deref()
            .filter(|_| is_news)
            .map(|last| last.number));
        match number.map(|number| self.record(journal, (id, number))).transpose()?.flatten() {
            Some(run) => self.explain_record(journal, id, &run, None, None),
            None => Ok(Vec::new()),
        }
    }

    fn record(&self, journal: &dyn Journal, (id, number): RunKey) -> Result<Option<Run>, Refusal> {
        Ok(ended(journal, id, number + 1, 1)?.pop().filter(|run| run.number == number))
    }

    fn explain_record(
        &self,
        journal: &dyn Journal,
        id: TaskId,
        run: &Run,
        fire: Option<Micros>,
        busy_with: Option<u64>,
    ) -> Result<Vec<String>, Refusal> {
        if let Some(fires) = run.dropped {
            let fire = fire.unwrap_or(Micros::MAX).min(micros(fires.last_time)).max(micros(fires.first_time));
            let (name, time) = (self.tasks[&id].name(), local_words(fire, &self.zone(id)));
            let mut sentences =
                vec![format!("The fire of {name} at {time} was {}.", drop_reason_words(fires.reason()))];
            let is_overlap = matches!(
                fires.reason(),
                DropReason::Coalesced | DropReason::Overlap | DropReason::QueueFull | DropReason::Late
            );
            sentences.extend(
                busy_with.filter(|_| is_overlap).map(|number| format!("{name}.{number} was running at that time.")),
            );
            return Ok(sentences);
        }
        let mut sentences = vec![self.outcome_words(id, run)];
        let (mut key, mut links) = ((id, run.number), 0);
        while let Some(blamed) =
            self.mendable.get(&key).and_then(|failed| failed.blamed.first()).filter(|_| links < MAX_UPSTREAM_LINKS)
        {
            (key, links) = ((blamed.task, blamed.number), links + 1);
        }
        if links > 0 && self.tasks.get(&key.0).is_some_and(|task| self.in_scope(task.name())) {
            sentences.extend(
                self.record(journal, key)?.map(|root| format!("The cause: {}", self.outcome_words(key.0, &root))),
            );
        }
        Ok(sentences)
    }

    fn outcome_words(&self, id: TaskId, run: &Run) -> String {
        let zone = self.zone(id);
        let mut sentence = format!(
            "{}, scheduled for {}, ",
            self.run_name((id, run.number)),
            local_words(micros(run.scheduled_time), &zone)
        );
        if run.start_time.is_some() {
            sentence += &format!(
                "started at {} on agent {}, took {} and ",
                local_words(micros(run.start_time), &zone),
                run.agent,
                words(span(run.duration))
            );
        }
        sentence += match run.state() {
            RunState::Succeeded => "succeeded",
            RunState::Failed => "failed",
            RunState::UpstreamFailed => "failed upstream",
            RunState::Skipped => "was skipped",
            RunState::Uncertain => "is uncertain",
            _ => "was stopped",
        };
        if run.message.is_empty() { sentence + "." } else { format!("{sentence}: {}.", run.message) }
    }
}
