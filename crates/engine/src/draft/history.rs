//! Events and the audit record. Both are numbered, and stored many to a row, under the last number in it.

use std::mem::take;

use prost::Message;
use quoron_proto::internal::{AuditRow, EventRow};
use quoron_proto::v1::{AuditEntry, Event, EventKind, Run};

use super::Draft;
use crate::limits::{KEPT_AUDIT_ENTRIES, KEPT_EVENTS};
use crate::refusal::shortened;
use crate::state::{Cold, TaskId};
use crate::time::stamp;

const PER_ROW: usize = 500;
/// Old rows go once for every so many new entries.
const TRIM_EVERY: u64 = 4096;
const MAX_TEXT_CHARS: usize = 400;

impl Draft {
    pub(super) fn note_task_event(&mut self, kind: EventKind, id: TaskId, run: Option<&Run>) {
        let brief = |run: &Run| Run {
            number: run.number,
            state: run.state,
            cause: run.cause,
            scheduled_time: run.scheduled_time,
            start_time: run.start_time,
            end_time: run.end_time,
            duration: run.duration,
            agent: run.agent.clone(),
            attempts: run.attempts,
            message: shortened(&run.message, MAX_TEXT_CHARS),
            dropped: run.dropped,
            changes: run.changes,
            ..Run::default()
        };
        let task = self.state.tasks[&id].name().to_owned();
        self.events.push(Event { kind: kind.into(), task, run: run.map(brief), ..Event::default() });
    }

    pub(super) fn note_agent_event(&mut self, kind: EventKind, agent: &str) {
        self.events.push(Event { kind: kind.into(), agent: agent.to_owned(), ..Event::default() });
    }

    pub(crate) fn audit(&mut self, action: &str, subject: &str) {
        let (caller, action, subject) = (self.caller.clone(), action.to_owned(), shortened(subject, MAX_TEXT_CHARS));
        self.audit.push(AuditEntry { sequence: 0, time: Some(stamp(self.now)), caller, action, subject });
    }

    /// Numbers and stores what this round has noted, and returns its events.
    pub(crate) fn write_history(&mut self) -> Vec<Event> {
        let (mut events, mut entries) = (take(&mut self.events), take(&mut self.audit));
        let (last_event, last_entry) = (self.state.meta.last_event, self.state.meta.last_audit_entry);
        for (sequence, event) in (last_event + 1..).zip(&mut events) {
            (event.sequence, event.time) = (sequence, Some(stamp(self.now)));
        }
        (last_entry + 1..).zip(&mut entries).for_each(|(sequence, entry)| entry.sequence = sequence);
        if !events.is_empty() || !entries.is_empty() {
            let row = |events: &[Event]| EventRow { events: events.to_vec() };
            self.edit_meta().last_event = self.append(Cold::Events, last_event, KEPT_EVENTS, &events, row);
            let row = |entries: &[AuditEntry]| AuditRow { entries: entries.to_vec() };
            self.edit_meta().last_audit_entry = self.append(Cold::Audit, last_entry, KEPT_AUDIT_ENTRIES, &entries, row);
        }
        events
    }

    /// Returns the last number.
    fn append<T, R: Message>(
        &mut self,
        table: Cold,
        before: u64,
        kept: u64,
        items: &[T],
        row: impl Fn(&[T]) -> R,
    ) -> u64 {
        let mut last = before;
        for chunk in items.chunks(PER_ROW) {
            last += chunk.len() as u64;
            self.put_cold(table.key(&[last]), &row(chunk));
        }
        if last > kept && last / TRIM_EVERY != before / TRIM_EVERY {
            self.delete_cold(table.key(&[0])..table.key(&[last - kept]));
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use quoron_proto::internal::change::Action;

    use super::*;

    #[test]
    fn trimming_leaves_at_least_the_promised_number() {
        let mut draft = Draft::default();
        let before = 60 * TRIM_EVERY - 1;
        (draft.edit_meta().last_event, draft.edit_meta().last_audit_entry) = (before, before);
        draft.note_agent_event(EventKind::AgentJoined, "a");
        draft.audit("Pause", "");
        draft.write_history();
        let ends = draft.take_changes().into_iter().filter_map(|change| match change.action? {
            Action::DeleteUntil(end) => Some(end),
            _ => None,
        });
        let expected =
            [Cold::Events.key(&[before + 1 - KEPT_EVENTS]), Cold::Audit.key(&[before + 1 - KEPT_AUDIT_ENTRIES])];
        assert_eq!(ends.collect::<Vec<_>>(), expected);
    }
}
