//! `MemberService`.
//!
//! A request is recorded first, with the id of the server that it means, and is then carried out. So a repeat
//! completes what a failover has cut short, and never touches a later server of the same name.

use quoron_consensus::{Deposed, Leadership, MemberError};
use quoron_engine::Envelope;
use quoron_proto::internal::MemberChoice;
use quoron_proto::v1::cluster_service_server::ClusterService;
use quoron_proto::v1::member_service_client::MemberServiceClient;
use quoron_proto::v1::member_service_server::MemberService;
use quoron_proto::v1::{Cluster, GetClusterRequest, RemoveServerRequest, TransferLeadershipRequest};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Extensions, Request, Status};

use super::{Api, Reply, open};
use crate::gate::{FORWARD_ID, HOP, known_leader};
use crate::status;

#[tonic::async_trait]
impl MemberService for Api {
    async fn remove_server(&self, mut request: Request<RemoveServerRequest>) -> Reply<Cluster> {
        let (repeat, consensus) = (repeat_of(&mut request), &self.0.consensus);
        let (envelope, request) = open(request);
        let choice = self.record(envelope, consensus.choose_to_remove(&request.name).await).await?;
        let outcome = if request.validate_only { Ok(()) } else { consensus.remove(choice).await };
        match self.successor(outcome, repeat).await? {
            Some((mut leader, repeat)) => leader.remove_server(repeat).await,
            None => self.get_cluster(Request::new(GetClusterRequest {})).await,
        }
    }

    async fn transfer_leadership(&self, mut request: Request<TransferLeadershipRequest>) -> Reply<Cluster> {
        let (repeat, consensus) = (repeat_of(&mut request), &self.0.consensus);
        let (envelope, request) = open(request);
        let choice = self.record(envelope, consensus.choose_successor(&request.name).await).await?;
        match self.successor(consensus.transfer(choice).await, repeat).await? {
            Some((mut leader, repeat)) => leader.transfer_leadership(repeat).await,
            None => self.get_cluster(Request::new(GetClusterRequest {})).await,
        }
    }
}

impl Api {
    /// For a repeated request, this returns the first choice.
    async fn record(
        &self,
        envelope: Envelope,
        choice: Result<MemberChoice, MemberError>,
    ) -> Result<MemberChoice, Status> {
        if choice == Err(Deposed.into()) {
            return Err(status::leader_changed());
        }
        Ok(self.0.write(envelope, move |_| choice.map_err(status::member_refusal)).await?.into_inner())
    }

    /// Who is to finish the request, if this server has given up the lead over it.
    async fn successor<R>(
        &self,
        outcome: Result<(), MemberError>,
        repeat: Option<Request<R>>,
    ) -> Result<Option<(MemberServiceClient<Channel>, Request<R>)>, Status> {
        match (outcome, repeat) {
            (Ok(()), _) => Ok(None),
            (Err(MemberError::Deposed(_)), None) => Err(status::leader_changed()),
            (Err(MemberError::Deposed(_)), Some(repeat)) => match known_leader(&mut self.0.leadership.clone()).await? {
                Leadership::Follower { channel, .. } => Ok(Some((MemberServiceClient::new(channel), repeat))),
                _ => Err(status::leader_changed()),
            },
            (Err(error), _) => Err(status::refused(status::member_refusal(error))),
        }
    }
}

/// A copy for the next leader, which that knows for a repeat. None if another server forwards the call, and so
/// repeats it itself.
fn repeat_of<R: Clone>(request: &mut Request<R>) -> Option<Request<R>> {
    if request.metadata().contains_key(HOP) {
        return None;
    }
    request.metadata_mut().insert(FORWARD_ID, uuid::Uuid::new_v4().simple().to_string().parse().ok()?);
    let mut metadata = request.metadata().clone();
    metadata.insert(HOP, MetadataValue::from_static("1"));
    Some(Request::from_parts(metadata, Extensions::default(), request.get_ref().clone()))
}
