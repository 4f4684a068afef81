//! The line to the leader: dialling, renewing, and noticing that it has gone dead.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use quoron_proto::agent::{AttachRequest, AttachResponse, Goodbye, Renew, attach_request, attach_response};
use tokio::sync::mpsc::UnboundedSender;

use crate::clock::Moment;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// The longest pause between dials while an election is the likely reason.
const SHORT_BACKOFF: Duration = Duration::from_millis(50);
const SHORT_BACKOFF_FAILURES: u32 = 100;
const LONG_BACKOFF: Duration = Duration::from_secs(1);
const REJECTION_BACKOFF: Duration = Duration::from_secs(2);
const MIN_DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_FIRST_PATIENCE: Duration = Duration::from_secs(2);
const GOODBYE_WAIT: Duration = Duration::from_millis(200);

/// An open link to the leader. It ends when `receiver` ends, and the agent hangs up by dropping it.
pub struct Link {
    pub sender: UnboundedSender<AttachRequest>,
    pub receiver: BoxStream<'static, AttachResponse>,
}

/// Finds the leader.
pub trait Connector: Send + Sync + 'static {
    /// The agent calls this again after an error, and drops a call that takes over half a lease (at least 2 s).
    fn connect(&self) -> BoxFuture<'_, Result<Link, String>>;
}

pub(crate) enum Event {
    Connected,
    Received(attach_response::Message),
    Ended,
}

/// Why the agent dials again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Hangup {
    Ended,
    Unanswered,
    LeaseRanOut,
    Rejected,
}

enum State {
    Dialling(BoxFuture<'static, Result<Link, String>>),
    Up(Connection),
}

struct Connection {
    link: Link,
    /// When the latest renewal was sent. There is one at a time.
    asked: Moment,
    renewing: bool,
    has_grant: bool,
    /// When the link was opened or last brought an acknowledgement.
    progressed: Moment,
}

pub(crate) struct Line {
    connector: Arc<dyn Connector>,
    lease: Duration,
    state: State,
    sequence: u64,
    /// Dials since the last grant.
    failures: u32,
    /// Links given up in a row, with no report or renewal answered in time.
    timeouts: u32,
}

impl Line {
    pub fn new(connector: Arc<dyn Connector>, lease: Duration) -> Self {
        let state = dial(connector.clone(), Duration::ZERO, lease);
        Self { connector, lease, state, sequence: 0, failures: 0, timeouts: 0 }
    }

    /// Can be cancelled without loss.
    pub async fn next(&mut self) -> Event {
        loop {
            match &mut self.state {
                State::Dialling(dialling) => match dialling.await {
                    Ok(link) => {
                        let (asked, progressed) = (Moment::default(), Moment::now());
                        self.state =
                            State::Up(Connection { link, asked, renewing: false, has_grant: false, progressed });
                        return Event::Connected;
                    }
                    Err(error) => {
                        if self.failures % SHORT_BACKOFF_FAILURES == SHORT_BACKOFF_FAILURES / 2 {
                            tracing::warn!(%error, "the agent cannot reach the leader");
                        }
                        self.redial(self.backoff());
                    }
                },
                State::Up(connection) => match connection.link.receiver.next().await {
                    Some(AttachResponse { message: Some(message) }) => return Event::Received(message),
                    Some(AttachResponse { message: None }) => {}
                    None => return Event::Ended,
                },
            }
        }
    }

    /// A message is dropped while the line is down: the next hello makes up for it.
    pub fn send(&self, message: attach_request::Message) {
        if let State::Up(connection) = &self.state {
            let _ = connection.link.sender.send(AttachRequest { message: Some(message) });
        }
    }

    pub fn hang_up(&mut self, reason: Hangup) {
        tracing::debug!(?reason, "the agent's link is down");
        self.timeouts += u32::from(reason == Hangup::Unanswered);
        // A rejection can be meant for a stale hello, so even then the pause must not cost the lease.
        self.redial(if reason == Hangup::Rejected { REJECTION_BACKOFF.min(self.lease / 4) } else { self.backoff() });
    }

    fn redial(&mut self, pause: Duration) {
        self.failures = self.failures.saturating_add(1);
        self.state = dial(self.connector.clone(), pause, self.lease);
    }

    fn backoff(&self) -> Duration {
        if self.failures < SHORT_BACKOFF_FAILURES {
            SHORT_BACKOFF.min(FIRST_BACKOFF * self.failures)
        } else {
            LONG_BACKOFF
        }
    }

    /// Short enough to keep the lease through a frozen leader, then longer, in case the leader is only slow.
    fn patience(&self) -> Duration {
        MAX_FIRST_PATIENCE.min(self.lease / 5) * (1 + self.timeouts.min(3))
    }

    /// When to give the link up, given the age of the oldest report that is not acknowledged.
    pub fn answer_due(&self, oldest_report: Option<Moment>) -> Moment {
        let State::Up(connection) = &self.state else { return Moment::NEVER };
        let renewal = if connection.renewing { connection.asked } else { Moment::NEVER };
        let report = oldest_report.unwrap_or(Moment::NEVER).max(connection.progressed);
        renewal.min(report).after(self.patience())
    }

    pub fn renewal_due(&self) -> Moment {
        match &self.state {
            State::Up(connection) if !connection.renewing => connection.asked.after(self.lease / 4),
            _ => Moment::NEVER,
        }
    }

    pub fn renew(&mut self) {
        if let State::Up(connection) = &mut self.state {
            (connection.asked, connection.renewing) = (Moment::now(), true);
            self.sequence += 1;
            self.send(attach_request::Message::Renew(Renew { sequence: self.sequence }));
        }
    }

    /// Takes note of a grant, and returns when it was asked for.
    pub fn granted(&mut self, sequence: u64) -> Option<Moment> {
        let State::Up(connection) = &mut self.state else { return None };
        if sequence != self.sequence {
            return None;
        }
        // The first grant of a link may be slow for the very reason that the last link was given up.
        if connection.has_grant {
            self.timeouts = 0;
        } else {
            tracing::info!("the agent is attached to the leader");
        }
        tracing::debug!(waited_micros = connection.asked.elapsed().as_micros(), "the lease is renewed");
        (connection.renewing, connection.has_grant, self.failures) = (false, true, 0);
        Some(connection.asked)
    }

    pub fn acknowledged(&mut self) {
        if let State::Up(connection) = &mut self.state {
            connection.progressed = Moment::now();
        }
    }

    pub fn has_grant(&self) -> bool {
        matches!(&self.state, State::Up(connection) if connection.has_grant)
    }

    pub async fn say_goodbye(self, declined_fences: Vec<u64>) {
        self.send(attach_request::Message::Goodbye(Goodbye { declined_fences }));
        if let State::Up(Connection { link: Link { sender, receiver }, .. }) = self.state {
            // Dropping the receiver at once could cancel the call before the goodbye has left.
            drop(sender);
            Moment::now().after(GOODBYE_WAIT).limit(receiver.count()).await;
        }
    }
}

fn dial(connector: Arc<dyn Connector>, pause: Duration, lease: Duration) -> State {
    State::Dialling(Box::pin(async move {
        if !pause.is_zero() {
            Moment::now().after(pause).reached().await;
        }
        let connected = Moment::now().after(MIN_DIAL_TIMEOUT.max(lease / 2)).limit(connector.connect()).await;
        connected.unwrap_or_else(|| Err("no server answered in time".to_owned()))
    }))
}
