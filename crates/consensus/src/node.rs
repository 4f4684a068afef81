//! What the parts of one server share, and the background work that keeps it going.

use std::convert::Infallible;
use std::sync::Arc;

use quoron_store::types::Types;
use quoron_store::{Machine, Store};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::network::Network;
use crate::{Config, Error, Leadership, founding, leadership};

pub struct Node {
    pub config: Config,
    pub raft: openraft::Raft<Types, Machine>,
    pub store: Arc<Store>,
    pub network: Arc<Network>,
    pub leadership: watch::Sender<Leadership>,
    /// Held while a proposal is written, as the parts of two must not mix.
    pub proposing: Mutex<()>,
    pub stopping: CancellationToken,
    /// Why the node stopped by itself.
    pub failure: watch::Sender<Option<String>>,
}

impl Node {
    /// Runs until the node is told to stop, or fails.
    pub async fn supervise(self: Arc<Node>) {
        let work = async {
            let broken = async {
                let cause = self.store.failed().await;
                Err::<(), _>(Error::Stopped(format!("{cause}; the next start rebuilds the state from the log")))
            };
            tokio::try_join!(broken, founding::complete(&self), leadership::track(&self), self.compact())
        };
        let failure = self.stopping.run_until_cancelled(work).await.and_then(Result::err);
        self.leadership.send_if_modified(|current| current.replace_by(Leadership::Unknown));
        if let Some(error) = failure.filter(|_| !self.stopping.is_cancelled()) {
            let cause = if let Error::Stopped(cause) = error { cause } else { error.to_string() };
            self.failure.send_replace(Some(cause));
        }
        self.stopping.cancel();
        if let Err(error) = self.raft.shutdown().await {
            tracing::error!(%error, "Raft did not stop cleanly");
        }
    }

    async fn compact(&self) -> Result<Infallible, Error> {
        loop {
            self.store.snapshot_due().await;
            self.raft.trigger().snapshot().await.map_err(Error::stopped)?;
        }
    }
}
