//! The calls of one stream, and the leases that they run under.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use quoron_proto::time::proto_duration;
use quoron_proto::v1::serve_response::Message;
use quoron_proto::v1::{HandlerCall, HandlerCancel, HandlerLease, HandlerResult};
use tokio::sync::mpsc;
use tonic::Status;

use crate::clock::Moment;
use crate::lease::Tenure;

/// The longest lease, and so the longest wait before the calls of a broken stream are handed on.
pub const LEASE: Duration = Duration::from_secs(2);
/// Allows for a lease's way to the application, which counts it from its arrival.
pub const TRANSIT: Duration = Duration::from_millis(200);
const RENEWALS_PER_LEASE: u32 = 10;
const MIN_RENEWAL_PAUSE: Duration = Duration::from_millis(20);
/// A call this near its deadline is cancelled, if that may save the stream for calls that have longer.
const LAST_MOMENTS: Duration = Duration::from_millis(300);
/// Messages for one call, beyond which the stream is not read.
const INBOX_MESSAGES: usize = 4;

/// What a call hears. Its inbox closes when the stream ends.
pub enum News {
    Output(Bytes),
    Result(HandlerResult),
    /// It has stopped, for want of a lease.
    Lapsed,
}

struct Call {
    tenure: Tenure,
    inbox: mpsc::Sender<News>,
    /// It was cancelled for want of a lease.
    is_revoked: bool,
    /// The stream's lease ran out while it ran, which may be why it fails.
    has_lapsed: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is only ever returned")]
pub enum Next {
    Send(Message),
    Wait(Moment),
    End(Status),
}

/// What is queued is one message for each step that is running, so an application that does not read costs no more.
#[derive(Default)]
pub struct Ledger {
    last_id: u64,
    unsent: BTreeMap<u64, (HandlerCall, Call)>,
    running: HashMap<u64, Call>,
    cancels: BTreeMap<u64, String>,
    /// Of the latest lease, which replaces the earlier ones. Unset before the first.
    lease_end: Option<Moment>,
    /// The furthest that any lease has reached: the latest one may never arrive.
    promised: Moment,
    renewal_due: Moment,
    ending: Option<Status>,
}

impl Ledger {
    pub fn load(&self) -> usize {
        self.unsent.len() + self.running.len()
    }

    /// `None` if the stream has ended.
    pub fn add(&mut self, message: HandlerCall, tenure: Tenure) -> Option<(u64, mpsc::Receiver<News>)> {
        if self.ending.is_some() {
            return None;
        }
        self.last_id += 1;
        let (inbox, news) = mpsc::channel(INBOX_MESSAGES);
        let call = Call { tenure, inbox, is_revoked: false, has_lapsed: false };
        self.unsent.insert(self.last_id, (HandlerCall { id: self.last_id, ..message }, call));
        Some((self.last_id, news))
    }

    /// Returns whether the application may have got the call.
    pub fn cancel(&mut self, id: u64, reason: String) -> bool {
        if self.running.contains_key(&id) {
            self.cancels.insert(id, reason);
        }
        self.unsent.remove(&id).is_none()
    }

    pub fn is_running(&self, id: u64) -> bool {
        self.running.contains_key(&id)
    }

    pub fn inbox(&self, id: u64) -> Option<mpsc::Sender<News>> {
        self.running.get(&id).map(|call| call.inbox.clone())
    }

    /// Takes a call off the stream, and returns what it is to be told.
    pub fn finish(&mut self, result: HandlerResult, now: Moment) -> Option<(mpsc::Sender<News>, News)> {
        let call = self.running.remove(&result.id)?;
        self.cancels.remove(&result.id);
        let has_lapsed = call.has_lapsed || self.lease_end <= Some(now);
        let is_lost = call.is_revoked || (has_lapsed && !result.error.is_empty());
        Some((call.inbox, if is_lost { News::Lapsed } else { News::Result(result) }))
    }

    pub fn end(&mut self, status: Status) {
        self.ending.get_or_insert(status);
        self.unsent.clear();
        self.running.clear();
    }

    /// Once the stream has ended: when an application that obeys its leases has stopped.
    pub fn quiet_after(&self) -> Moment {
        self.promised.after(TRANSIT)
    }

    /// A lease is made only when the stream can take it, so that it does not age in a queue.
    pub fn next(&mut self, now: Moment) -> Next {
        if let Some(status) = &self.ending {
            return Next::End(status.clone());
        }
        // A call past its deadline is withdrawn by its step.
        let waiting = self.unsent.iter().map(|(id, (_, call))| (*id, call.tenure.deadline()));
        let waiting = { waiting }.find(|(_, deadline)| *deadline > now);
        let is_due = self.renewal_due <= now && (waiting.is_some() || !self.running.is_empty());
        let is_too_long = waiting.is_some_and(|(_, deadline)| self.lease_end > Some(deadline));
        if self.lease_end.is_none() || is_due || is_too_long {
            return self.renew(now, waiting.map_or(Moment::NEVER, |(_, deadline)| deadline));
        }
        if let Some((id, reason)) = self.cancels.pop_first() {
            return Next::Send(Message::Cancel(HandlerCancel { id, reason }));
        }
        if let Some((message, call)) = waiting.and_then(|(id, _)| self.unsent.remove(&id)) {
            self.running.insert(message.id, call);
            return Next::Send(Message::Call(message));
        }
        Next::Wait(if self.running.is_empty() { Moment::NEVER } else { self.renewal_due })
    }

