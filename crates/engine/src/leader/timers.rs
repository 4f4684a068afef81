//! What happens because time passes.

use std::time::Duration;

use super::Engine;
use crate::draft::LEAP;
use crate::state::TaskId;
use crate::time::{Micros, Now};

/// Bounds the work of one round, so that a flood of fires or a long sweep holds up nothing else for long.
const TASKS_PER_ROUND: usize = 2000;
/// Catching up can queue a thousand runs for one task.
const ROWS_PER_ROUND: usize = 10_000;

#[derive(Default)]
pub(super) struct Sweep {
    /// The next task to look at, while a sweep is under way.
    cursor: Option<TaskId>,
    /// What the last sweep left. Journals that stay large when cut must not cause one sweep after another.
    left_bytes: u64,
}

impl Engine {
    /// Begins a round.
    pub fn advance(&mut self, now: Now) {
        let expected = self.now.wall + (now.monotonic - self.now.monotonic);
        (self.now, self.draft.now) = (now, now.wall);
        self.draft.undo_false_leap();
        if now.wall - expected > LEAP {
            self.draft.note_leap(expected);
        }
    }

    /// How long after the last round the next is due, if no input comes first.
    pub fn sleep(&self) -> Duration {
        let check_period = self.state().resolved_settings().check_period;
        Duration::from_micros(self.next_timer().map_or(check_period, |timer| timer.clamp(0, check_period)) as u64)
    }

    /// How long after the last round something falls due. A virtual clock can jump straight there.
    pub fn next_timer(&self) -> Option<Micros> {
        if self.zone_cursor.is_some() || self.has_more_to_start {
            return Some(0);
        }
        let on_wall =
            [self.next_fire(), self.wakeups.first(), self.next_look(), self.next_delivery(), self.next_sweep()]
                .into_iter()
                .flatten()
                .map(|time| time - self.now.wall);
        let on_monotonic = [self.next_expiry(), self.gathering_until()].into_iter().flatten();
        on_wall.chain(on_monotonic.map(|time| time - self.now.monotonic)).min()
    }

    pub(super) fn notice_outage(&mut self) {
        self.draft.undo_false_leap();
        // With no fire stored, only the last write can show that time was skipped.
        let last_write = Some(self.state().meta.clock_micros).filter(|time| *time != 0);
        let awaited = self.state().due.get_min().map(|(due, _)| *due).or(last_write);
        if awaited.is_some_and(|time| self.now.wall - time > LEAP) {
            self.draft.note_leap(self.state().meta.clock_micros);
        }
    }

    pub(super) fn notice_other_zone_data(&mut self) {
        if self.state().meta.zone_data_version != self.term.zone_data_version {
            // If this term ends midway, the next leader starts over, whichever data it has.
            self.draft.edit_meta().zone_data_version.clear();
            self.zone_cursor = Some(0);
            self.adopt_zone_data();
        }
    }

    pub(super) fn adopt_zone_data(&mut self) {
        let Some(cursor) = self.zone_cursor else { return };
        let (ids, next) = self.tasks_for_a_round(cursor);
        ids.into_iter().for_each(|id| self.draft.adopt_zone_data(id));
        self.zone_cursor = next;
        if next.is_none() {
            self.draft.edit_meta().zone_data_version.clone_from(&self.term.zone_data_version);
        }
    }

    /// One round's share of a walk over all tasks, and where the next begins.
    fn tasks_for_a_round(&self, from: TaskId) -> (Vec<TaskId>, Option<TaskId>) {
        let mut rest = self.state().tasks.range(from..).filter(|(_, task)| !task.deleted).map(|(id, _)| *id);
        (rest.by_ref().take(TASKS_PER_ROUND).collect(), rest.next())
    }

    fn next_fire(&self) -> Option<Micros> {
        self.state().due.get_min().map(|(due, _)| *due).filter(|_| self.state().resolved_settings().enabled)
    }

    pub(super) fn take_fires(&mut self) {
        if self.next_fire().is_none_or(|due| due > self.now.wall) {
            return;
        }
        let due = self.state().due.iter().take_while(|(due, _)| *due <= self.now.wall).take(TASKS_PER_ROUND);
        let enough = self.draft.changed_rows() + ROWS_PER_ROUND;
        for id in due.map(|(_, id)| *id).collect::<Vec<_>>() {
            self.draft.take_due_fires(id);
            if self.draft.changed_rows() > enough {
                break;
            }
        }
    }

    fn next_look(&self) -> Option<Micros> {
        self.state().watches.get_min().map(|(time, _)| *time)
    }

    /// Deadlines pass during a pause too, and that is when someone needs to be told.
    pub(super) fn look_at_deadlines(&mut self) {
        // A look costs as much as the task has ancestors.
        let mut visited = 0;
        while visited < TASKS_PER_ROUND
            && let Some((_, id)) = self.state().watches.get_min().copied().filter(|(time, _)| *time <= self.now.wall)
        {
            visited += 1 + self.state().ancestors(id, |_| true).len();
            self.draft.look_at_deadline(id);
        }
    }

    fn next_sweep(&self) -> Option<Micros> {
        let (state, settings) = (self.state(), self.state().resolved_settings());
        if settings.truncate_period == 0 || state.journal_bytes == 0 {
            return None;
        }
        let tenth = settings.budget_bytes / 10;
        let crowded = state.journal_bytes >= (9 * tenth).max(self.sweep.left_bytes + tenth);
        let stepped_back = state.meta.sweep_micros > self.now.wall;
        let is_due = self.sweep.cursor.is_some() || crowded || stepped_back;
        Some(if is_due { self.now.wall } else { state.meta.sweep_micros + settings.truncate_period })
    }

    pub(super) fn sweep_journals(&mut self) {
        if self.next_sweep().is_none_or(|due| due > self.now.wall) {
            return;
        }
        let (ids, next) = self.tasks_for_a_round(self.sweep.cursor.unwrap_or(0));
        for id in ids {
            self.draft.truncate_by_policy(id);
            // Whatever a reader may have unfolded.
            self.draft.state.fold_if_resting(id, self.now.wall);
        }
        self.sweep.cursor = next;
        if self.sweep.cursor.is_none() {
            self.sweep.left_bytes = self.state().journal_bytes;
            self.draft.edit_meta().sweep_micros = self.now.wall;
        }
    }
}
