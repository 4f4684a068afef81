//! What the parts of one server share, and the background work that keeps it going.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::ReadPolicy;
use quoron_proto::internal::GreetResponse;
use quoron_store::types::{Membership, Types};
use quoron_store::{Machine, Store};
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::leadership::LeadershipSource;
use crate::network::Network;
use crate::{Config, Deposed, Error, Leadership, enlisting, founding, tracking, vigil};

/// The pause before openraft is asked again for something that it refused for now.
pub const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub struct Node {
    pub config: Config,
    pub raft: openraft::Raft<Types, Machine>,
    pub store: Arc<Store>,
    pub network: Arc<Network>,
    pub leadership: LeadershipSource,
    /// Held while a proposal is written, as the parts of two must not mix.
    pub proposing: Mutex<()>,
    pub changing_members: Mutex<()>,
    /// Of the present members.
    pub names: watch::Sender<BTreeSet<String>>,
    pub leader_hung_up: Notify,
    pub stopping: CancellationToken,
    /// Why the node stopped by itself.
    pub failure: watch::Sender<Option<Arc<Error>>>,
}

impl Node {
    /// Runs until the node is told to stop, or fails.
    pub async fn supervise(self: Arc<Node>) {
        let work = async {
            let broken = async {
                let cause = self.store.failed().await;
                Err::<(), _>(Error::Stopped(format!("{cause}; the next start rebuilds the state from the log")))
            };
            tokio::try_join!(broken, self.take_part(), self.compact(), vigil::keep(&self))
        };
        let failure = self.stopping.run_until_cancelled(work).await.and_then(Result::err);
        self.leadership.publish(Leadership::Unknown);
        if let Some(error) = failure.filter(|_| !self.stopping.is_cancelled()) {
            self.failure.send_replace(Some(Arc::new(error)));
        }
        self.stopping.cancel();
        if let Err(error) = self.raft.shutdown().await {
            tracing::error!(%error, "Raft did not stop cleanly");
        }
    }

    async fn take_part(&self) -> Result<!, Error> {
        let belong = async {
            founding::complete(self).await?;
            enlisting::keep_place(self).await
        };
        let leader = tokio::select! {
            Err(error) = tracking::track(self) => return Err(error),
            leader = belong => leader?,
        };
        // Calls are still passed on until the shutdown, so that the embedded agent can report its last results.
        self.leadership.publish(leader);
        let folder = self.config.data_dir.display();
        self.failure.send_replace(Some(Arc::new(Error::Membership(format!(
            "this server was removed from the cluster; to add it again, delete the folder {folder} and start it with --join"
        )))));
        std::future::pending().await
    }

    /// The newest that this server knows of, committed or not.
    pub async fn members(&self) -> Result<Membership, Error> {
        let members = self.raft.with_raft_state(|state| state.membership_state.effective().membership().clone());
        members.await.map_err(Error::stopped)
    }

    /// The first of these addresses at which the server answers, and its answer.
    pub async fn locate(&self, id: u64, addresses: Vec<String>) -> Option<(String, GreetResponse)> {
        let greet = |address: String| async move { (founding::greet(self, &address).await, address) };
        let mut greetings: FuturesUnordered<_> = addresses.into_iter().map(greet).collect();
        loop {
            if let (Ok(found), address) = greetings.next().await?
                && found.server_id == id
            {
                return Some((address, found));
            }
        }
    }

    pub async fn confirm(&self, term: u64) -> Result<(), Deposed> {
        self.while_leading(term, async {
            loop {
                match self.raft.get_read_log_id(ReadPolicy::ReadIndex).await {
                    Ok((confirmed, _)) if confirmed.committed_leader_id().term == term => return,
                    _ => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        })
        .await
    }

    pub async fn while_leading<T>(&self, term: u64, work: impl Future<Output = T>) -> Result<T, Deposed> {
        let mut leadership = self.leadership.watch();
        tokio::select! {
            biased;
            _ = leadership.wait_for(|now| now.own_term() != Some(term)) => Err(Deposed),
            done = work => Ok(done),
        }
    }

    async fn compact(&self) -> Result<!, Error> {
        loop {
            self.store.snapshot_due().await;
            self.raft.trigger().snapshot().await.map_err(Error::stopped)?;
        }
    }
}
