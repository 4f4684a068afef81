//! Calls from peers.

use std::io::{self, Write};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use quoron_proto::internal::raft_service_server::RaftService;
use quoron_proto::internal::{
    AppendRequest, AppendResponse, EnlistRequest, EnlistResponse, GreetRequest, GreetResponse, InstallSnapshotRequest,
    InstallSnapshotResponse, RaftTarget, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use quoron_store::types::{Proto, Snapshot, Vote};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use crate::node::Node;
use crate::vigil::HangUpGuard;
use crate::{Leadership, enlisting, wire};

/// Answers the other servers. Whoever mounts it must check the secret first.
#[derive(Clone)]
pub struct PeerService(pub(crate) Arc<Node>);

fn unavailable(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

impl PeerService {
    /// An address may come to mean another cluster's server, or one that was wiped and has forgotten its votes.
    fn admit(&self, target: Option<&RaftTarget>) -> Result<(), Status> {
        let name = &self.0.config.name;
        let refusal = match (target, self.0.network.cluster_id.get()) {
            (None, _) => "the call names no target".to_owned(),
            (_, None) => format!("{name} belongs to no cluster: it is still starting, or its data folder was wiped"),
            (Some(target), Some(cluster)) if target.cluster_id != *cluster => {
                format!("{name} belongs to the cluster {cluster}, not to {}", target.cluster_id)
            }
            (Some(target), _) if target.server_id != *self.0.raft.node_id() => {
                format!("the call is meant for another server than {name}")
            }
            _ => return Ok(()),
        };
        Err(Status::failed_precondition(refusal))
    }

    async fn append_one(self, request: Result<AppendRequest, Status>) -> Result<AppendResponse, Status> {
        let request = request?;
        self.admit(request.target.as_ref())?;
        let result = self.0.raft.append_entries(wire::decode_append(request)?).await;
        result.map(wire::encode_appended).map_err(unavailable)
    }

    async fn receive_snapshot(&self, mut pieces: Streaming<InstallSnapshotRequest>) -> Result<Vote, Status> {
        let mut next = pieces.message().await?;
        let first = next.as_ref().ok_or_else(|| Status::data_loss("the snapshot is empty"))?;
        self.admit(first.target.as_ref())?;
        let vote = Vote::required(first.vote)?;
        let mut file = self.0.store.create_snapshot_file()?;
        while let Some(piece) = next {
            file = spawn_blocking(move || file.write_all(&piece.data).map(|()| file)).await.map_err(unavailable)??;
            next = pieces.message().await?;
        }
        let checked = spawn_blocking(move || io::Result::Ok(Snapshot { meta: file.verify()?, snapshot: file }));
        let snapshot = checked.await.map_err(unavailable)?.map_err(|error| Status::data_loss(error.to_string()))?;
        tracing::info!(index = snapshot.meta.last_log_id.map(|id| id.index), "installing a snapshot from the leader");
        Ok(self.0.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?.vote)
    }
}

#[tonic::async_trait]
impl RaftService for PeerService {
    type AppendStream = BoxStream<'static, Result<AppendResponse, Status>>;

    async fn greet(&self, _: Request<GreetRequest>) -> Result<Response<GreetResponse>, Status> {
        let Node { config, store, .. } = &*self.0;
        Ok(Response::new(GreetResponse {
            name: config.name.clone(),
            server_id: store.server_id(),
            peers: config.sorted_peers(),
            founding: store.founding(),
            has_leader: !matches!(self.0.leadership.now(), Leadership::Unknown),
            address: config.own().address,
        }))
    }

    async fn enlist(&self, request: Request<EnlistRequest>) -> Result<Response<EnlistResponse>, Status> {
        let response = self.0.stopping.run_until_cancelled(enlisting::respond(&self.0, request.into_inner())).await;
        response.map(Response::new).ok_or_else(|| unavailable("the server is stopping"))
    }

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Result<Response<Self::AppendStream>, Status> {
        let (call, stopping) = (HangUpGuard(self.0.clone()), self.0.stopping.clone().cancelled_owned());
        let responses = request.into_inner().then(move |request| PeerService(call.0.clone()).append_one(request));
        Ok(Response::new(responses.take_until(stopping).boxed()))
    }

    async fn vote(&self, request: Request<VoteRequest>) -> Result<Response<VoteResponse>, Status> {
        let request = request.into_inner();
        self.admit(request.target.as_ref())?;
        let (pre_vote, request) = (request.pre_vote, wire::decode_vote(request)?);
        let response = if pre_vote { self.0.raft.pre_vote(request).await } else { self.0.raft.vote(request).await };
        Ok(Response::new(wire::encode_voted(&response.map_err(unavailable)?)))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<InstallSnapshotRequest>>,
    ) -> Result<Response<InstallSnapshotResponse>, Status> {
        let received = self.0.stopping.run_until_cancelled(self.receive_snapshot(request.into_inner())).await;
        let vote = received.ok_or_else(|| unavailable("the server is stopping"))??;
        Ok(Response::new(InstallSnapshotResponse { vote: Some(vote.to_proto()) }))
    }

    async fn transfer_leader(
        &self,
        request: Request<TransferLeaderRequest>,
    ) -> Result<Response<TransferLeaderResponse>, Status> {
        let request = request.into_inner();
        self.admit(request.target.as_ref())?;
        let outcome = self.0.raft.handle_transfer_leader(wire::decode_transfer(request)?).await.map_err(unavailable)?;
        outcome.map_err(|refusal| Status::aborted(refusal.to_string()))?;
        Ok(Response::new(TransferLeaderResponse {}))
    }
}
