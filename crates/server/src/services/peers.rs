//! The services that agents and other servers call.

use futures::stream::{BoxStream, StreamExt};
use quoron_engine::Envelope;
use quoron_proto::agent::link_service_server::LinkService;
use quoron_proto::agent::{AttachRequest, AttachResponse};
use quoron_proto::internal::AnnounceRequest;
use quoron_proto::internal::peer_service_server::PeerService;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Reply};
use crate::gate::HOP;
use crate::link;

#[tonic::async_trait]
impl LinkService for Api {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(&self, request: Request<Streaming<AttachRequest>>) -> Reply<Self::AttachStream> {
        let relayed = request.metadata().contains_key(HOP);
        let responses = link::attach(&self.0, relayed, link::until_error(request.into_inner())).await?;
        Ok(Response::new(responses.map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl PeerService for Api {
    async fn announce(&self, request: Request<AnnounceRequest>) -> Reply<()> {
        self.0.write(Envelope::default(), move |draft| draft.announce(request.get_ref())).await
    }
}
