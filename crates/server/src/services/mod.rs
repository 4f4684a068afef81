//! The gRPC services. They run on the leader, and only turn calls into reads and engine requests.

mod access;
mod agents;
mod backup;
mod cluster;
mod envelope;
mod events;
mod insights;
mod members;
mod output;
mod overview;
mod peers;
mod runs;
mod sessions;
mod tasks;

use std::sync::Arc;

use quoron_engine::State;
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::agent::link_service_server::LinkServiceServer;
use quoron_proto::internal::peer_service_server::PeerServiceServer;
use quoron_proto::reflect::API_DESCRIPTORS;
use quoron_proto::v1::access_service_server::AccessServiceServer;
use quoron_proto::v1::agent_service_server::AgentServiceServer;
use quoron_proto::v1::backup_service_server::BackupServiceServer;
use quoron_proto::v1::cluster_service_server::ClusterServiceServer;
use quoron_proto::v1::event_service_server::EventServiceServer;
use quoron_proto::v1::insight_service_server::InsightServiceServer;
use quoron_proto::v1::member_service_server::MemberServiceServer;
use quoron_proto::v1::overview_service_server::OverviewServiceServer;
use quoron_proto::v1::run_service_server::RunServiceServer;
use quoron_proto::v1::session_service_server::SessionServiceServer;
use quoron_proto::v1::task_service_server::TaskServiceServer;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use self::envelope::{open, principal};
use crate::core::Core;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Api(Arc<Core>);

impl Api {
    /// The state as this caller may see it.
    async fn read<R>(&self, request: Request<R>) -> Result<(State, R), Status> {
        let (_, extensions, request) = request.into_parts();
        Ok((self.0.read().await?.scoped(&principal(&extensions).token.prefix), request))
    }
}

/// `local` has the routes that others serve on this port, such as the embedded agent.
pub fn routes(core: &Arc<Core>, local: Routes) -> Routes {
    let api = Api(core.clone());
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(API_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    local
        .add_service(TaskServiceServer::new(api.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(RunServiceServer::new(api.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(AccessServiceServer::new(api.clone()))
        .add_service(BackupServiceServer::new(backup::Backups::new(core.clone())))
        .add_service(MemberServiceServer::new(api.clone()))
        .add_service(EventServiceServer::new(api.clone()))
        .add_service(InsightServiceServer::new(api.clone()))
        .add_service(OverviewServiceServer::new(api.clone()))
        .add_service(SessionServiceServer::new(api.clone()))
        .add_service(AgentServiceServer::new(api.clone()))
        .add_service(ClusterServiceServer::new(api.clone()))
        .add_service(LinkServiceServer::new(api.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(PeerServiceServer::new(api))
        .add_service(core.consensus.service())
        .add_service(reflection().build_v1().expect("the descriptors were checked by the build"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were checked by the build"))
        .prepare()
}
