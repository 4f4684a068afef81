//! `/metrics`, `/healthz`, `/readyz` and gRPC health. Nothing here runs unless someone asks.

mod activity;
mod disk;
mod health;
mod readiness;
mod scrape;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;

use crate::core::Core;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Monitor {
    core: Arc<Core>,
    pub activity: activity::Activity,
    pub readiness: readiness::Readiness,
    disk: disk::Disk,
}

impl Monitor {
    pub fn new(core: Arc<Core>, data_dir: PathBuf) -> Arc<Self> {
        let readiness = readiness::Readiness::new(core.clone());
        Arc::new(Self { core, activity: activity::Activity::new(), readiness, disk: disk::Disk::new(data_dir) })
    }

    pub fn add_routes(self: &Arc<Self>, routes: Routes) -> Routes {
        let router = routes
            .add_service(HealthServer::new(health::Service(self.clone())))
            .into_axum_router()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready).with_state(self.clone()))
            .route("/metrics", get(metrics).with_state(self.clone()));
        router.into()
    }
}

async fn ready(State(monitor): State<Arc<Monitor>>) -> (StatusCode, String) {
    match monitor.readiness.check().await {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", cause.words())),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> Response {
    let ready = monitor.readiness.check().await.is_ok();
    match tokio::task::spawn_blocking(move || scrape::text(&monitor, ready)).await {
        Ok(Ok(text)) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// A set of one label.
type Label = [(&'static str, String); 1];

/// The label for a value of one of the API's enums.
fn label(key: &'static str, value: impl std::fmt::Debug) -> Label {
    [(key, quoron_proto::keyword(value))]
}
