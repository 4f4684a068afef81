//! A Quoron server: the leader's loop around the engine, and the gRPC services in front of it.

mod auth;
mod core;
mod decoding;
mod gate;
mod leader;
mod link;
mod listener;
mod monitoring;
mod replica;
mod rights;
mod services;
mod status;

use std::sync::Arc;

use quoron_consensus::Consensus;
use quoron_proto::internal::AnnounceRequest;
use quoron_proto::internal::peer_service_client::PeerServiceClient;
use quoron_proto::v1::task_service_client::TaskServiceClient;
use quoron_proto::v1::{ApplyTasksRequest, ApplyTasksResponse, Settings};
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;

pub use link::Link;
pub use listener::{Listeners, Socket};
pub use quoron_consensus::{Config as RaftConfig, Error};

use crate::core::Core;
use crate::gate::Gate;

pub struct Config {
    pub raft: RaftConfig,
    /// The cluster-wide settings that this server's configuration sets.
    pub settings: Settings,
    /// The names of the resources that its embedded agent offers.
    pub agent_resources: Vec<String>,
    /// Accepted beside the secret in `raft`, while that is being rotated.
    pub other_secrets: Vec<String>,
    /// Further services for this port. They are behind the same check of tokens.
    pub routes: tonic::service::Routes,
}

/// A running server. Clones share it.
#[derive(Clone)]
pub struct Server {
    core: Arc<Core>,
    gate: Gate,
    monitor: Arc<monitoring::Monitor>,
    background: Arc<tokio::sync::Mutex<JoinSet<()>>>,
}

impl Server {
    /// Opens the data folder and serves on the listeners. It does not wait for a leader.
    pub async fn start(config: Config, listeners: Listeners) -> Result<Self, Error> {
        let announcement = AnnounceRequest {
            server: config.raft.name.clone(),
            settings: Some(config.settings),
            agent_resources: config.agent_resources,
        };
        let credential = auth::Secret::new(&config.raft.secret, &config.other_secrets);
        let replica = Arc::new(replica::Replica::default());
        let data_dir = config.raft.data_dir.clone();
        let consensus = Consensus::start(config.raft, replica.clone()).await?;
        let core = Arc::new(Core::new(consensus, replica, credential, announcement));

        let monitor = monitoring::Monitor::new(core.clone(), data_dir);
        let mut background = JoinSet::new();
        let gate = Gate::new(core.clone(), services::routes(&core, monitor.add_routes(config.routes)));
        background.spawn(leader::supervise(core.clone(), monitor.clone()));
        background.spawn(listener::serve(listeners, gate.clone(), core.stopping.clone()));
        Ok(Self { core, gate, monitor, background: Arc::new(background.into()) })
    }

    /// Waits until the cluster has taken in this server's configured settings.
    pub async fn announce(&self) -> Result<(), Status> {
        let call = || async {
            let request = self.core.secret.authorized(self.core.announcement.clone());
            PeerServiceClient::new(self.gate.clone()).announce(request).await
        };
        until_led(call).await
    }

    /// Applies tasks through whichever server leads, once one does.
    pub async fn apply_tasks(&self, request: &ApplyTasksRequest) -> Result<ApplyTasksResponse, Status> {
        let call = || async {
            TaskServiceClient::new(self.gate.clone()).apply_tasks(self.core.secret.authorized(request.clone())).await
        };
        until_led(call).await
    }

    /// A transport for generated clients in this process. Their calls are checked and forwarded like any other.
    pub fn transport(&self) -> BoxCloneSyncService<http::Request<Body>, http::Response<Body>, !> {
        BoxCloneSyncService::new(self.gate.clone())
    }

    /// Opens a link to the leader for an agent in this process.
    pub async fn link(&self) -> Result<Link, Status> {
        link::open(&self.core).await
    }

    /// Begins to stop: fails readiness, and passes the lead to another server, if this one has it and there is another.
    pub async fn hand_over(&self) {
        self.monitor.readiness.begin_stopping();
        self.core.consensus.hand_over().await;
    }

    /// Resolves if the server stops by itself, as it does on a broken disk.
    pub async fn failed(&self) -> Error {
        self.core.consensus.failed().await
    }

    pub async fn shutdown(&self) -> Result<(), Error> {
        self.hand_over().await;
        self.core.stopping.cancel();
        let closed = self.core.consensus.shutdown().await;
        self.background.lock().await.shutdown().await;
        closed
    }
}

async fn until_led<T, F: Future<Output = Result<tonic::Response<T>, Status>>>(
    call: impl Fn() -> F,
) -> Result<T, Status> {
    loop {
        match call().await {
            Err(status) if status.code() == Code::Unavailable => tokio::time::sleep(core::RETRY_PAUSE).await,
            outcome => return outcome.map(tonic::Response::into_inner),
        }
    }
}
