//! What outlives the records: a task's totals and its daily summaries.

use quoron_proto::internal::{Day, LiveRun, TaskState};
use quoron_proto::v1::{Counts, DropReason, Run, RunState};

use super::Draft;
use crate::limits::SUMMARY_DAYS;
use crate::state::{Cold, Live, TaskId};
use crate::time::{DAY, Micros, span};

/// For so long after a leap of the clock, old summaries are judged by the time before it, in case it proves false.
const DISTRUST: Micros = 30 * DAY;
const RECENT_STATES: usize = 20;

impl Draft {
    /// Adds a record's outcome to a task's state, which the caller stores.
    pub(super) fn count(&mut self, id: TaskId, state: &mut TaskState, ended: &LiveRun) {
        let record = ended.run();
        let today = (self.now / DAY) as u32;
        if let Some(day) = state.day.take_if(|day| day.number != today) {
            self.close_day(id, &day);
        }
        let day = state.day.get_or_insert_with(|| Box::new(Day { number: today, ..Day::default() }));
        for counts in [day.counts.get_or_insert_default(), state.counts.get_or_insert_default()] {
            add(counts, record);
            counts.timed_out += u64::from(ended.timed_out && record.state() == RunState::Failed);
        }
        day.last_number = state.last_number + 1;
        let outcome = if record.dropped.is_some() { RunState::Dropped } else { record.state() };
        if outcome != RunState::Dropped || state.recent_states.last() != Some(&outcome.into()) {
            state.recent_states.push(outcome.into());
            state.recent_states.drain(..state.recent_states.len().saturating_sub(RECENT_STATES));
        }
        // Several attempts together do not show how long the task takes.
        if record.attempts == 1 && record.state() != RunState::Uncertain {
            let length = span(record.duration);
            day.longest_micros = day.longest_micros.max(length);
            state.longest_micros = state.longest_micros.max(length);
        }
    }

    fn close_day(&mut self, id: TaskId, day: &Day) {
        // The clock can bring a day back, so its number alone would not be unique.
        self.put_cold(Cold::Days.key(&[id, day.number.into(), self.now as u64]), day);
        let leaps = self.state.meta.leaps.iter().filter(|leap| self.now - leap.to_micros < DISTRUST);
        let trusted = leaps.map(|leap| leap.from_micros).fold(self.now, Micros::min);
        let oldest = trusted - Micros::from(SUMMARY_DAYS) * DAY;
        if self.state.tasks[&id].record().create_micros < oldest {
            self.delete_cold(Cold::Days.range(id, 0..(oldest / DAY) as u64));
        }
    }
}

fn add(counts: &mut Counts, record: &Run) {
    let counter = match (record.state(), record.dropped.map(|fires| fires.reason())) {
        (_, Some(DropReason::Coalesced)) => &mut counts.dropped_coalesced,
        (_, Some(DropReason::Missed | DropReason::Unspecified)) => &mut counts.dropped_missed,
        (_, Some(DropReason::Inactive)) => &mut counts.dropped_inactive,
        (_, Some(DropReason::Clock)) => &mut counts.dropped_clock,
        (_, Some(DropReason::Overlap)) => &mut counts.dropped_overlap,
        (_, Some(DropReason::QueueFull)) => &mut counts.dropped_queue_full,
        (_, Some(DropReason::Late)) => &mut counts.dropped_late,
        (_, Some(DropReason::Held)) => &mut counts.dropped_held,
        (_, Some(DropReason::Unpaired)) => &mut counts.dropped_unpaired,
        (_, Some(DropReason::Uncertain)) | (RunState::Uncertain, _) => &mut counts.uncertain,
        (RunState::Skipped, _) => &mut counts.skipped,
        (RunState::UpstreamFailed, _) => &mut counts.upstream_failed,
        (RunState::Succeeded, _) => &mut counts.succeeded,
        (RunState::Failed, _) => &mut counts.failed,
        (RunState::Cancelled, _) => &mut counts.cancelled,
        (RunState::Replaced, _) => &mut counts.replaced,
        (RunState::Unspecified | RunState::Queued | RunState::Running | RunState::Unknown | RunState::Dropped, _) => {
            return;
        }
    };
    *counter += record.dropped.map_or(1, |fires| fires.count);
}
