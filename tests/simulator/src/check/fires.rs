//! Promises 2 and 3: each fire is taken once, not early, and is accounted for.

use std::collections::BTreeSet;

use quoron_engine::time::{Micros, Now, micros};
use quoron_proto::v1::{DroppedFires, ListRunsRequest, Run, RunCause, RunState, StepState};

use super::{Attempt, Life, Record, ensure};
use crate::client::Edit;
use crate::faults::is_leap;
use crate::leader::Entry;
use crate::tally::Count;
use crate::tasks;
use crate::world::{MIDNIGHT, Seconds, Verdict, World};

/// A stretch of time in which a task was active with one schedule. Each pair leaves out its first time.
pub struct Span {
    period: Micros,
    is_open: bool,
    /// The fires in here must have been taken.
    certain: (Micros, Micros),
    /// Those in here may have been. It is more where a clock has stepped back, and during a pause.
    possible: (Micros, Micros),
}

impl Span {
    fn fires(&self, (after, until): (Micros, Micros)) -> impl Iterator<Item = Micros> + use<> {
        let period = self.period;
        (after / period + 1..=until / period).map(move |multiple| multiple * period)
    }

    /// Returns how many fires have become certain.
    fn extend(&mut self, wall: Micros, is_paused: bool) -> u64 {
        let before = self.certain.1;
        self.possible.1 = self.possible.1.max(wall);
        self.certain.1 = if is_paused { before } else { before.max(wall) };
        self.fires((before, self.certain.1)).count() as u64
    }
}

impl Life {
    fn certain_fires(&self) -> impl Iterator<Item = Micros> {
        self.spans.iter().flat_map(|span| span.fires(span.certain))
    }

    fn possible_fires(&self) -> BTreeSet<Micros> {
        self.spans.iter().flat_map(|span| span.fires(span.possible)).collect()
    }

    /// One fire of a task with parents may wait for them, and has no record meanwhile.
    fn least_records(&self) -> u64 {
        (self.certain_fires().count() as u64).saturating_sub(self.had_parents.into())
    }
}

impl Record {
    /// A task's schedule has changed, or whether it is active. What is due by the old one is still taken.
    pub(super) fn retime(&mut self, life: usize, wall: Micros) {
        if self.has_leapt {
            return;
        }
        let life = &mut self.lives[life];
        if let Some(span) = life.spans.last_mut().filter(|span| span.is_open) {
            span.extend(wall, false);
            span.is_open = false;
        }
        let from = if life.spans.is_empty() && !life.is_rewired { wall } else { self.latest_wall };
        let span = |period| Span { period, is_open: true, certain: (from, from), possible: (wall, wall) };
        life.spans.extend(tasks::period(&life.task).filter(|_| life.is_active).map(span));
    }
}

fn is_fire(run: &Run) -> bool {
    matches!(run.cause(), RunCause::Schedule | RunCause::CatchUp)
}

fn time(wall: Micros) -> Seconds {
    Seconds(wall - MIDNIGHT)
}

impl World {
    /// A leap drops or runs the fires that it skips, and its undoing brings them back. So they are not counted.
    pub(super) fn note_clock(&mut self, decided: Now) {
        self.record.has_leapt |= is_leap(decided);
        if !self.record.has_leapt {
            self.record.latest_wall = self.record.latest_wall.max(decided.wall);
        }
    }

    /// A quick look at the counters of each task that has had a fire. `audit` reads the journal.
    pub(super) fn check_due_fires(&mut self, wall: Micros) -> Verdict {
        for index in 0..self.record.lives.len() {
            let life = &mut self.record.lives[index];
            let is_counted = !life.is_deleted && !self.record.has_leapt;
            let Some(span) = life.spans.last_mut().filter(|span| span.is_open && is_counted) else { continue };
            let due @ 1.. = span.extend(wall, life.is_paused || self.record.is_paused) else { continue };
            self.tally.add(Count::Fires, due);
            let life = &self.record.lives[index];
            let (name, status) = (&life.task.name, self.status(&life.task.name).unwrap_or_default());
            ensure!(micros(status.next_fire_time) > wall, "promise 3: a fire of {name} is due and was not taken");
            let counts = status.counts.unwrap_or_default();
            let ended = [counts.succeeded, counts.failed, counts.cancelled, counts.replaced, counts.skipped];
            let busy =
                [counts.dropped_coalesced, counts.dropped_overlap, counts.dropped_queue_full, counts.dropped_late];
            let idle = [counts.dropped_missed, counts.dropped_inactive, counts.dropped_held, counts.dropped_unpaired];
            let live = u64::from(status.running + status.queued);
            let known = ended.iter().chain(&busy).chain(&idle).sum::<u64>() + counts.upstream_failed + live;
            let least = life.least_records() + life.requested.len() as u64;
            ensure!(known >= least, "promise 3: {name} has had {least} fires and requests, and counts {known}");
        }
        Ok(())
    }

