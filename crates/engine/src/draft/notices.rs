//! Notifications that wait to be delivered. Each target of each task has one outbox, which holds at most one
//! notice of a kind, so neither a task that keeps failing nor a target that is down can make it grow.

use quoron_proto::internal::{Notice, Outbox, Quiet};
use quoron_proto::v1::{DropReason, Notify, Run, RunState, Trigger};

use super::Draft;
use crate::refusal::shortened;
use crate::state::{Key, OutboxKey, TaskId, replace};
use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND};

/// After a notice, the next of its kind waits this long; twice as long each time that more have come meanwhile.
const FIRST_QUIET: Micros = MINUTE;
const LONGEST_QUIET: Micros = HOUR;
const LONGEST_RETRY_WAIT: Micros = 30 * SECOND;
const GIVE_UP_AFTER: Micros = 7 * DAY;
const MAX_MESSAGE_CHARS: usize = 2000;

fn wants(target: &Notify, trigger: Trigger) -> bool {
    let names = |trigger: Trigger| target.on.contains(&trigger.into());
    match trigger {
        _ if target.on.is_empty() => trigger != Trigger::Dropped,
        Trigger::Timeout => names(trigger) || names(Trigger::Failure),
        Trigger::DeadlineAtRisk => names(trigger) || names(Trigger::Deadline),
        _ => names(trigger),
    }
}

fn is_outcome(trigger: Trigger) -> bool {
    matches!(trigger, Trigger::Failure | Trigger::Timeout | Trigger::Recovery)
}

fn quiet_until(outbox: &Outbox, trigger: i32) -> Micros {
    outbox.quiet.get(&trigger).map_or(Micros::MIN, |quiet| quiet.until_micros)
}

/// The notice to send next, and when.
pub(crate) fn next_notice(outbox: &Outbox) -> Option<(Micros, &Notice)> {
    let (due, notice) = outbox
        .notices
        .iter()
        .map(|notice| (quiet_until(outbox, notice.trigger).max(notice.raised_micros), notice))
        .min_by_key(|(due, _)| *due)?;
    Some((due.max(outbox.retry_micros), notice))
}

impl Draft {
    pub(super) fn notify_of_run(&mut self, id: TaskId, run: &Run, timed_out: bool) {
        let (task, was_failing) = (self.state.tasks[&id].task(), self.state.task_state(id).is_failing);
        let which = || format!("{}.{}", task.name, run.number);
        let (trigger, message) = match run.state() {
            RunState::Failed if timed_out => (Trigger::Timeout, format!("{} timed out: {}", which(), run.message)),
            RunState::Failed => (Trigger::Failure, format!("{} failed: {}", which(), run.message)),
            RunState::UpstreamFailed => (Trigger::Failure, format!("{} failed upstream: {}", which(), run.message)),
            RunState::Succeeded if was_failing => (Trigger::Recovery, format!("{} succeeded, after failures", which())),
            _ => return,
        };
        self.edit_task_state(id, |state| state.is_failing = trigger != Trigger::Recovery);
        self.raise(id, trigger, run.number, message);
    }

    pub(super) fn notify_of_drop(&mut self, id: TaskId, number: u64, fires: &quoron_proto::v1::DroppedFires) {
        if fires.reason() != DropReason::Inactive && !self.state.tasks[&id].task().notify.is_empty() {
            let message = format!("{}: {}", self.state.tasks[&id].name(), crate::view::dropped_words(fires));
            self.raise(id, Trigger::Dropped, number, message);
        }
    }

    pub(super) fn raise(&mut self, id: TaskId, trigger: Trigger, run: u64, message: String) {
        let (definition, now) = (self.state.tasks[&id].clone(), self.now);
        let targets = &definition.task().notify;
        let is_first = |place: usize| !targets[..place].contains(&targets[place]);
        for (_, target) in targets.iter().enumerate().filter(|(place, it)| wants(it, trigger) && is_first(*place)) {
            let key = self.outbox_for(id, target);
            let mut outbox = self.state.outboxes.get(&key).map_or_default(|outbox| Outbox::clone(outbox));
            // An outcome that is being kept quiet would arrive after this one, and so leave the wrong last word.
            let is_overtaken = |old: &Notice| {
                is_outcome(trigger) && is_outcome(old.trigger()) && quiet_until(&outbox, old.trigger) > now
            };
            let (folded, kept): (Vec<Notice>, _) =
                outbox.notices.iter().cloned().partition(|old| old.trigger() == trigger || is_overtaken(old));
            outbox.last_serial += 1;
            outbox.notices = kept;
            outbox.notices.push(Notice {
                serial: outbox.last_serial,
                trigger: trigger.into(),
                run,
                message: shortened(&message, MAX_MESSAGE_CHARS),
                count: 1 + folded.iter().map(|old| old.count).sum::<u64>(),
                raised_micros: now,
            });
            (outbox.task, outbox.target) = (definition.name().to_owned(), Some(target.clone()));
            self.put_outbox(key, Some(outbox));
        }
    }