    fn renew(&mut self, now: Moment, limit: Moment) -> Next {
        let mut end = now.after(LEASE).min(limit);
        let (has_lapsed, soon) = (self.lease_end <= Some(now), now.after(LAST_MOMENTS));
        let some_have_longer = self.running.values().any(|call| call.tenure.deadline() > soon);
        for (id, call) in &mut self.running {
            let deadline = call.tenure.deadline();
            end = end.min(deadline);
            call.has_lapsed |= has_lapsed;
            if some_have_longer && deadline <= soon && !std::mem::replace(&mut call.is_revoked, true) {
                self.cancels.insert(*id, "the agent could not renew its lease".to_owned());
            }
        }
        if end <= now {
            return Next::End(Status::unavailable("the agent could not renew its lease"));
        }
        let length = Duration::from_nanos(end.nanoseconds - now.nanoseconds);
        (self.lease_end, self.promised) = (Some(end), self.promised.max(end));
        self.renewal_due = end.min(now.after(MIN_RENEWAL_PAUSE.max(length / RENEWALS_PER_LEASE)));
        Next::Send(Message::Lease(HandlerLease { duration: Some(proto_duration(length)) }))
    }
}

#[cfg(test)]
mod tests {
    use quoron_proto::agent::Assignment;
    use quoron_proto::time::duration;

    use super::*;
    use crate::lease::Lease;

    /// A stream whose agent's deadline is at 9000 ms.
    struct Story {
        ledger: Ledger,
        lease: Lease,
        start: Moment,
    }

    impl Story {
        fn new() -> Self {
            let (mut lease, start) = (Lease::new(Duration::from_secs(10)), Moment::now());
            lease.grant(start);
            let mut story = Self { ledger: Ledger::default(), lease, start };
            assert_eq!(story.sent(0), ["lease 2000"]);
            story
        }

        fn call(&mut self, bound: bool) {
            self.ledger.add(HandlerCall::default(), self.lease.tenure(&Assignment { bound, ..Default::default() }));
        }

        fn sent(&mut self, milliseconds: u64) -> Vec<String> {
            let mut sent = Vec::new();
            loop {
                sent.push(match self.ledger.next(self.start.after(Duration::from_millis(milliseconds))) {
                    Next::Send(Message::Lease(lease)) => format!("lease {}", duration(lease.duration).as_millis()),
                    Next::Send(Message::Call(call)) => format!("call {}", call.id),
                    Next::Send(Message::Cancel(cancel)) => format!("cancel {}", cancel.id),
                    Next::Wait(_) => return sent,
                    Next::End(_) => return [sent, vec!["end".to_owned()]].concat(),
                });
            }
        }

        fn is_lost(&mut self, id: u64, error: &str, milliseconds: u64) -> bool {
            let result = HandlerResult { id, error: error.to_owned(), changes: None };
            let finished = self.ledger.finish(result, self.start.after(Duration::from_millis(milliseconds)));
            matches!(finished.unwrap().1, News::Lapsed)
        }
    }

    #[test]
    fn leases_go_out_only_for_calls_and_never_outlast_the_agents_deadline() {
        let mut story = Story::new();
        assert!(story.sent(5000).is_empty());
        story.call(false);
        story.call(false);
        assert_eq!(story.sent(6000), ["lease 2000", "call 1", "call 2"]);
        assert_eq!(story.sent(7900), ["lease 1100"]);
        assert_eq!(story.sent(8900), ["lease 100"]);
        assert_eq!(story.sent(9000), ["end"]);
    }

    #[test]
    fn a_bound_call_outlives_the_agents_lease_and_its_neighbours() {
        let mut story = Story::new();
        story.call(true);
        assert_eq!(story.sent(8000), ["lease 2000", "call 1"]);
        story.call(false);
        assert_eq!(story.sent(8001), ["lease 999", "call 2"]);
        assert_eq!(story.ledger.quiet_after(), story.start.after(Duration::from_millis(10_200)));
        assert_eq!(story.sent(8750), ["lease 250", "cancel 2"]);
        assert!(story.is_lost(2, "", 8760));
        story.call(false);
        assert_eq!(story.sent(9000), ["lease 2000"], "no call starts without a lease");
    }

    #[test]
    fn a_failure_after_a_gap_in_the_leases_is_a_loss() {
        let mut story = Story::new();
        (0..4).for_each(|_| story.call(false));
        story.sent(0);
        assert!(!story.is_lost(1, "broken", 1999));
        assert!(story.is_lost(2, "stopped", 2000));
        story.sent(3000);
        assert_eq!((story.is_lost(3, "stopped", 3001), story.is_lost(4, "", 3001)), (true, false));
    }
}
