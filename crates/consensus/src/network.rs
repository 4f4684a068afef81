//! Calls to peers.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::BytesMut;
use futures::Stream;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::stream_append_sequential;
use openraft::raft::{self, AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderResponse};
use openraft::type_config::TypeConfigExt;
use openraft::{RaftNetworkFactory, RaftNetworkV2, StorageError};
use parking_lot::Mutex;
use quoron_proto::internal::raft_service_client::RaftServiceClient;
use quoron_proto::internal::{AppendRequest, AppendResponse, InstallSnapshotRequest, RaftPeer, RaftTarget};
use quoron_store::SnapshotFile;
use quoron_store::types::{Proto, Snapshot, Types, Vote};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};

use crate::addresses::AddressBook;
use crate::coalesce::coalesced;
use crate::{Config, Error, wire};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection with calls in flight is dropped when a ping, sent after this much silence, stays unanswered.
const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// openraft suggests the heartbeat interval, in which a large entry cannot be sent and synced.
const APPEND_TIMEOUT: Duration = Duration::from_secs(20);
const SNAPSHOT_PIECE_BYTES: usize = 256 << 10;

/// `None` unless `address` is `HOST:PORT`. The host is resolved anew on every dial.
pub fn endpoint(address: &str) -> Option<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).ok()?;
    let (host, port) = (endpoint.uri().host()?, endpoint.uri().port()?);
    (!host.is_empty() && address == format!("{host}:{}", port.as_str())).then(|| {
        let endpoint = endpoint.clone().connect_timeout(CONNECT_TIMEOUT);
        endpoint.http2_keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_TIMEOUT)
    })
}

/// Each lane to a peer is a connection of its own, so that bulk data never delays a heartbeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Entries,
    Heartbeats,
    Forwarding,
}

pub struct Network {
    /// Set once this server belongs to a cluster.
    pub cluster_id: OnceLock<String>,
    pub addresses: AddressBook,
    authorization: AsciiMetadataValue,
    security: quoron_tls::Security,
    /// For heartbeats and votes. One that hangs holds up the next, so it ends before a follower would campaign.
    short_timeout: Duration,
    channels: Mutex<HashMap<(String, Lane), Channel>>,
    /// The servers whose last append failed, so that only a change is logged.
    failing: Mutex<HashSet<u64>>,
}

impl Network {
    pub fn new(config: &Config) -> Result<Network, Error> {
        let mut authorization = AsciiMetadataValue::try_from(format!("Bearer {}", config.secret))
            .map_err(|_| Error::Config("the secret has characters that cannot be sent in a header".into()))?;
        authorization.set_sensitive(true);
        Ok(Network {
            cluster_id: OnceLock::new(),
            addresses: AddressBook::new(&config.peers),
            authorization,
            security: config.security.clone(),
            short_timeout: 2 * config.election_timeout,
            channels: Mutex::default(),
            failing: Mutex::default(),
        })
    }

    /// It connects when first used, and again whenever the connection is lost.
    pub fn channel(&self, address: &str, lane: Lane) -> Result<Channel, Status> {
        let endpoint = endpoint(address).ok_or_else(|| Status::invalid_argument(format!("bad address {address}")))?;
        let dial = || self.security.channel(&endpoint);
        Ok(self.channels.lock().entry((address.to_owned(), lane)).or_insert_with(dial).clone())
    }

    pub fn client(&self, address: &str, lane: Lane) -> Result<RaftServiceClient<Channel>, Status> {
        self.channel(address, lane).map(RaftServiceClient::new)
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        request
    }
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let late = || Status::deadline_exceeded(format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(late()))
}

/// A failed call, in words for an operator.
pub fn explain(status: &Status) -> String {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => "it refuses our secret; all servers need the same one".into(),
        _ => {
            let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
            causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
        }
    }
}

fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::new(&status).into()
}

pub struct Dialer(pub Arc<Network>);

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Link;

    async fn new_client(&mut self, server_id: u64, peer: &RaftPeer) -> Link {
        Link { network: self.0.clone(), server_id, peer: peer.clone(), lane: Lane::Entries, appends: None }
    }

    async fn new_heartbeat_client(&mut self, server_id: u64, peer: &RaftPeer) -> Link {
        Link { lane: Lane::Heartbeats, ..self.new_client(server_id, peer).await }
    }
}

pub struct Link {
    network: Arc<Network>,
    server_id: u64,
    peer: RaftPeer,
    lane: Lane,
    /// One long call carries all appends, which is cheaper than a call for each. The lock only makes it `Sync`.
    appends: Option<Mutex<(mpsc::Sender<AppendRequest>, Streaming<AppendResponse>)>>,
}

