//! What a database must offer for steps to run on it.

use std::time::Duration;

use quoron_template::{Dialect, Statement, Value};
use tokio_util::sync::CancellationToken;

use crate::identity::Identity;
use crate::report::Capture;

pub(crate) const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The silence after which TCP checks that the server is still there.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(30);
/// How often to look again at a session that is ending.
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Shown to the user, so it never holds a password.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The lease ran out in the middle of a statement or before a commit.
#[derive(Debug, thiserror::Error)]
#[error("the agent's lease ran out")]
pub(crate) struct NotPermitted;

pub(crate) trait Driver: Send + Sync + 'static {
    const DIALECT: Dialect;
    type Session: Session;

    /// Where the database is, for messages.
    fn address(&self) -> String;

    fn connect_timeout(&self) -> Duration;

    fn connect(&self) -> impl Future<Output = Result<Self::Session, Failure>> + Send;

    /// Says what a session's statement is waiting for. Like `interrupt`, it takes nothing from the pool.
    fn diagnose(
        &self,
        handle: <Self::Session as Session>::Handle,
    ) -> impl Future<Output = Result<String, Failure>> + Send;

    /// Stops a session's statement, and returns when it has stopped. `answered` fires when `Session::run` returns.
    /// An error means that the server is unreachable.
    fn interrupt(
        &self,
        handle: <Self::Session as Session>::Handle,
        answered: &CancellationToken,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub(crate) trait Session: Send + 'static {
    /// Names the session to others while it is busy.
    type Handle: Clone + Send;

    fn handle(&self) -> Self::Handle;

    /// Names the session, publishes its fence and then tries the lock, without waiting. Safe to repeat.
    fn claim(&mut self, identity: &Identity) -> impl Future<Output = Result<bool, Failure>> + Send;

    fn holder(&mut self, identity: &Identity) -> impl Future<Output = Result<Option<Holder>, Failure>> + Send;

    /// Tells the holder to end, unless it has gone on to another step since it was seen.
    fn evict(&mut self, identity: &Identity, holder: Holder) -> impl Future<Output = Result<(), Failure>> + Send;

    fn run(&mut self, work: Work<'_>, capture: &mut Capture) -> impl Future<Output = Result<(), Failure>> + Send;

    /// As the last successful statement left it.
    fn in_transaction(&self) -> bool;

    /// Rolls back, and drops the lock and all else that a step left in the session.
    fn reset(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    fn close(self) -> impl Future<Output = ()> + Send;
}

/// The session that holds a step's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    pub session: u64,
    pub fence: u64,
}

/// One statement to run.
pub(crate) struct Work<'a> {
    pub identity: &'a Identity,
    pub statement: &'a Statement<'a>,
    /// One for each of the statement's parameters.
    pub values: Vec<&'a Value>,
    pub output: &'a (dyn Fn(&[u8]) + Sync),
    /// For a database that runs inside the agent, where no successor can end a statement.
    pub permitted: &'a (dyn Fn() -> bool + Sync),
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.map_err(|_| format!("no answer within {} s", limit.as_secs()))?
}
