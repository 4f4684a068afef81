//! Reading events and the audit record.

use quoron_proto::internal::{AuditRow, EventRow};
use quoron_proto::v1::{ListAuditEntriesRequest, ListAuditEntriesResponse, WatchEventsResponse};

use super::{Journal, bad_page_token, page_size, read};
use crate::refusal::{Reason, Refusal};
use crate::state::{Cold, State};

/// Keeps a response well under the limit on replies.
const EVENTS_PER_RESPONSE: usize = 500;
const ROWS_PER_READ: usize = 32;

impl State {
    pub fn last_event(&self) -> u64 {
        self.meta.last_event
    }

    /// The number of the last event that a watcher has had.
    pub fn event_position(&self, resume_token: &str) -> Result<u64, Refusal> {
        if resume_token.is_empty() {
            return Ok(self.last_event());
        }
        let parts = resume_token.rsplit_once('-').and_then(|(history, number)| Some((history, number.parse().ok()?)));
        match parts.ok_or_else(|| Refusal::invalid("resume_token", "is not the `resume_token` of a response"))? {
            (history, number) if history == self.history_id() && number <= self.last_event() => Ok(number),
            _ => Err(Refusal::new(Reason::EventsGone, "the token is of another cluster, or from before a restore")),
        }
    }

    /// The next events after `position`, which it advances.
    pub fn events_after(
        &self,
        journal: &dyn Journal,
        position: &mut u64,
        prefix: &str,
    ) -> Result<WatchEventsResponse, Refusal> {
        let keys = Cold::Events.key(&[*position + 1])..Cold::Events.key(&[self.last_event() + 1]);
        let rows: Vec<EventRow> =
            if *position < self.last_event() { read(journal, keys, false, ROWS_PER_READ)? } else { Vec::new() };
        let unseen = rows.into_iter().flat_map(|row| row.events).skip_while(|event| event.sequence <= *position);
        let mut events: Vec<_> = unseen.take(EVENTS_PER_RESPONSE).collect();
        if *position < self.last_event() && events.first().is_none_or(|event| event.sequence != *position + 1) {
            return Err(Refusal::new(
                Reason::EventsGone,
                "the events after the token are no longer kept; watch from now on",
            ));
        }
        *position += events.len() as u64;
        events.retain(|event| self.in_scope(&event.task) && event.task.starts_with(prefix));
        Ok(WatchEventsResponse { events, resume_token: format!("{}-{position}", self.history_id()) })
    }

    /// After a restore the numbers begin to repeat.
    fn history_id(&self) -> String {
        format!("{}.{}", self.meta.salt.get(..8).unwrap_or_default(), self.meta.recoveries)
    }

    pub fn list_audit_entries(
        &self,
        journal: &dyn Journal,
        request: &ListAuditEntriesRequest,
    ) -> Result<ListAuditEntriesResponse, Refusal> {
        let size = page_size(request.page_size)? as u64;
        let newest = match request.page_token.as_str() {
            "" => self.meta.last_audit_entry,
            token => token.parse::<u64>().map_err(|_| bad_page_token())?.min(self.meta.last_audit_entry),
        };
        let oldest = newest.saturating_sub(size) + 1;
        let (mut entries, mut from) = (Vec::new(), oldest);
        while from <= newest {
            let keys = Cold::Audit.key(&[from])..Cold::Audit.key(&[u64::MAX]);
            let rows: Vec<AuditRow> = read(journal, keys, false, ROWS_PER_READ)?;
            let found: Vec<_> = rows.into_iter().flat_map(|row| row.entries).collect();
            from = found.last().map_or(u64::MAX, |entry| entry.sequence + 1);
            entries.extend(found.into_iter().filter(|entry| (oldest..=newest).contains(&entry.sequence)));
        }
        entries.reverse();
        let has_more = oldest > 1 && entries.len() as u64 == size;
        Ok(ListAuditEntriesResponse {
            entries,
            next_page_token: if has_more { (oldest - 1).to_string() } else { String::new() },
        })
    }
}
