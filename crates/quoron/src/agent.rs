//! An agent of its own, which dials the servers.

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use quoron_agent::{Agent, Connector, Link};
use quoron_client::{Client, Encryption, Error, Timeouts};
use tokio::sync::mpsc::{Sender, channel};
use tokio_util::sync::CancellationToken;

use crate::config::{AgentConfig, Secret};

struct Dialler {
    client: Client,
    /// Unset until the first link.
    last_server: Mutex<Option<usize>>,
    refusals: Sender<Error>,
}

impl Connector for Dialler {
    fn connect(&self) -> BoxFuture<'_, Result<Link, String>> {
        Box::pin(async {
            let last_server = *self.last_server.lock();
            let link = self.client.attach(last_server).await.map_err(|error| {
                let problem = error.to_string();
                // Once the token has worked there may be runs to finish, so the agent stays and tries again.
                if last_server.is_none() && matches!(error, Error::Refused(_)) {
                    drop(self.refusals.try_send(error));
                }
                problem
            })?;
            *self.last_server.lock() = Some(link.server);
            Ok(Link { sender: link.sender, receiver: link.receiver })
        })
    }
}

/// Executes steps for the servers at `addresses` until `stop` resolves, or they refuse the token from the start.
pub async fn run_agent(
    config: &AgentConfig,
    addresses: &[String],
    token: &Secret,
    encryption: &Encryption,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let client = Client::with_encryption(addresses, Some(token.expose().to_owned()), encryption, Timeouts::default())?;
    let agent = Agent::open(config.agent.config(&config.name, config.data_dir.clone(), token)).await?;
    tracing::info!(name = config.name, servers = addresses.join(","), data_dir = %config.data_dir.display(), "dialling");
    let (stopping, (refusals, mut refused)) = (CancellationToken::new(), channel(1));
    let mut working =
        tokio::spawn(agent.run(Dialler { client, last_server: Mutex::new(None), refusals }, stopping.clone()));
    let outcome = tokio::select! {
        () = stop => Ok(()),
        Some(error) = refused.recv() => Err(error).context("the servers refuse the agent's token"),
        worked = &mut working => return Ok(worked??),
    };
    tracing::info!("stopping");
    stopping.cancel();
    working.await??;
    outcome
}
