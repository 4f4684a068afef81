//! What the services share: the way to the leader's loop, and linearizable reads.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quoron_consensus::{Consensus, LeadershipWatch};
use quoron_engine::view::Journal;
use quoron_engine::{Draft, Envelope, Refusal, State};
use quoron_proto::internal::AnnounceRequest;
use quoron_store::Reader;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

use crate::auth::Secret;
use crate::leader::{Inbox, Input};
use crate::replica::Replica;
use crate::status;

/// How long a call waits for an election to end.
pub const LEADER_WAIT: Duration = Duration::from_secs(5);
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_CHANGES_IN_FLIGHT: usize = 16_384;

pub struct Core {
    pub consensus: Consensus,
    pub leadership: LeadershipWatch,
    pub replica: Arc<Replica>,
    pub secret: Secret,
    pub announcement: AnnounceRequest,
    /// Set while this server's loop runs.
    pub inbox: watch::Sender<Option<Inbox>>,
    pub stopping: CancellationToken,
    in_flight: Semaphore,
}

struct StoredJournal(Reader);

impl Journal for StoredJournal {
    fn scan(&self, keys: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        self.0.scan(keys, reverse, limit)
    }
}

/// Runs work that may take long, or wait for the disk, away from the threads that carry Raft's heartbeats.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|_| status::leader_changed())?.map_err(status::refused)
}

impl Core {
    pub fn new(consensus: Consensus, replica: Arc<Replica>, secret: Secret, announcement: AnnounceRequest) -> Self {
        Self {
            leadership: consensus.leadership(),
            consensus,
            replica,
            secret,
            announcement,
            inbox: watch::Sender::new(None),
            stopping: CancellationToken::new(),
            in_flight: Semaphore::new(MAX_CHANGES_IN_FLIGHT),
        }
    }

    /// The refusal of a call that needs a leader: `otherwise`, unless this server knows that a majority is missing.
    pub fn without_leader(&self, otherwise: Status) -> Status {
        self.consensus.missing_majority().map_or(otherwise, |silent| status::no_majority(&silent))
    }

    pub fn lead_lost(&self) -> Status {
        self.without_leader(status::leader_changed())
    }

    fn term(&self) -> Result<u64, Status> {
        self.leadership.own_term().ok_or_else(|| self.lead_lost())
    }

    /// The loop's inbox. It appears a moment after the election.
    pub async fn inbox(&self) -> Result<Inbox, Status> {
        if let Some(inbox) = self.inbox.borrow().clone() {
            return Ok(inbox);
        }
        let mut inbox = self.inbox.subscribe();
        let opened = async { inbox.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            Some(inbox) = opened => Ok(inbox),
            () = self.deposed() => Err(self.lead_lost()),
        }
    }

    /// Resolves when this server does not lead, or is stopping.
    pub async fn deposed(&self) {
        let mut leadership = self.leadership.clone();
        self.stopping.run_until_cancelled(leadership.wait_for(|now| now.own_term().is_none())).await;
    }

    /// Has the engine carry out a request, and answers once the outcome is committed.
    pub async fn write<R: Message + Default + 'static>(
        &self,
        envelope: Envelope,
        carry_out: impl FnOnce(&mut Draft) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<Response<R>, Status> {
        let _place = self.in_flight.try_acquire().map_err(|_| status::overloaded(MAX_CHANGES_IN_FLIGHT))?;
        let (reply, replied) = oneshot::channel();
        self.inbox().await?.send(Input::Request(Box::new(move |engine| {
            let outcome = engine.request(envelope, carry_out);
            Box::new(move || drop(reply.send(outcome)))
        })));
        replied.await.map_err(|_| self.lead_lost())?.map(Response::new).map_err(status::refused)
    }

    /// A state that holds every change acknowledged before this call.
    pub async fn read(&self) -> Result<State, Status> {
        self.consensus.confirm(self.term()?).await.map_err(|_| self.lead_lost())?;
        Ok(self.replica.state())
    }

    pub async fn with_journal<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Journal) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let journal = StoredJournal(self.consensus.reader());
        off_thread(move || read(&journal)).await
    }

    /// The first committed state, from now on, that satisfies `ready`.
    pub async fn wait_for(&self, ready: impl FnMut(&State) -> bool) -> Result<State, Status> {
        let mut states = self.replica.watch();
        let reached = async { states.wait_for(ready).await.ok().map(|state| state.clone()) };
        tokio::select! {
            biased;
            Some(state) = reached => Ok(state),
            () = self.deposed() => Err(self.lead_lost()),
        }
    }
}
