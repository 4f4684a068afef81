//! The handle that the server uses.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use openraft::ReadPolicy;
use openraft::raft::WriteOption;
use quoron_proto::internal::Change;
use quoron_proto::internal::raft_service_server::RaftServiceServer;
use quoron_store::types::leader_of;
use quoron_store::{Part, Store};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::network::{Dialer, Network};
use crate::node::Node;
use crate::{Config, Deposed, Error, Leadership, Observer, PeerService, ProposalId, Reader, Status};
use crate::{founding, status, wire};

/// The pause before openraft is asked again for something that it refused for now.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// One server's part in the cluster. Dropping the last clone stops it, but only `shutdown` closes it cleanly.
#[derive(Clone)]
pub struct Consensus {
    node: Arc<Node>,
    supervisor: TaskTracker,
    _stop_on_drop: Arc<DropGuard>,
}

impl Consensus {
    /// Opens the data folder and shows `observer` what is known to be committed. It does not wait for peers.
    pub async fn start(config: Config, observer: Arc<dyn Observer>) -> Result<Consensus, Error> {
        config.check_peers()?;
        let settings = Arc::new(config.for_openraft()?);
        let network = Arc::new(Network::new(&config)?);
        let opening = config.clone();
        let store = Arc::new(spawn_blocking(move || open(&opening, observer)).await.map_err(Error::stopped)??);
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
            leadership: watch::Sender::new(Leadership::Unknown),
            proposing: Mutex::new(()),
            stopping: CancellationToken::new(),
            failure: watch::Sender::new(None),
        });
        let stop_on_drop = Arc::new(node.stopping.clone().drop_guard());
        if node.config.peers.len() <= 1 {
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

    /// Changes only when the value does.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.node.leadership.subscribe()
    }

    /// Returns once the changes are committed in `id.term` and the observer has seen them, all at once.
    pub async fn propose(&self, id: ProposalId, changes: Vec<Change>) -> Result<(), Deposed> {
        self.while_leading(id.term, async {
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
        self.while_leading(term, async {
            loop {
                match self.node.raft.get_read_log_id(ReadPolicy::ReadIndex).await {
                    Ok((confirmed, _)) if confirmed.committed_leader_id().term == term => return,
                    _ => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        })
        .await
    }

    async fn while_leading(&self, term: u64, work: impl Future<Output = ()>) -> Result<(), Deposed> {
        let mut leadership = self.leadership();
        tokio::select! {
            biased;
            _ = leadership.wait_for(|now| !now.leads_in(term)) => Err(Deposed),
            () = work => Ok(()),
        }
    }

    pub fn status(&self) -> Status {
        status::status(&self.node)
    }

    /// If this server leads others, asks the most current of them to take over, and waits briefly until it has.
    pub async fn hand_over(&self) {
        let Some(successor) = status::successor(&self.node) else { return };
        let mut leadership = self.leadership();
        let transfer = async {
            if self.node.raft.trigger().transfer_leader(successor).await.is_ok() {
                let _ = leadership.wait_for(|now| matches!(now, Leadership::Follower { .. })).await;
            }
        };
        if tokio::time::timeout(4 * self.node.config.election_timeout, transfer).await.is_err() {
            tracing::warn!("no other server took over in time");
        }
    }

    /// Resolves if the node stops by itself, as it does on a broken disk. Call `shutdown` afterwards.
    pub async fn failed(&self) -> Error {
        let mut failure = self.node.failure.subscribe();
        Error::Stopped(failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default())
    }

    /// Stops, closes the store so that the next start needs no rebuild, and releases the data folder.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.node.stopping.cancel();
        self.supervisor.wait().await;
        let store = self.node.store.clone();
        Ok(spawn_blocking(move || store.close()).await.map_err(Error::stopped)??)
    }
}

fn open(config: &Config, observer: Arc<dyn Observer>) -> Result<Store, Error> {
    let store = Store::open(&config.data_dir, observer, config.snapshot_after_entries)?;
    if let Some(Err(contradiction)) =
        store.founding().map(|founding| config.check_against(&founding, store.server_id()))
    {
        store.close()?;
        return Err(contradiction);
    }
    Ok(store)
}
