//! The handle that the server uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::WriteOption;
use quoron_proto::internal::raft_service_server::RaftServiceServer;
use quoron_proto::internal::{Change, MemberChoice};
use quoron_store::types::leader_of;
use quoron_store::{Part, Store};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::leadership::{LeadershipSource, LeadershipWatch};
use crate::members::{self, Turn};
use crate::network::{Dialer, Network};
use crate::node::{Node, RETRY_PAUSE};
use crate::{Config, Deposed, Error, Leadership, MemberError, Observer, PeerService, ProposalId, Reader, Status};
use crate::{enlisting, founding, status, wire};

/// One server's part in the cluster. Dropping the last clone stops it, but only `shutdown` closes it cleanly.
#[derive(Clone)]
pub struct Consensus {
    pub(crate) node: Arc<Node>,
    supervisor: TaskTracker,
    _stop_on_drop: Arc<DropGuard>,
}

impl Consensus {
    /// Opens the data folder and shows `observer` what is known to be committed. It does not wait for peers.
    pub async fn start(config: Config, observer: Arc<dyn Observer>) -> Result<Consensus, Error> {
        config.check_peers()?;
        let settings = Arc::new(config.for_openraft()?);
        let network = Arc::new(Network::new(&config)?);
        let (folder, snapshot_after_entries) = (config.data_dir.clone(), config.snapshot_after_entries);
        let opening = spawn_blocking(move || Store::open(&folder, observer, snapshot_after_entries));
        let store = Arc::new(opening.await.map_err(Error::stopped)??);
        network.addresses.hear(store.server_id(), &config.own().address);
        if let Some(founding) = store.founding() {
            // A former leader campaigns as soon as openraft starts.
            network.cluster_id.get_or_init(|| founding.cluster_id);
        }
        let raft =
            openraft::Raft::new(store.server_id(), settings, Dialer(network.clone()), store.log(), store.machine());
        let node = Arc::new(Node {
            raft: raft.await.map_err(Error::stopped)?,
            config,
            store,
            network,
            leadership: LeadershipSource::new(),
            proposing: Mutex::new(()),
            changing_members: Mutex::new(()),
            names: watch::Sender::default(),
            leader_hung_up: Notify::new(),
            stopping: CancellationToken::new(),
            failure: watch::Sender::new(None),
        });
        let stop_on_drop = Arc::new(node.stopping.clone().drop_guard());
        if let Err(refusal) = check_folder(&node).await {
            node.raft.shutdown().await.map_err(Error::stopped)?;
            close(&node).await?;
            return Err(refusal);
        }
        if node.config.contacts().is_empty() {
            founding::complete(&node).await?;
        }
        let supervisor = TaskTracker::new();
        supervisor.spawn(node.clone().supervise());
        supervisor.close();
        Ok(Consensus { node, supervisor, _stop_on_drop: stop_on_drop })
    }

    /// Peers keep calls to it open until `shutdown`, so a graceful stop of the gRPC server ends only after that.
    pub fn service(&self) -> RaftServiceServer<PeerService> {
        RaftServiceServer::new(PeerService(self.node.clone())).max_decoding_message_size(wire::MAX_MESSAGE_BYTES)
    }

    pub fn reader(&self) -> Reader {
        self.node.store.reader()
    }

    /// Resolves once this server has applied all that it now knows to be committed.
    pub async fn caught_up(&self) {
        let mut log = self.node.raft.data_metrics();
        let committed = log.borrow_watched().local_committed;
        let _ = log.wait_until(|log| log.last_applied >= committed).await;
    }

    /// Changes only when the value does.
    pub fn leadership(&self) -> LeadershipWatch {
        self.node.leadership.watch()
    }

