//! `InsightService`.

use chrono::Utc;
use quoron_proto::v1::insight_service_server::InsightService;
use quoron_proto::v1::{
    CheckTasksRequest, CheckTasksResponse, Durations, ExplainTaskRequest, ExplainTaskResponse, GetDurationsRequest,
};
use tonic::{Request, Response};

use super::{Api, Reply};

#[tonic::async_trait]
impl InsightService for Api {
    async fn explain_task(&self, request: Request<ExplainTaskRequest>) -> Reply<ExplainTaskResponse> {
        let ((state, request), now) = (self.read(request).await?, Utc::now().timestamp_micros());
        self.0.with_journal(move |journal| state.explain(journal, &request, now)).await.map(Response::new)
    }

    async fn check_tasks(&self, request: Request<CheckTasksRequest>) -> Reply<CheckTasksResponse> {
        let ((state, request), now) = (self.read(request).await?, Utc::now().timestamp_micros());
        self.0.with_journal(move |journal| state.check_tasks(journal, &request, now)).await.map(Response::new)
    }

    async fn get_durations(&self, request: Request<GetDurationsRequest>) -> Reply<Durations> {
        let (state, request) = self.read(request).await?;
        self.0.with_journal(move |journal| state.durations(journal, &request.task)).await.map(Response::new)
    }
}
