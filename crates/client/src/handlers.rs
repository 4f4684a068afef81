//! The application's side of `HandlerService`.

use std::collections::HashMap;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use quoron_proto::time::duration;
use quoron_proto::v1::handler_service_client::HandlerServiceClient;
use quoron_proto::v1::{HandlerCall, HandlerOutput, HandlerRegistration, HandlerResult, ServeRequest, ServeResponse};
use quoron_proto::v1::{serve_request::Message as Said, serve_response::Message as Heard};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::{Client, Connection, Error};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const QUEUED_MESSAGES: usize = 256;
/// Of output or an error. The server takes larger messages, but not of any size.
const PIECE_BYTES: usize = 64 * 1024;

#[derive(Clone)]
struct Sender(mpsc::Sender<ServeRequest>);

impl Sender {
    /// A failure shows in the responses.
    async fn send(&self, message: Said) {
        let _ = self.0.send(ServeRequest { message: Some(message) }).await;
    }
}

/// Takes a call's output.
pub struct Printer {
    id: u64,
    sender: Sender,
}

impl Printer {
    /// Waits while the server is behind.
    pub async fn print(&self, data: impl AsRef<[u8]>) {
        for piece in data.as_ref().chunks(PIECE_BYTES) {
            self.sender.send(Said::Output(HandlerOutput { id: self.id, data: piece.to_vec().into() })).await;
        }
    }
}

impl Client {
    /// Executes the `handler` steps of these names, and reconnects until the server refuses.
    ///
    /// `handle` gives the number of changes, if it knows. Its future is dropped when the call is cancelled or loses
    /// its lease, so it must not block its thread or leave work behind in other tasks.
    pub async fn serve_handlers<F, E>(&self, names: &[&str], handle: impl Fn(HandlerCall, Printer) -> F) -> Error
    where
        F: Future<Output = Result<Option<u64>, E>> + Send + 'static,
        E: Display + 'static,
    {
        let registration = HandlerRegistration { handlers: names.iter().map(|&name| name.to_owned()).collect() };
        loop {
            match self.open(|connection| register(connection, registration.clone())).await {
                Ok((sender, responses)) => serve(sender, responses, &handle).await,
                Err(Error::Unreachable { .. } | Error::Unavailable { .. }) => {}
                Err(refusal) => return refusal,
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }
}

async fn register(
    connection: Connection,
    registration: HandlerRegistration,
) -> Result<Response<(Sender, Streaming<ServeResponse>)>, Status> {
    let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
    let sender = Sender(sender);
    sender.send(Said::Registration(registration)).await;
    let response = HandlerServiceClient::new(connection).serve(ReceiverStream::new(receiver)).await?;
    Ok(response.map(|responses| (sender, responses)))
}

/// Returns when the stream or its lease has ended, and all its calls have stopped.
async fn serve<F, E>(
    sender: Sender,
    mut responses: Streaming<ServeResponse>,
    handle: &impl Fn(HandlerCall, Printer) -> F,
) where
    F: Future<Output = Result<Option<u64>, E>> + Send + 'static,
    E: Display + 'static,
{
    let (mut calls, mut cancels) = (JoinSet::new(), HashMap::new());
    let mut lease = std::pin::pin!(sleep_until(Instant::now()));
    loop {
        let heard = tokio::select! {
            biased;
            Some(Ok(id)) = calls.join_next() => {
                cancels.remove(&id);
                continue;
            }
            () = &mut lease, if !calls.is_empty() => break,
            response = responses.message() => match response {
                Ok(Some(response)) => response.message,
                _ => break,
            },
        };
        match heard {
            Some(Heard::Lease(granted)) => lease.as_mut().reset(Instant::now() + duration(granted.duration)),
            Some(Heard::Call(_)) if lease.deadline() <= Instant::now() => break,
            Some(Heard::Call(call)) => {
                let (id, (cancel, cancelled)) = (call.id, oneshot::channel());
                cancels.insert(id, cancel);
                let work = handle(call, Printer { id, sender: sender.clone() });
                calls.spawn(execute(id, work, cancelled, sender.clone()));
            }
            Some(Heard::Cancel(cancel)) => drop(cancels.remove(&cancel.id)),
            None => {}
        }
    }
    calls.shutdown().await;
}

/// The call is cancelled by dropping the other end of `cancelled`.
async fn execute<E: Display>(
    id: u64,
    work: impl Future<Output = Result<Option<u64>, E>>,
    cancelled: oneshot::Receiver<()>,
    sender: Sender,
) -> u64 {
    let (changes, mut error) = tokio::select! {
        outcome = AssertUnwindSafe(work).catch_unwind() => match outcome {
            Ok(Ok(changes)) => (changes, String::new()),
            // An empty error would mean success.
            Ok(Err(error)) => (None, format!("the handler failed: {error:#}")),
            Err(_) => (None, "the handler panicked".to_owned()),
        },
        _ = cancelled => (None, "cancelled".to_owned()),
    };
    error.truncate(error.floor_char_boundary(PIECE_BYTES));
    sender.send(Said::Result(HandlerResult { id, error, changes })).await;
    id
}
