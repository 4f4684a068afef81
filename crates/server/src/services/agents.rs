//! `AgentService`.

use quoron_proto::v1::agent_service_server::AgentService;
use quoron_proto::v1::{Agent, DrainAgentRequest, ListAgentsRequest, ListAgentsResponse};
use tonic::{Request, Response};

use super::{Api, Reply, open};
use crate::status::refused;

#[tonic::async_trait]
impl AgentService for Api {
    async fn list_agents(&self, request: Request<ListAgentsRequest>) -> Reply<ListAgentsResponse> {
        self.0.read().await?.list_agents(request.get_ref()).map(Response::new).map_err(refused)
    }

    async fn drain_agent(&self, request: Request<DrainAgentRequest>) -> Reply<Agent> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.drain_agent(&request)).await
    }
}
