//! `ClusterService`.

use quoron_proto::v1::cluster_service_server::ClusterService;
use quoron_proto::v1::{
    Cluster, GetClusterRequest, GetSettingsRequest, PauseRequest, ResumeRequest, Settings, UpdateSettingsRequest,
};
use tonic::{Request, Response};

use super::{Api, Reply, open};

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_cluster(&self, _: Request<GetClusterRequest>) -> Reply<Cluster> {
        let (state, raft) = (self.0.read().await?, self.0.consensus.status());
        Ok(Response::new(Cluster {
            id: raft.cluster_id,
            leader: self.0.announcement.server.clone(),
            term: raft.term,
            servers: raft.servers,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            applied_index: raft.applied_index,
            ..state.cluster()
        }))
    }

    async fn get_settings(&self, _: Request<GetSettingsRequest>) -> Reply<Settings> {
        Ok(Response::new(self.0.read().await?.settings()))
    }

    async fn update_settings(&self, request: Request<UpdateSettingsRequest>) -> Reply<Settings> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.update_settings(&request)).await
    }

    async fn pause(&self, request: Request<PauseRequest>) -> Reply<()> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.set_paused(&request.task, true)).await
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<()> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.set_paused(&request.task, false)).await
    }
}
