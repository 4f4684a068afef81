//! `HandlerService`: the two directions of an application's stream.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use quoron_proto::names::is_word_char;
use quoron_proto::v1::handler_service_server::{HandlerService, HandlerServiceServer};
use quoron_proto::v1::serve_request::Message;
use quoron_proto::v1::{ServeRequest, ServeResponse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::ledger::{News, Next};
use super::{Application, Handlers};
use crate::clock::Moment;

const MAX_STREAMS: usize = 256;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// As in a task.
const MAX_NAME_CHARS: usize = 128;
const REGISTRATION_WAIT: Duration = Duration::from_secs(10);

/// The service for a server's port. A server without an agent has no `handlers`, and refuses every stream.
pub fn handler_service(handlers: Option<Handlers>) -> Routes {
    let service = Service { handlers, places: Arc::new(Semaphore::new(MAX_STREAMS)) };
    Routes::new(HandlerServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct Service {
    handlers: Option<Handlers>,
    places: Arc<Semaphore>,
}

#[tonic::async_trait]
impl HandlerService for Service {
    type ServeStream = BoxStream<'static, Result<ServeResponse, Status>>;

    async fn serve(&self, request: Request<Streaming<ServeRequest>>) -> Result<Response<Self::ServeStream>, Status> {
        let handlers = self.handlers.clone().ok_or_else(|| {
            Status::failed_precondition(
                "this server has no agent, and so takes no handlers; start it without --no-agent",
            )
        })?;
        let full = |_| Status::resource_exhausted(format!("a server takes at most {MAX_STREAMS} handler streams"));
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        let mut requests = request.into_inner();
        let application = handlers.register(registration(&mut requests).await?)?;
        let reading = tokio::spawn({
            let (handlers, application) = (handlers.clone(), application.clone());
            async move { handlers.dismiss(&application, read(&application, requests).await.unwrap_or_else(|it| it)) }
        });
        let writer = Writer { handlers, application, _reading: AbortOnDropHandle::new(reading), _place: place };
        let responses = unfold(Some(writer), async |writer| {
            let response = writer.as_ref()?.next().await?;
            let writer = writer.filter(|_| response.is_ok());
            Some((response, writer))
        });
        Ok(Response::new(responses.fuse().boxed()))
    }
}

async fn registration(requests: &mut Streaming<ServeRequest>) -> Result<BTreeSet<String>, Status> {
    let first = tokio::time::timeout(REGISTRATION_WAIT, requests.message()).await.unwrap_or(Ok(None))?;
    let Some(Message::Registration(registration)) = first.and_then(|request| request.message) else {
        let problem = format!("a stream must begin with a `registration`, within {REGISTRATION_WAIT:?}");
        return Err(Status::invalid_argument(problem));
    };
    let is_name = |name: &str| (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && name.chars().all(is_word_char);
    if let Some(name) = registration.handlers.iter().find(|name| !is_name(name)) {
        let shown: String = name.chars().take(MAX_NAME_CHARS).collect();
        return Err(Status::invalid_argument(format!(
            "{shown:?} cannot name a handler; use 1 to {MAX_NAME_CHARS} letters, digits, `_`, `-` and `/`"
        )));
    }
    if registration.handlers.is_empty() {
        return Err(Status::invalid_argument("the registration names no handler"));
    }
    Ok(registration.handlers.into_iter().collect())
}

/// Returns how the stream is to end. What is said of a call that is over is ignored.
async fn read(application: &Application, mut requests: Streaming<ServeRequest>) -> Result<Status, Status> {
    while let Some(request) = requests.message().await? {
        let delivery = match request.message {
            Some(Message::Output(output)) => {
                application.ledger.lock().inbox(output.id).map(|inbox| (inbox, News::Output(output.data)))
            }
            Some(Message::Result(result)) => application.ledger.lock().finish(result, Moment::now()),
            Some(Message::Registration(_)) => return Err(Status::invalid_argument("a stream registers only once")),
            None => None,
        };
        if let Some((inbox, news)) = delivery {
            let _ = inbox.send(news).await;
        }
    }
    Ok(Status::ok(""))
}

struct Writer {
    handlers: Handlers,
    application: Arc<Application>,
    _reading: AbortOnDropHandle<()>,
    _place: OwnedSemaphorePermit,
}

impl Writer {
    async fn next(&self) -> Option<Result<ServeResponse, Status>> {
        loop {
            let next = self.application.ledger.lock().next(Moment::now());
            match next {
                Next::Send(message) => return Some(Ok(ServeResponse { message: Some(message) })),
                Next::End(status) => return (status.code() != tonic::Code::Ok).then_some(Err(status)),
                Next::Wait(until) => tokio::select! {
                    biased;
                    () = self.application.wake.notified() => {}
                    () = until.reached() => {}
                },
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.handlers.dismiss(&self.application, Status::cancelled("the stream has ended"));
    }
}
