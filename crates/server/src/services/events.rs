//! `EventService`.

use futures::stream::{self, BoxStream, StreamExt};
use quoron_proto::v1::event_service_server::EventService;
use quoron_proto::v1::{WatchEventsRequest, WatchEventsResponse};
use tonic::{Request, Response, Status};

use super::{Api, Reply, principal};
use crate::status::refused;

#[tonic::async_trait]
impl EventService for Api {
    type WatchEventsStream = BoxStream<'static, Result<WatchEventsResponse, Status>>;

    async fn watch_events(&self, request: Request<WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let (core, scope) = (self.0.clone(), principal(request.extensions()).token.prefix.clone());
        let WatchEventsRequest { resume_token, task_prefix } = request.into_inner();
        let position = core.read().await?.event_position(&resume_token).map_err(refused)?;
        // Nothing is queued for a watcher: a slow one reads from disk later, and costs the leader nothing meanwhile.
        let responses = stream::try_unfold((position, true), move |(mut position, is_first)| {
            let (core, scope, prefix) = (core.clone(), scope.clone(), task_prefix.clone());
            async move {
                let state = core.wait_for(|state| is_first || state.last_event() > position).await?.scoped(&scope);
                let read = core.with_journal(move |journal| {
                    let response = state.events_after(journal, &mut position, &prefix)?;
                    Ok(Some((response, (position, false))))
                });
                read.await
            }
        });
        Ok(Response::new(responses.boxed()))
    }
}
