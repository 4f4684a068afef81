//! A server whose behaviour a test chooses.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quoron_proto::v1::run_service_server::{RunService, RunServiceServer};
use quoron_proto::v1::*;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};
use tonic_types::{ErrorDetails, StatusExt};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    Follower,
    Leaderless,
    /// Waits this long for an election, in vain.
    Outvoted(Duration),
    Refusing,
    /// Answers pings, but finishes no call.
    Stuck,
}

#[derive(Clone)]
pub struct Mock {
    pub address: String,
    pub role: Arc<Mutex<Role>>,
    /// The `request_id` of each write, or the run number of each read.
    pub seen: Arc<Mutex<Vec<String>>>,
    relay: Arc<JoinHandle<()>>,
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// The kernel accepts connections, and nobody reads them.
pub async fn frozen() -> (TcpListener, String) {
    listen().await
}

/// A port that is reserved and refuses connections.
pub fn closed() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

impl Mock {
    pub async fn start(role: Role) -> Self {
        let ((front, address), (back, back_address)) = (listen().await, listen().await);
        // Calls pass through a relay, whose end cuts the connections as the death of a process would.
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = front.accept().await {
                let mut far = TcpStream::connect(&back_address).await.unwrap();
                connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        });
        let mock = Self { address, role: Arc::new(Mutex::new(role)), seen: Arc::default(), relay: Arc::new(relay) };
        let service = RunServiceServer::new(mock.clone());
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, TcpListenerStream::new(back)));
        mock
    }

    pub fn kill(&self) {
        self.relay.abort();
    }

    pub fn calls(&self) -> usize {
        self.seen.lock().len()
    }

    pub async fn called(&self, times: usize) {
        while self.calls() < times {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn answer<T>(&self, note: String, reply: T) -> Result<Response<T>, Status> {
        self.seen.lock().push(note);
        let role = *self.role.lock();
        let mut response = Response::new(reply);
        match role {
            Role::Leader => {}
            Role::Follower => drop(response.metadata_mut().insert("quoron-forwarded", "1".parse().unwrap())),
            Role::Leaderless => return Err(Status::unavailable("no leader")),
            Role::Outvoted(wait) => {
                tokio::time::sleep(wait).await;
                let details = ErrorDetails::with_error_info("NO_LEADER", "quoron", std::collections::HashMap::new());
                return Err(Status::with_error_details(Code::Unavailable, "no leader", details));
            }
            Role::Stuck => std::future::pending().await,
            Role::Refusing => {
                let mut details = ErrorDetails::with_error_info("INVALID", "quoron", std::collections::HashMap::new());
                for index in 0..2000 {
                    details.add_bad_request_violation(format!("names[{index}]"), "is not a name");
                }
                return Err(Status::with_error_details(Code::InvalidArgument, "bad names", details));
            }
        }
        Ok(response)
    }
}

#[tonic::async_trait]
impl RunService for Mock {
    async fn run_tasks(&self, request: Request<RunTasksRequest>) -> Result<Response<RunTasksResponse>, Status> {
        if request.metadata().get("authorization").is_none_or(|header| header != "Bearer key") {
            return Err(Status::unauthenticated("no token"));
        }
        self.answer(request.into_inner().request_id, RunTasksResponse::default()).await
    }

    async fn wait_run(&self, request: Request<WaitRunRequest>) -> Result<Response<Run>, Status> {
        let number = request.into_inner().number;
        self.answer(number.to_string(), Run { number, ..Run::default() }).await
    }

    type ReadOutputStream = BoxStream<ReadOutputResponse>;

    async fn read_output(
        &self,
        request: Request<ReadOutputRequest>,
    ) -> Result<Response<Self::ReadOutputStream>, Status> {
        self.seen.lock().push(request.into_inner().number.to_string());
        let piece = |(attempt, step, offset, text): (u32, u32, u64, &'static str)| {
            Ok(ReadOutputResponse {
                number: 7,
                step,
                attempt,
                offset,
                data: text.into(),
                execution: attempt + step - 1,
                ..Default::default()
            })
        };
        Ok(Response::new(if *self.role.lock() == Role::Stuck {
            let pieces = [(1, 1, 0, "one "), (1, 2, 0, "tw")];
            Box::pin(tokio_stream::iter(pieces).map(piece).chain(tokio_stream::pending()))
        } else {
            let pieces = [(1, 1, 0, "on"), (1, 1, 2, "e "), (1, 2, 0, "two "), (2, 2, 0, "again")];
            Box::pin(tokio_stream::iter(pieces).map(piece))
        }))
    }

    async fn backfill_task(&self, _: Request<BackfillTaskRequest>) -> Result<Response<RunTasksResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn retry_run(&self, _: Request<RetryRunRequest>) -> Result<Response<Run>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn list_day_summaries(
        &self,
        _: Request<ListDaySummariesRequest>,
    ) -> Result<Response<ListDaySummariesResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn cancel_run(&self, _: Request<CancelRunRequest>) -> Result<Response<Run>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn get_run(&self, _: Request<GetRunRequest>) -> Result<Response<Run>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn list_runs(&self, _: Request<ListRunsRequest>) -> Result<Response<ListRunsResponse>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn truncate_journals(
        &self,
        _: Request<TruncateJournalsRequest>,
    ) -> Result<Response<TruncateJournalsResponse>, Status> {
        Err(Status::unimplemented(""))
    }
}
