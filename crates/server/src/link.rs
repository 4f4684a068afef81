//! Agents' links to the leader: straight into this server's loop, or on to the server that leads.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::stream::{BoxStream, Stream, StreamExt};
use quoron_consensus::Leadership;
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::agent::link_service_client::LinkServiceClient;
use quoron_proto::agent::{AttachRequest, AttachResponse};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::metadata::MetadataValue;

use crate::core::Core;
use crate::gate::{HOP, known_leader};
use crate::leader::Input;
use crate::status;

static LAST_LINK: AtomicU64 = AtomicU64::new(0);

/// An agent's end of a link. The stream ends with the leader's term.
pub struct Link {
    pub sender: UnboundedSender<AttachRequest>,
    pub receiver: BoxStream<'static, AttachResponse>,
}

pub async fn open(core: &Core) -> Result<Link, Status> {
    let (sender, requests) = unbounded_channel();
    let receiver = attach(core, false, UnboundedReceiverStream::new(requests)).await?;
    Ok(Link { sender, receiver })
}

/// A link that was `relayed` once is not relayed again, so that none goes in circles.
pub async fn attach(
    core: &Core,
    relayed: bool,
    requests: impl Stream<Item = AttachRequest> + Send + 'static,
) -> Result<BoxStream<'static, AttachResponse>, Status> {
    let mut leadership = core.leadership.clone();
    match known_leader(&mut leadership).await? {
        Leadership::Follower { channel, .. } if !relayed => {
            let mut request = core.secret.authorized(requests);
            request.metadata_mut().insert(HOP, MetadataValue::from_static("1"));
            let mut client = LinkServiceClient::new(channel).max_decoding_message_size(MAX_REQUEST_BYTES);
            let stopping = core.stopping.clone();
            // A frozen leader ends no stream, so the news of its successor must.
            let mut replaced = Box::pin(stopping.run_until_cancelled_owned(async move { leadership.changed().await }));
            let responses = tokio::select! {
                responses = client.attach(request) => responses?.into_inner(),
                _ = &mut replaced => return Err(status::leader_changed()),
            };
            Ok(until_error(responses).take_until(replaced).boxed())
        }
        Leadership::Leader { .. } => {
            let (inbox, link) = (core.inbox().await?, LAST_LINK.fetch_add(1, Ordering::Relaxed));
            let (sender, responses) = unbounded_channel();
            inbox.send(Input::Attach(link, sender));
            let (mut listened_to, listener) = oneshot::channel::<!>();
            tokio::spawn(async move {
                let mut requests = std::pin::pin!(requests);
                loop {
                    let request = tokio::select! {
                        // What has already arrived, such as a goodbye, still counts.
                        biased;
                        request = requests.next() => request,
                        // Responses that are cut, as for a revoked token, take the requests with them.
                        () = listened_to.closed() => None,
                    };
                    let Some(AttachRequest { message }) = request else { break };
                    message.into_iter().for_each(|message| inbox.send(Input::Said(link, message)));
                }
                inbox.send(Input::HangUp(link));
            });
            Ok(UnboundedReceiverStream::new(responses).take_until(listener).boxed())
        }
        _ => Err(status::leader_changed()),
    }
}

pub fn until_error<T>(stream: impl Stream<Item = Result<T, Status>>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(stream, Result::ok)
}
