//! `grpc.health.v1`, which gives the same verdict as `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use quoron_proto::v1::{agent_service_server, cluster_service_server, run_service_server, task_service_server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::Monitor;

/// The empty name stands for the whole server.
const NAMES: [&str; 5] = [
    "",
    agent_service_server::SERVICE_NAME,
    task_service_server::SERVICE_NAME,
    run_service_server::SERVICE_NAME,
    cluster_service_server::SERVICE_NAME,
];
/// A stall or a lost quorum is the absence of an event, so a watcher has to look.
const WATCH_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Service(pub Arc<Monitor>);

impl Service {
    async fn status(&self, name: &str) -> ServingStatus {
        if !NAMES.contains(&name) {
            return ServingStatus::ServiceUnknown;
        }
        self.0.readiness.check().await.map_or(ServingStatus::NotServing, |()| ServingStatus::Serving)
    }

    /// `None` once the server has stopped and the watcher has been told.
    async fn next_status(&self, name: &str, told: Option<ServingStatus>) -> Option<ServingStatus> {
        let stopped = &self.0.core.stopping;
        loop {
            let status = self.status(name).await;
            if Some(status) != told {
                return Some(status);
            }
            if stopped.is_cancelled() {
                return None;
            }
            stopped.run_until_cancelled(tokio::time::sleep(WATCH_PERIOD)).await;
        }
    }
}

#[tonic::async_trait]
impl Health for Service {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("no such service; an empty name means the server")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let start = (self.clone(), request.into_inner().service, None);
        let changes = futures::stream::unfold(start, |(service, name, told)| async move {
            let status = service.next_status(&name, told).await?;
            Some((Ok(HealthCheckResponse { status: status.into() }), (service, name, Some(status))))
        });
        Ok(Response::new(changes.boxed()))
    }
}
