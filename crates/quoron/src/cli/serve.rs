//! `serve`.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::apply::read_task_files;
use crate::Node;
use crate::config::{Config, Environment, ServeArgs};

pub fn serve(args: &ServeArgs) -> Result<()> {
    let config = Config::load(args, &Environment::current())?;
    let tasks = config.server.tasks.as_ref().map(|path| read_task_files(std::slice::from_ref(path))).transpose()?;
    config.log.install()?;
    until_signal(async |stop| Node::start(&config).await?.run(tasks.map(|file| file.request), stop).await)
}

/// Runs a service that ends when it is told to by SIGTERM or SIGINT.
fn until_signal(service: impl AsyncFnOnce(futures::future::BoxFuture<'static, ()>) -> Result<()>) -> Result<()> {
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
