//! `RunService`.

use futures::stream::BoxStream;
use quoron_proto::v1::run_service_server::RunService;
use quoron_proto::v1::{
    BackfillTaskRequest, CancelRunRequest, GetRunRequest, ListDaySummariesRequest, ListDaySummariesResponse,
    ListRunsRequest, ListRunsResponse, ReadOutputRequest, ReadOutputResponse, RetryRunRequest, Run, RunTasksRequest,
    RunTasksResponse, TruncateJournalsRequest, TruncateJournalsResponse, WaitRunRequest,
};
use tonic::{Request, Response, Status};

use super::{Api, Reply, open, output, principal};
use crate::status::refused;

#[tonic::async_trait]
impl RunService for Api {
    type ReadOutputStream = BoxStream<'static, Result<ReadOutputResponse, Status>>;

    async fn run_tasks(&self, request: Request<RunTasksRequest>) -> Reply<RunTasksResponse> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.run_tasks(&request)).await
    }

    async fn backfill_task(&self, request: Request<BackfillTaskRequest>) -> Reply<RunTasksResponse> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.backfill_task(&request)).await
    }

    async fn retry_run(&self, request: Request<RetryRunRequest>) -> Reply<Run> {
        let state = self.0.read().await?.scoped(&principal(request.extensions()).token.prefix);
        let (envelope, request) = open(request);
        let (task, number) = (request.task.clone(), request.number);
        // A failure to read is left to the engine, which may know the request as a repeat.
        let ended = self.0.with_journal(move |journal| Ok(state.ended_run(journal, &task, number))).await?;
        self.0.write(envelope, move |draft| draft.retry_run(&request, ended?)).await
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<Run> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.cancel_run(&request)).await
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<Run> {
        let (state, request) = self.read(request).await?;
        let run = state.find_run(&request.task, request.number).map_err(refused)?;
        self.0.with_journal(move |journal| state.get_run(journal, &run)).await.map(Response::new)
    }

    async fn wait_run(&self, request: Request<WaitRunRequest>) -> Reply<Run> {
        let (state, request) = self.read(request).await?;
        let run = state.find_run(&request.task, request.number).map_err(refused)?;
        let state = self.0.wait_for(|state| !state.is_live(&run)).await?;
        self.0.with_journal(move |journal| state.get_run(journal, &run)).await.map(Response::new)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (state, request) = self.read(request).await?;
        self.0.with_journal(move |journal| state.list_runs(journal, &request)).await.map(Response::new)
    }

    async fn read_output(&self, request: Request<ReadOutputRequest>) -> Reply<Self::ReadOutputStream> {
        let (state, request) = self.read(request).await?;
        let run = state.find_run(&request.task, request.number).map_err(refused)?;
        Ok(Response::new(output::stream(self.0.clone(), run, request.follow)))
    }

    async fn list_day_summaries(&self, request: Request<ListDaySummariesRequest>) -> Reply<ListDaySummariesResponse> {
        let (state, request) = self.read(request).await?;
        self.0.with_journal(move |journal| state.list_day_summaries(journal, &request.task)).await.map(Response::new)
    }

    async fn truncate_journals(&self, request: Request<TruncateJournalsRequest>) -> Reply<TruncateJournalsResponse> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.truncate_journals(&request)).await
    }
}