    /// An outbox stays with its target, wherever an edit moves that in the task's list.
    fn outbox_for(&self, id: TaskId, target: &Notify) -> OutboxKey {
        let outboxes = || self.state.outboxes.range((id, 0)..=(id, u64::MAX));
        let known = outboxes().find(|(_, outbox)| outbox.target.as_ref() == Some(target));
        known.map_or_else(|| (id, outboxes().next_back().map_or(0, |(key, _)| key.1 + 1)), |(key, _)| *key)
    }

    /// What waits for a target that is no longer listed goes to the one in its place, or else nowhere.
    pub(super) fn redirect_notices(&mut self, id: TaskId, before: &[Notify], targets: &[Notify]) {
        for (key, outbox) in self.state.outboxes.clone().range((id, 0)..=(id, u64::MAX)) {
            let Some(gone) = outbox.target.as_ref().filter(|target| !targets.contains(target)) else { continue };
            let heir = before.iter().position(|target| target == gone).and_then(|place| targets.get(place));
            self.put_outbox(*key, heir.map(|heir| Outbox { target: Some(heir.clone()), ..Outbox::clone(outbox) }));
        }
    }

    /// `error` is empty if the notice was delivered.
    pub(crate) fn end_delivery(&mut self, key: OutboxKey, sent: &Notice, error: String) {
        let Some(mut outbox) = self.state.outboxes.get(&key).map(|outbox| Outbox::clone(outbox)) else { return };
        if error.is_empty() {
            // A notice into which the sent one was folded meanwhile stays, for the rest.
            outbox.notices.retain(|notice| notice.serial != sent.serial);
            let rest = outbox.notices.iter_mut().filter(|notice| notice.trigger == sent.trigger);
            rest.for_each(|notice| notice.count = notice.count.saturating_sub(sent.count).max(1));
            let earlier = outbox.quiet.get(&sent.trigger).filter(|quiet| sent.raised_micros <= quiet.until_micros);
            let length_micros = earlier.map_or(FIRST_QUIET, |quiet| (2 * quiet.length_micros).min(LONGEST_QUIET));
            outbox.quiet.insert(sent.trigger, Quiet { until_micros: self.now + length_micros, length_micros });
            (outbox.failures, outbox.retry_micros) = (0, 0);
        } else {
            outbox.retry_micros = self.now + (SECOND << outbox.failures.min(16)).min(LONGEST_RETRY_WAIT);
            outbox.failures += 1;
        }
        outbox.error = error;
        self.put_outbox(key, Some(outbox));
    }

    /// Removes an outbox whose notices are all too old, or that has nothing to remember. Returns when to come again.
    pub(crate) fn tidy_outbox(&mut self, key: OutboxKey) -> Option<Micros> {
        let outbox = self.state.outboxes.get(&key)?;
        let quiet_ends = outbox.quiet.values().map(|quiet| quiet.until_micros);
        let keep_until =
            outbox.notices.iter().map(|notice| notice.raised_micros + GIVE_UP_AFTER).chain(quiet_ends).max();
        let keep_until = keep_until.filter(|time| *time > self.now);
        if keep_until.is_none() {
            self.put_outbox(key, None);
        }
        keep_until
    }

    /// After a correction of the clock, no notice must wait for the false future.
    pub(super) fn hasten_notices(&mut self) {
        for (key, outbox) in self.state.outboxes.clone() {
            let notices = outbox
                .notices
                .iter()
                .map(|notice| Notice { raised_micros: notice.raised_micros.min(self.now), ..notice.clone() });
            let outbox = Outbox {
                notices: notices.collect(),
                quiet: Default::default(),
                retry_micros: 0,
                ..Outbox::clone(&outbox)
            };
            self.put_outbox(key, Some(outbox));
        }
    }

    fn put_outbox(&mut self, key: OutboxKey, outbox: Option<Outbox>) {
        self.dirty.insert(Key::Outbox(key));
        self.changed_outboxes.insert(key);
        replace(&mut self.state.outboxes, key, outbox.map(Into::into));
    }
}
