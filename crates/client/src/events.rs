//! The cluster's events as one stream, however many servers it takes.

use quoron_proto::v1::event_service_client::EventServiceClient;
use quoron_proto::v1::{WatchEventsRequest, WatchEventsResponse};
use tonic::{Status, Streaming};

use crate::failover::{Deadline, Failover};
use crate::{Client, Error};

/// What [`Client::watch_events`] reads. Each event is delivered once, in order.
pub struct Events {
    request: WatchEventsRequest,
    failover: Failover,
    stream: Streaming<WatchEventsResponse>,
}

impl Client {
    pub async fn watch_events(&self, request: WatchEventsRequest) -> Result<Events, Error> {
        let mut failover = Failover::new(self, Deadline::None);
        let stream = open(&mut failover, &request).await?;
        Ok(Events { request, failover, stream })
    }
}

async fn open(failover: &mut Failover, request: &WatchEventsRequest) -> Result<Streaming<WatchEventsResponse>, Error> {
    let attempt = |connection| async move { EventServiceClient::new(connection).watch_events(request.clone()).await };
    failover.call(attempt).await
}

impl Events {
    /// The next events. The first call answers at once, perhaps with none.
    pub async fn message(&mut self) -> Result<WatchEventsResponse, Error> {
        loop {
            let received = self.stream.message().await;
            // Neither a quiet cluster nor a slow caller counts against the time that a failover may take.
            self.failover.progressed();
            match received.and_then(|response| response.ok_or_else(|| Status::unavailable("the stream has ended"))) {
                Ok(response) => {
                    self.request.resume_token.clone_from(&response.resume_token);
                    return Ok(response);
                }
                Err(status) => {
                    self.failover.recover(status).await?;
                    self.stream = open(&mut self.failover, &self.request).await?;
                }
            }
        }
    }
}
