//! `MemberService`.
//!
//! A request is recorded first, with the id of the server that it means, and is then carried out. So a repeat
//! completes what a failover has cut short, and never touches a later server of the same name.

use quoron_consensus::{Deposed, MemberError};
use quoron_engine::Envelope;
use quoron_proto::internal::MemberChoice;
use quoron_proto::v1::cluster_service_server::ClusterService;
use quoron_proto::v1::member_service_server::MemberService;
use quoron_proto::v1::{Cluster, GetClusterRequest, RemoveServerRequest, TransferLeadershipRequest};
use tonic::{Request, Status};

use super::{Api, Reply, open};
use crate::status;

#[tonic::async_trait]
impl MemberService for Api {
    async fn remove_server(&self, request: Request<RemoveServerRequest>) -> Reply<Cluster> {
        let ((envelope, request), consensus) = (open(request), &self.0.consensus);
        let choice = self.record(envelope, consensus.choose_to_remove(&request.name).await).await?;
        self.conclude(if request.validate_only { Ok(()) } else { consensus.remove(choice).await }).await
    }

    async fn transfer_leadership(&self, request: Request<TransferLeadershipRequest>) -> Reply<Cluster> {
        let ((envelope, request), consensus) = (open(request), &self.0.consensus);
        let choice = self.record(envelope, consensus.choose_successor(&request.name).await).await?;
        self.conclude(consensus.transfer(choice).await).await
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
            return Err(self.0.lead_lost());
        }
        Ok(self.0.write(envelope, move |_| choice.map_err(status::member_refusal)).await?.into_inner())
    }

    /// If this server has given up the lead, the gate takes the request to the next leader.
    async fn conclude(&self, outcome: Result<(), MemberError>) -> Reply<Cluster> {
        match outcome {
            Ok(()) => self.get_cluster(Request::new(GetClusterRequest {})).await,
            Err(MemberError::Deposed(_)) => Err(self.0.lead_lost()),
            Err(error) => Err(status::refused(status::member_refusal(error))),
        }
    }
}
