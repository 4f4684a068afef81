//! Accepts connections, on the port and on the Unix socket, and serves the gate on them.

mod authority;
mod connection;
mod socket;

use std::time::Duration;
use std::{future, io};

use futures::{Stream, StreamExt, stream};
use http::{Method, Request, Response};
use quoron_tls::Identity;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use crate::gate::Gate;
use crate::status;
use connection::{Admission, Connection};
pub use socket::Socket;

const KEEPALIVE: Duration = Duration::from_secs(20);
/// Large enough that a bulk apply or a snapshot is not paced by acknowledgements.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
const MAX_STREAMS_PER_CONNECTION: u32 = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A lack of file descriptors fails every `accept` at once, which must not take a whole core.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
const TLS_HANDSHAKE_RECORD: u8 = 22;

/// Where a server is called.
pub struct Listeners {
    pub port: TcpListener,
    /// With it, the port takes only TLS.
    pub identity: Option<Identity>,
    pub socket: Option<Socket>,
    /// Connections from within this process.
    pub pipes: UnboundedReceiver<DuplexStream>,
}

pub async fn serve(listeners: Listeners, gate: Gate, stopping: CancellationToken) {
    let service = service_fn(move |request: Request<Body>| {
        let gate = gate.clone();
        async move {
            match request.extensions().get() {
                Some(Admission::Admitted) => gate.oneshot(request).await,
                _ => Ok(ask_for_tls(request.method())),
            }
        }
    });
    let serving = tonic::transport::Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .serve_with_incoming_shutdown(service, listeners.connections().map(io::Result::Ok), stopping.cancelled_owned());
    if let Err(error) = serving.await {
        tracing::error!(%error, "the listener has failed");
    }
}

fn ask_for_tls(method: &Method) -> Response<Body> {
    let refusal = Status::failed_precondition(
        "this server takes only TLS: call it at https://HOST:PORT, and give its CA's certificate in --tls-ca",
    );
    if method == Method::POST { refusal.into_http() } else { status::plain_http(&refusal) }
}

impl Listeners {
    fn connections(self) -> impl Stream<Item = Connection> {
        let Self { port, identity, socket, pipes } = self;
        let remote = accepted(stream::poll_fn(move |context| port.poll_accept(context).map(Some)))
            .map(move |(stream, from)| {
                // A task of its own, so that a slow handshake holds up no other.
                let opening = tokio::time::timeout(HANDSHAKE_TIMEOUT, open(stream, identity.clone()));
                tokio::spawn(async move {
                    let opened = opening.await.map_err(io::Error::from).flatten();
                    opened.inspect_err(|error| tracing::debug!(%from, %error, "a handshake failed")).ok()
                })
            })
            .buffer_unordered(usize::MAX)
            .filter_map(|opened| future::ready(opened.ok().flatten()));
        let local = accepted(stream::iter(socket).flatten())
            .map(|stream| Connection::new(authority::mended(stream), Admission::Admitted));
        let inner = UnboundedReceiverStream::new(pipes).map(|pipe| Connection::new(pipe, Admission::Admitted));
        stream::select(remote, stream::select(local, inner))
    }
}

fn accepted<T>(attempts: impl Stream<Item = io::Result<T>>) -> impl Stream<Item = T> {
    attempts.filter_map(|attempt| async {
        if let Err(error) = &attempt {
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
        }
        attempt.ok()
    })
}

async fn open(stream: TcpStream, identity: Option<Identity>) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let Some(identity) = identity else { return Ok(Connection::new(stream, Admission::Admitted)) };
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match first {
        [TLS_HANDSHAKE_RECORD] => Connection::new(identity.accept(stream).await?, Admission::Admitted),
        _ => Connection::new(stream, Admission::LacksTls),
    })
}
