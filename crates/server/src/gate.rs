//! The way in for every call: check the token, then serve it here or forward it to the leader.
//!
//! Forwarding works on HTTP, below the services, so no RPC needs code for it.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody};
use quoron_consensus::{Leadership, LeadershipWatch};
use quoron_proto::v1::TokenKind;
use quoron_proto::{FORWARDED_HEADER, MAX_REQUEST_BYTES, NO_LEADER};
use tokio::time::{Instant, timeout};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_types::StatusExt;
use tower::{Service, ServiceExt};

use crate::core::{Core, LEADER_WAIT, RETRY_PAUSE};
use crate::decoding::aside_if_large;
use crate::rights::{self, Right};
use crate::{auth, link, status};

/// Marks a call that a server has passed on.
pub const HOP: &str = "quoron-hop";
/// Stands in for an empty `request_id`, so that a forwarded change can be sent again after a failover.
pub const FORWARD_ID: &str = "quoron-forward-id";
/// Raft's calls, handlers and metrics are for this very server, and links find their own way.
const LOCAL_PATHS: [&str; 4] =
    ["/quoron.internal.v1.RaftService/", "/quoron.agent.v1.LinkService/", "/quoron.v1.HandlerService/", "/metrics"];
/// These may make the leader give up the lead, and must then go on to its successor.
const MEMBERS_PATH: &str = "/quoron.v1.MemberService/";
const GRPC_FRAME_HEADER_BYTES: usize = 5;

#[derive(Clone)]
pub struct Gate {
    core: Arc<Core>,
    routes: Routes,
}

impl Service<Request<Body>> for Gate {
    type Response = Response<Body>;
    type Error = !;
    type Future = BoxFuture<'static, Result<Response<Body>, !>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), !>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let gate = self.clone();
        let is_call = request.method() == Method::POST;
        let refusal = move |refused: Status| if is_call { refused.into_http() } else { status::plain_http(&refused) };
        Box::pin(async move { Ok(gate.admit(request).await.unwrap_or_else(refusal)) })
    }
}

/// Waits out an election.
pub async fn known_leader(leadership: &mut LeadershipWatch) -> Result<Leadership, Status> {
    let known = timeout(LEADER_WAIT, leadership.wait_for(|now| !matches!(now, Leadership::Unknown))).await;
    known.ok().flatten().ok_or_else(status::no_leader)
}

/// A refusal comes with the headers, so this needs no look at the body.
fn unavailability(response: &Response<Body>) -> Option<Status> {
    Status::from_header_map(response.headers()).filter(|status| status.code() == Code::Unavailable)
}

/// The same response, but ended with this status if `cut` resolves first or the body breaks.
fn ending_with(
    status: fn() -> Status,
    response: Response<Body>,
    cut: impl Future<Output: Send> + Send + 'static,
) -> Response<Body> {
    let is_grpc =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    if !is_grpc || response.headers().contains_key("grpc-status") {
        return response;
    }
    response.map(|body| {
        let frames = link::until_error(BodyStream::new(body)).take_until(cut);
        let broken = futures::stream::once(async move {
            let mut trailers = http::HeaderMap::new();
            drop(status().add_header(&mut trailers));
            http_body::Frame::trailers(trailers)
        });
        // The first trailers end the response, so the second are sent only if the real ones never came.
        Body::new(StreamBody::new(frames.chain(broken).map(Ok::<_, !>)))
    })
}

/// The leader's response, which invites a retry if that leader dies or is replaced meanwhile.
fn relayed(mut response: Response<Body>, mut leadership: LeadershipWatch) -> Response<Body> {
    response.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("1"));
    ending_with(status::leader_changed, response, async move { leadership.changed().await })
}

impl Gate {
    pub fn new(core: Arc<Core>, routes: Routes) -> Self {
        Self { core, routes }
    }

    async fn admit(self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        let right = rights::required(request.uri().path());
        if right == Right::Nothing {
            return Ok(self.serve(request).await);
        }
        let replica = self.core.replica.clone();
        let principal =
            self.core.secret.authenticate(request.headers(), &replica, self.core.consensus.caught_up()).await?;
        principal.check_call(request.uri().path(), right)?;
        // Starting a session uses its code up, which must not cut off the reply.
        let token = principal.hash.filter(|_| principal.token.kind() != TokenKind::SignInCode);
        request.extensions_mut().insert(principal);
        let response = self.route(request).await?;
        let lapsed = || status::unauthenticated("the token was revoked or has expired");
        Ok(match token {
            Some(hash) => ending_with(lapsed, response, async move { auth::lapsed(&replica, hash).await }),
            None => response,
        })
    }

    async fn route(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let leads = self.core.leadership.own_term().is_some();
        let is_local = LOCAL_PATHS.iter().any(|local| request.uri().path().starts_with(local));
        let stays = leads && !request.uri().path().starts_with(MEMBERS_PATH);
        if stays || request.headers().contains_key(HOP) || is_local {
            return Ok(self.serve(request).await);
        }
        let (mut head, body) = request.into_parts();
        let body = Limited::new(body, MAX_REQUEST_BYTES + GRPC_FRAME_HEADER_BYTES).collect().await;
        let body = body.map_err(|_| status::unreadable_request())?.to_bytes();
        head.headers.insert(HOP, HeaderValue::from_static("1"));
        if let Ok(id) = uuid::Uuid::new_v4().simple().to_string().try_into() {
            head.headers.insert(FORWARD_ID, id);
        }
        let stopping = self.core.stopping.clone();
        let forwarded = stopping.run_until_cancelled(self.forward(head, body)).await;
        forwarded.ok_or_else(status::leader_changed)?.map_err(|refusal| self.core.without_leader(refusal))
    }

    async fn serve(&self, request: Request<Body>) -> Response<Body> {
        let Ok(response) = aside_if_large(request, |request| self.routes.clone().oneshot(request)).await;
        response
    }

    /// Sends a call to each leader in turn, until one answers it.
    async fn forward(&self, head: Parts, body: Bytes) -> Result<Response<Body>, Status> {
        let mut leadership = self.core.leadership.clone();
        let mut give_up = Instant::now() + LEADER_WAIT;
        while Instant::now() < give_up {
            let request = Request::from_parts(head.clone(), Body::new(Full::new(body.clone())));
            let leader = known_leader(&mut leadership).await?;
            let sent = Instant::now();
            let response = match leader {
                Leadership::Follower { channel, .. } => tokio::select! {
                    response = channel.oneshot(request) => response.ok().map(|response| relayed(response, leadership.clone())),
                    _ = leadership.changed() => None,
                },
                _ => Some(self.serve(request).await),
            };
            let refusal = response.as_ref().and_then(unavailability);
            if let Some(response) = response.filter(|_| refusal.is_none()) {
                return Ok(response);
            }
            // A call that waits for a run may have been with the leader for hours. One without a majority was not served.
            let reason = refusal.and_then(|status| status.get_details_error_info()).map_or_default(|info| info.reason);
            if sent.elapsed() > LEADER_WAIT && reason != NO_LEADER {
                give_up = Instant::now() + LEADER_WAIT;
            }
            if sent.elapsed() < RETRY_PAUSE {
                drop(timeout(RETRY_PAUSE, leadership.changed()).await);
            }
        }
        Err(status::no_leader())
    }
}
