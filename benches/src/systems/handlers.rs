//! An application beside servers, whose one handler does no work.

use std::future;

use quoron_proto::v1::{HandlerCall, Step};
use quoron_tests::{Cluster, Server, block_on, wait_for};
use tokio::task::JoinSet;

const NAME: &str = "nothing";

/// Serves until it is dropped.
pub struct Handlers {
    _streams: JoinSet<quoron_client::Error>,
}

impl Handlers {
    pub fn step() -> Step {
        Step { handler: NAME.to_owned(), ..Step::default() }
    }

    pub fn serve(
        cluster: &Cluster,
        servers: &[Server],
        note: impl Fn(HandlerCall) + Clone + Send + Sync + 'static,
    ) -> Self {
        let clients: Vec<_> = servers.iter().map(Server::client).collect();
        let serve = |client: quoron_client::Client| {
            let note = note.clone();
            let handle = move |call, _| {
                note(call);
                future::ready(anyhow::Ok(None))
            };
            async move { client.serve_handlers(&[NAME], handle).await }
        };
        let streams = block_on(async { clients.into_iter().map(serve).collect() });
        wait_for("the handlers to be known", || {
            cluster.agents().iter().filter(|agent| !agent.handlers.is_empty()).count() == servers.len()
        });
        Self { _streams: streams }
    }
}