impl Link {
    fn target(&self) -> RaftTarget {
        RaftTarget { cluster_id: self.network.cluster_id.get().cloned().unwrap_or_default(), server_id: self.server_id }
    }

    fn address(&self) -> String {
        self.network.addresses.current(self.server_id, &self.peer)
    }

    fn client(&self) -> Result<RaftServiceClient<Channel>, Status> {
        self.network.client(&self.address(), self.lane)
    }

    /// Heartbeats and votes find out which of a peer's addresses works.
    fn note<T>(&self, address: &str, outcome: &Result<T, Status>) {
        if outcome.is_err() {
            self.network.addresses.failed(self.server_id, &self.peer, address);
        }
    }

    async fn append(&mut self, request: AppendRequest) -> Result<AppendResult<Types>, Status> {
        // It is put back only with its answer read, so a late answer is never taken for the next request's.
        let (requests, mut responses) = match self.appends.take() {
            Some(open) => open.into_inner(),
            None => {
                let (requests, outgoing) = mpsc::channel(1);
                let responses = self.client()?.append(self.network.request(ReceiverStream::new(outgoing))).await?;
                (requests, responses.into_inner())
            }
        };
        let ended = || Status::unavailable("it ended the call");
        requests.send(request).await.map_err(|_| ended())?;
        let response = responses.message().await?.ok_or_else(ended)?;
        self.appends = Some(Mutex::new((requests, responses)));
        Ok(wire::decode_appended(response)?)
    }

    fn log_change(&self, failure: Option<&Status>) {
        let (mut failing, peer) = (self.network.failing.lock(), &self.peer.name);
        match failure {
            Some(status) if failing.insert(self.server_id) => {
                tracing::warn!(peer, address = self.address(), cause = explain(status), "cannot reach a peer");
            }
            None if failing.remove(&self.server_id) => tracing::info!(peer, "reached a peer again"),
            _ => {}
        }
    }

    async fn ask_vote(
        &self,
        request: raft::VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<raft::VoteResponse<Types>, RPCError<Types>> {
        let request = self.network.request(wire::encode_vote(self.target(), &request, pre_vote));
        let call = async { Ok(wire::decode_voted(self.client()?.vote(request).await?.into_inner())?) };
        let address = self.address();
        let result = within(self.network.short_timeout, call).await;
        self.note(&address, &result);
        result.map_err(unreachable)
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: &SnapshotFile) -> Result<Vote, Status> {
        let (target, vote) = (self.target(), vote.to_proto());
        let pieces = futures::stream::unfold(tokio::fs::File::from_std(snapshot.rewound()?), move |mut file| {
            let target = Some(target.clone());
            async move {
                let mut data = BytesMut::with_capacity(SNAPSHOT_PIECE_BYTES);
                // A read error cuts the file short. The receiver then reports damage, and we check our copy.
                file.read_buf(&mut data).await.ok().filter(|read| *read > 0)?;
                Some((InstallSnapshotRequest { target, vote: Some(vote), data: data.freeze() }, file))
            }
        });
        let response = self.client()?.install_snapshot(self.network.request(pieces)).await?;
        Ok(Vote::required(response.into_inner().vote)?)
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = SnapshotFile;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let request = wire::encode_append(self.target(), &request);
        if self.lane == Lane::Entries {
            return within(APPEND_TIMEOUT, self.append(request)).await.map_err(unreachable);
        }
        let address = self.address();
        let result = within(self.network.short_timeout, self.append(request)).await;
        self.log_change(result.as_ref().err());
        self.note(&address, &result);
        result.map_err(unreachable)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        stream_append_sequential(self, Box::pin(coalesced(requests)), option)
    }

    async fn vote(
        &mut self,
        request: raft::VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<raft::VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: raft::VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<raft::VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            sent = within(option.hard_ttl(), self.send_snapshot(vote, &snapshot.snapshot)) => sent,
            closed = cancel => return Err(closed.into()),
        };
        if sent.as_ref().is_err_and(|status| status.code() == Code::DataLoss) {
            // If our file is the damaged one, this node stops, and its next start writes a new snapshot.
            let checked = tokio::task::spawn_blocking(move || snapshot.snapshot.verify()).await;
            let damaged = |error| StorageError::read_snapshot(None, Types::err_from_error(&error));
            checked.map_err(io::Error::from).flatten().map_err(damaged)?;
        }
        Ok(SnapshotResponse::new(sent.map_err(unreachable)?))
    }

    async fn transfer_leader(
        &mut self,
        request: raft::TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = self.network.request(wire::encode_transfer(self.target(), &request));
        let call = async { self.client()?.transfer_leader(request).await };
        within(self.network.short_timeout, call).await.map(|_| Ok(())).map_err(unreachable)
    }
}
