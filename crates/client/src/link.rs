//! An agent's link to the leader, through whichever server offers one first.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{BoxStream, FuturesUnordered, StreamExt};
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::agent::link_service_client::LinkServiceClient;
use quoron_proto::agent::{AttachRequest, AttachResponse};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::failover::root_cause;
use crate::{Client, Error};

/// How much later than the others the server of the last link is asked: it may open links that lead nowhere.
const HANDICAP: Duration = Duration::from_millis(100);

/// What [`Client::attach`] opens. Dropping `receiver` hangs up.
pub struct Link {
    /// The position of the server among the client's addresses.
    pub server: usize,
    pub sender: UnboundedSender<AttachRequest>,
    /// Ends when the link breaks or the leader changes.
    pub receiver: BoxStream<'static, AttachResponse>,
}

impl Client {
    /// Asks all servers at once, as a lease is too short to wait for silent ones in turn. It makes one try.
    pub async fn attach(&self, last_server: Option<usize>) -> Result<Link, Error> {
        let count = self.servers.count();
        let ask = |server| async move {
            if count > 1 && last_server == Some(server) {
                sleep(HANDICAP).await;
            }
            let answer = timeout(self.timeouts.silence, self.attach_to(server)).await;
            (server, answer.unwrap_or_else(|_| Err(Status::unavailable("no reply"))))
        };
        let mut answers: FuturesUnordered<_> = (0..count).map(ask).collect();
        let (mut problems, mut refusal) = (BTreeMap::new(), None);
        while let Some((server, answer)) = answers.next().await {
            match answer {
                Ok(link) => return Ok(link),
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                    refusal = Some(status)
                }
                Err(status) => drop(problems.insert(server, root_cause(&status))),
            }
        }
        Err(refusal.map_or_else(|| Error::Unreachable { problems: self.servers.describe(&problems) }, Error::Refused))
    }

    async fn attach_to(&self, server: usize) -> Result<Link, Status> {
        let (sender, requests) = unbounded_channel();
        let service = LinkServiceClient::new(self.servers.connection(server));
        let mut service = service.max_decoding_message_size(MAX_REQUEST_BYTES);
        let responses = service.attach(UnboundedReceiverStream::new(requests)).await?.into_inner();
        Ok(Link { server, sender, receiver: tokio_stream::StreamExt::map_while(responses, Result::ok).boxed() })
    }
}
