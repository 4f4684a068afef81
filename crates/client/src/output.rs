//! A run's output as one stream, however many servers it takes.

use std::collections::HashMap;

use quoron_proto::v1::run_service_client::RunServiceClient;
use quoron_proto::v1::{ReadOutputRequest, ReadOutputResponse};
use tonic::Streaming;

use crate::failover::{Deadline, Failover};
use crate::{Client, Error};

/// What [`Client::read_output`] reads. No byte is delivered twice.
pub struct Output {
    request: ReadOutputRequest,
    failover: Failover,
    stream: Streaming<ReadOutputResponse>,
    /// Where the delivered output ends, by attempt and step.
    delivered: HashMap<(u32, u32), u64>,
}

impl Client {
    /// Streams what a run's steps printed.
    pub async fn read_output(&self, request: ReadOutputRequest) -> Result<Output, Error> {
        let deadline = if request.follow { Deadline::None } else { Deadline::After(self.timeouts.call) };
        let mut failover = Failover::new(self, deadline);
        let stream = open(&mut failover, &request).await?;
        Ok(Output { request, failover, stream, delivered: HashMap::new() })
    }
}

async fn open(failover: &mut Failover, request: &ReadOutputRequest) -> Result<Streaming<ReadOutputResponse>, Error> {
    let attempt = |connection| async move { RunServiceClient::new(connection).read_output(request.clone()).await };
    failover.call(attempt).await
}

impl Output {
    /// The next piece, or `None` at the end.
    pub async fn message(&mut self) -> Result<Option<ReadOutputResponse>, Error> {
        // The time that the caller took over the last piece is not the cluster's fault.
        self.failover.progressed();
        loop {
            match self.stream.message().await {
                Ok(None) => return Ok(None),
                Ok(Some(piece)) => {
                    // "The latest run" must not turn into another one after a failover.
                    self.request.number = piece.number;
                    if let Some(piece) = self.undelivered(piece) {
                        return Ok(Some(piece));
                    }
                }
                Err(status) => {
                    self.failover.recover(status).await?;
                    self.stream = open(&mut self.failover, &self.request).await?;
                }
            }
        }
    }

    fn undelivered(&mut self, mut piece: ReadOutputResponse) -> Option<ReadOutputResponse> {
        let execution = (piece.attempt, piece.step);
        let end = piece.offset.saturating_add(piece.data.len() as u64);
        if let Some(&delivered) = self.delivered.get(&execution) {
            if end <= delivered {
                return None;
            }
            let repeated = delivered.saturating_sub(piece.offset);
            piece.data = piece.data.slice(repeated as usize..);
            piece.offset += repeated;
        }
        self.delivered.insert(execution, end);
        Some(piece)
    }
}
