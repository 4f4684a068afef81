//! `serve` and `agent`.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::apply::read_task_files;
use super::session::Session;
use crate::config::{AgentArgs, AgentConfig, Config, Environment, ServeArgs};
use crate::{Node, run_agent};

pub fn serve(args: &ServeArgs) -> Result<()> {
    let config = Config::load(args, &Environment::current())?;
    let tasks = config.server.tasks.as_ref().map(|path| read_task_files(std::slice::from_ref(path))).transpose()?;
    config.log.install()?;
    until_signal(async |stop| {
        let node = Node::start(&config).await?;
        // A log file or a journal must not get a credential.
        if std::io::stderr().is_terminal() {
            super::console::offer(node.client()?, &config, node.address());
        }
        node.run(tasks.map(|file| file.request), stop).await
    })
}

pub fn agent(args: &AgentArgs, session: &Session) -> Result<()> {
    let config = AgentConfig::load(args, &Environment::current())?;
    let encryption = session.encryption()?;
    let token = session.agent_token()?.context(
        "the agent has no token: set QUORON_TOKEN to what `quoron token show` prints on a server's host, \
         or give --secret-file",
    )?;
    config.log.install()?;
    until_signal(async |stop| run_agent(&config, &session.addresses(), &token, &encryption, stop).await)
}

/// Runs a service that ends when it is told to by SIGTERM or SIGINT.
fn until_signal(service: impl AsyncFnOnce(futures::future::BoxFuture<'static, ()>) -> Result<()>) -> Result<()> {
    quoron_agent::raise_file_limit();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        service(Box::pin(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        }))
        .await
    });
    runtime.shutdown_background();
    outcome
}
