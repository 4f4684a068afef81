//! `OverviewService`.

use quoron_proto::v1::overview_service_server::OverviewService;
use quoron_proto::v1::{Day, GetDayRequest, GetGraphRequest, GetOverviewRequest, Graph, Overview};
use tonic::{Request, Response};

use super::{Api, Reply};
use crate::core::off_thread;

#[tonic::async_trait]
impl OverviewService for Api {
    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Reply<Overview> {
        let (state, _) = self.read(request).await?;
        off_thread(move || Ok(state.overview())).await.map(Response::new)
    }

    async fn get_graph(&self, request: Request<GetGraphRequest>) -> Reply<Graph> {
        let (state, request) = self.read(request).await?;
        off_thread(move || state.graph(&request)).await.map(Response::new)
    }

    async fn get_day(&self, request: Request<GetDayRequest>) -> Reply<Day> {
        let (state, request) = self.read(request).await?;
        self.0.with_journal(move |journal| state.day(journal, &request)).await.map(Response::new)
    }
}