    /// Returns once the changes are committed in `id.term` and the observer has seen them, all at once.
    pub async fn propose(&self, id: ProposalId, changes: Vec<Change>) -> Result<(), Deposed> {
        self.node
            .while_leading(id.term, async {
                let _turn = self.node.proposing.lock().await;
                // One part at a time, so that a large proposal never builds a queue in front of a heartbeat.
                for part in Part::split(id.sequence, changes) {
                    // Within its term, openraft fails only a write that it has not appended, so none is doubled.
                    while !self.write(id.term, part.clone()).await {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            })
            .await
    }

    async fn write(&self, term: u64, part: Part) -> bool {
        match self.node.raft.client_write_many([part], WriteOption::expect_leader(leader_of(term))).await {
            Ok(mut results) => matches!(results.next().await, Some(Ok(Ok(_)))),
            Err(_) => false,
        }
    }

    /// Returns once a quorum has confirmed, after this call began, that this server leads in `term`.
    pub async fn confirm(&self, term: u64) -> Result<(), Deposed> {
        self.node.confirm(term).await
    }

    pub fn status(&self) -> Status {
        status::status(&self.node)
    }

    /// The voters that do not answer, if this server was the last to lead and the others are no majority.
    pub fn missing_majority(&self) -> Option<Vec<String>> {
        status::missing_majority(&self.node)
    }

    /// The names of the members. It follows a change within a moment.
    pub fn names(&self) -> watch::Receiver<BTreeSet<String>> {
        self.node.names.subscribe()
    }

    /// If this server leads others, asks the most current of them to take over, and waits briefly until it has.
    pub async fn hand_over(&self) {
        let Some(successor) = status::successor(&self.node) else { return };
        if let Err(error) = self.pass_lead(successor).await {
            tracing::warn!("{error}");
        }
    }

    async fn pass_lead(&self, successor: u64) -> Result<(), MemberError> {
        let mut leadership = self.leadership();
        let transfer = async {
            if self.node.raft.trigger().transfer_leader(successor).await.is_ok() {
                leadership.wait_for(|now| matches!(now, Leadership::Follower { .. })).await;
            }
        };
        let late = |_| MemberError::Refused("no other server took over in time".into());
        tokio::time::timeout(4 * self.node.config.election_timeout, transfer).await.map_err(late)
    }

    fn term(&self) -> Result<u64, Deposed> {
        self.node.leadership.now().own_term().ok_or(Deposed)
    }

    /// Finds the server, and checks that the cluster can do without it.
    pub async fn choose_to_remove(&self, name: &str) -> Result<MemberChoice, MemberError> {
        let (term, members) = (self.term()?, self.node.members().await.map_err(|_| Deposed)?);
        let server_id = members::named(&members, name)?;
        members::check_removal(&self.node, &members, server_id).await.map(|()| MemberChoice { server_id, term })
    }

    /// Does nothing if the server is gone. If it is this one, it only passes the lead, and ends with `Deposed`.
    pub async fn remove(&self, choice: MemberChoice) -> Result<(), MemberError> {
        let (node, term) = (&*self.node, self.term()?);
        if choice.server_id == *node.raft.node_id() {
            self.pass_lead(self.choose_successor("").await?.server_id).await?;
            return Err(Deposed.into());
        }
        node.while_leading(term, async { Turn::take(node, term).await?.remove(choice.server_id).await }).await?
    }

    /// Finds the server, or without a name the most current one, and checks that it can lead.
    pub async fn choose_successor(&self, name: &str) -> Result<MemberChoice, MemberError> {
        let (term, members) = (self.term()?, self.node.members().await.map_err(|_| Deposed)?);
        let refused = |reason: String| Err(MemberError::Refused(reason));
        let chosen =
            if name.is_empty() { status::successor(&self.node) } else { Some(members::named(&members, name)?) };
        match chosen {
            None => refused("no other voting server can be reached".into()),
            Some(id) if !members::votes(&members, id) => refused(format!("{name} is still catching up")),
            Some(id) if !members::answers(&self.node, &members, id).await => {
                refused(format!("{name} cannot be reached"))
            }
            Some(server_id) => Ok(MemberChoice { server_id, term }),
        }
    }

    /// Does nothing if the lead has moved since the choice. Otherwise success ends with `Deposed`.
    pub async fn transfer(&self, choice: MemberChoice) -> Result<(), MemberError> {
        if self.term()? != choice.term || choice.server_id == *self.node.raft.node_id() {
            return Ok(());
        }
        self.pass_lead(choice.server_id).await?;
        Err(Deposed.into())
    }

    /// Resolves if the node stops by itself, as on a broken disk or once removed. Call `shutdown` afterwards.
    pub async fn failed(&self) -> Error {
        let mut failure = self.node.failure.subscribe();
        match failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).as_deref() {
            Some(Error::Membership(cause)) => Error::Membership(cause.clone()),
            Some(Error::Stopped(cause)) => Error::stopped(cause),
            other => Error::Stopped(other.map_or_default(Error::to_string)),
        }
    }

    /// Stops, closes the store so that the next start needs no rebuild, and releases the data folder.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.node.stopping.cancel();
        self.supervisor.wait().await;
        close(&self.node).await
    }
}

async fn check_folder(node: &Node) -> Result<(), Error> {
    let members = node.members().await?;
    node.config.check_against(&members, node.store.server_id())?;
    enlisting::check_not_foreign(node, &members).await
}

async fn close(node: &Node) -> Result<(), Error> {
    let store = node.store.clone();
    Ok(spawn_blocking(move || store.close()).await.map_err(Error::stopped)??)
}