    /// A run is given out for the first time.
    pub(super) fn check_start(&mut self, attempt: &Attempt, decided: Now) -> Verdict {
        let (log, (life, number), title) = (&self.cluster.log, attempt.run, attempt.title());
        let run = log.state.find_run(&attempt.task().name, number).and_then(|run| log.state.get_run(log, &run));
        let run = run.map_err(|refusal| format!("promise 3: {title} is given out, but {refusal}"))?;
        let scheduled = micros(attempt.assignment.scheduled_time);
        if is_fire(&run) && !self.record.runs[&attempt.run].is_retried {
            ensure!(scheduled <= decided.wall, "promise 2: {title} starts before its time, {}", time(scheduled));
        }
        let life = &mut self.record.lives[life];
        if is_fire(&run) && !life.had_parents && !is_leap(decided) {
            let other = life.fires_started.insert(scheduled, number);
            ensure!(other.is_none(), "promise 2: {title} and run {other:?} stand for one fire, {}", time(scheduled));
        }
        self.check_parents(attempt, run.cause())
    }

    /// A deletion takes the journal with it.
    pub fn audit_before(&mut self, entry: &Entry) -> Verdict {
        for answer in entry.answers.iter().filter(|answer| answer.outcome.is_ok()) {
            if let Edit::Delete(name) = &self.requests[answer.request].edit {
                self.audit(&name.clone())?;
            }
        }
        Ok(())
    }

    /// Holds a task's whole journal against its fires, and against what has really executed.
    pub fn audit(&mut self, name: &str) -> Verdict {
        let Some(&index) = self.record.names.get(name) else { return Ok(()) };
        let (log, life) = (&self.cluster.log, &self.record.lives[index]);
        let request = ListRunsRequest { task: name.to_owned(), page_size: 1000, ..ListRunsRequest::default() };
        let journal = log.state.list_runs(log, &request).map_err(|refusal| format!("promise 1: {refusal}"))?.runs;
        let (drops, runs): (Vec<_>, Vec<_>) = journal.iter().partition(|run| run.dropped.is_some());
        let drops: Vec<DroppedFires> = drops.into_iter().filter_map(|run| run.dropped).collect();

        let manual: BTreeSet<_> =
            runs.iter().filter(|run| run.cause() == RunCause::Manual).map(|it| it.number).collect();
        ensure!(manual == life.requested, "promise 1: {name} has {manual:?} for the requests {:?}", life.requested);
        for ((_, number), facts) in self.record.runs.range((index, 0)..(index + 1, 0)) {
            let is_listed = facts.last_fence.is_none() || runs.iter().any(|run| run.number == *number);
            ensure!(is_listed, "promise 3: {name}.{number} was given out, and has no record");
        }
        runs.iter().try_for_each(|run| self.record.audit_run(index, run))?;

        let fired: Vec<Micros> = runs.iter().filter(|run| is_fire(run)).map(|it| micros(it.scheduled_time)).collect();
        let dropped: u64 = drops.iter().map(|fires| fires.count).sum();
        let records = fired.len() as u64 + dropped;
        ensure!(records >= life.least_records(), "promise 3: {name} accounts for only {records} fires");
        if !life.had_parents {
            let is_dropped =
                |fire| drops.iter().any(|it| (micros(it.first_time)..=micros(it.last_time)).contains(&fire));
            if let Some(fire) = life.certain_fires().find(|fire| !fired.contains(fire) && !is_dropped(*fire)) {
                return Err(format!("promise 3: the fire of {name} at {} is not accounted for", time(fire)));
            }
        }
        if !life.had_parents && !self.record.has_leapt {
            let (mut untaken, most) = (life.possible_fires(), life.possible_fires().len() as u64);
            ensure!(fired.iter().all(|fire| untaken.remove(fire)), "promise 2: {name} has a run too many");
            // A repeat that is dropped counts as a fire.
            ensure!(life.had_repeats || records <= most, "promise 2: {name} accounts for {records} of {most} fires");
            self.tally.add(Count::DroppedFires, dropped);
        }
        Ok(())
    }
}

impl Record {
    fn audit_run(&self, life: usize, run: &Run) -> Verdict {
        let (key, task, number) = ((life, run.number), &run.task, run.number);
        for result in run.steps.iter().filter(|result| result.state() == StepState::Succeeded) {
            let is_true = self.has_succeeded((result.fence, result.step)) && self.run_of(result.fence) == key;
            ensure!(is_true, "promise 6: {} is recorded as a success that fence {} never had", result.id, result.fence);
        }
        let has_succeeded = self.runs.get(&key).is_some_and(|run| run.has_succeeded);
        ensure!(has_succeeded || run.state() != RunState::Succeeded, "promise 3: {task}.{number} did not really run");
        Ok(())
    }
}
