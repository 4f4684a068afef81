//! A whole node: a server and its embedded agent, which know each other only through the agent's link.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use prost::Message;
use quoron_agent::{Agent, Connector, Link};
use quoron_client::Client;
use quoron_proto::v1::ApplyTasksRequest;
use quoron_server::{RaftConfig, Server};
use quoron_web::Console;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Secret};

/// A node that is listening. Nothing executes on it until [`Node::run`].
pub struct Node {
    server: Server,
    agent: Option<Agent>,
    address: SocketAddr,
    secret: Secret,
    pipes: quoron_tls::Pipes,
}

struct Embedded(Server);

impl Connector for Embedded {
    fn connect(&self) -> BoxFuture<'_, Result<Link, String>> {
        Box::pin(async {
            let link = self.0.link().await.map_err(|status| status.message().to_owned())?;
            Ok(Link { sender: link.sender, receiver: link.receiver })
        })
    }
}

impl Node {
    /// Whatever can be refused is checked before the data folder's contents are touched.
    pub async fn start(config: &Config) -> Result<Self> {
        quoron_engine::validate::settings("scheduler", &config.scheduler)?;
        let (listeners, pipes) = crate::listeners::bind(&config.server).await?;
        let address = listeners.port.local_addr()?;
        let secret = config.secret()?;
        let agent = match config.server.embeds_agent {
            true => {
                let data_dir = config.server.data_dir.join("agent");
                let mut agent = config.agent.config(&config.server.name, data_dir, &secret);
                agent.hidden.extend(config.extra_secret.iter().map(|secret| secret.expose().to_owned()));
                Some(Agent::open(agent).await?)
            }
            false => None,
        };
        let console = Console::new(config.server.tls.is_some());
        let handlers = quoron_agent::handler_service(agent.as_ref().map(Agent::handlers));
        let server = quoron_server::Config {
            raft: raft_config(config, address, &secret),
            settings: config.scheduler,
            agent_resources: config.agent.resources.keys().cloned().collect(),
            other_secrets: config.extra_secret.iter().map(|secret| secret.expose().to_owned()).collect(),
            routes: handlers.into_axum_router().merge(console.routes()).into(),
        };
        let server = Server::start(server, listeners).await?;
        console.connect(server.transport());
        if let Err(error) = config.keep_secret(&secret) {
            server.shutdown().await?;
            return Err(error);
        }
        tracing::info!(name = config.server.name, %address, data_dir = %config.server.data_dir.display(), "listening");
        Ok(Self { server, agent, address, secret, pipes })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client of this node, with all rights.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::in_process(self.address, self.pipes.clone(), self.secret.expose().to_owned())?)
    }

    /// Works until `stop` resolves or something fails, and then stops cleanly.
    /// `tasks` are applied unless the cluster has applied this very content before.
    pub async fn run(self, tasks: Option<ApplyTasksRequest>, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { server, agent, .. } = self;
        let stopping = CancellationToken::new();
        let (connector, agent_stopping) = (Embedded(server.clone()), stopping.clone());
        let working = tokio::spawn(async move {
            // An agent that fails takes the node with it, so that whatever supervises the node notices.
            let _stop_node = agent_stopping.clone().drop_guard();
            match agent {
                Some(agent) => agent.run(connector, agent_stopping).await,
                None => {
                    agent_stopping.cancelled().await;
                    Ok(())
                }
            }
        });
        let outcome = tokio::select! {
            () = stop => Ok(()),
            () = stopping.cancelled() => Ok(()),
            error = server.failed() => Err(error.into()),
            Err(error) = introduce(&server, tasks) => Err(error),
        };
        tracing::info!("stopping");
        // The lead goes first: the agent's last reports then have a leader that stays.
        server.hand_over().await;
        stopping.cancel();
        let worked = working.await;
        let closed = server.shutdown().await;
        outcome?;
        worked??;
        Ok(closed?)
    }
}

async fn introduce(server: &Server, tasks: Option<ApplyTasksRequest>) -> Result<()> {
    server.announce().await.map_err(|status| anyhow!("the configured settings are refused: {}", status.message()))?;
    if let Some(mut request) = tasks {
        // Of the tasks, not the file: a new comment or line ending is no new content.
        request.content_id = hex::encode(Sha256::digest(request.encode_to_vec()));
        let applied = server.apply_tasks(&request).await;
        let applied = applied.map_err(|status| anyhow!("the task file is refused:\n{}", status.message()))?;
        if applied.already_applied {
            tracing::info!("the task file was applied before");
        } else {
            tracing::info!(applied.created, applied.updated, applied.unchanged, "applied the task file");
        }
    }
    tracing::info!("ready");
    Ok(())
}

fn raft_config(config: &Config, address: SocketAddr, secret: &Secret) -> RaftConfig {
    let (server, raft) = (&config.server, &config.raft);
    let defaults = RaftConfig::new(&server.name, address.to_string(), &server.data_dir, secret.expose());
    RaftConfig {
        peers: server.peers.iter().map(|peer| (peer.name.clone(), peer.address.clone())).collect(),
        security: server.security(),
        join: server.join.clone(),
        advertise: server.advertise.clone(),
        heartbeat: raft.heartbeat.unwrap_or(defaults.heartbeat),
        election_timeout: raft.election_timeout.unwrap_or(defaults.election_timeout),
        snapshot_after_entries: raft.snapshot_after_entries.unwrap_or(defaults.snapshot_after_entries),
        ..defaults
    }
}
