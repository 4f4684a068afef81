//! A run's output as one stream, however many servers it takes.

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
    /// Where the delivered output ends: the execution and the offset in it.
    delivered: Option<(u32, u64)>,
    /// The last note that was delivered.
    note: String,
}

impl Client {
    /// Streams what a run's steps printed.
    pub async fn read_output(&self, request: ReadOutputRequest) -> Result<Output, Error> {
        let deadline = if request.follow { Deadline::None } else { Deadline::After(self.timeouts.call) };
        let mut failover = Failover::new(self, deadline);
        let stream = open(&mut failover, &request).await?;
        Ok(Output { request, failover, stream, delivered: None, note: String::new() })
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
        let end = piece.offset.saturating_add(piece.data.len() as u64);
        match self.delivered {
            Some((execution, _)) if piece.execution < execution => return None,
            Some((execution, delivered)) if piece.execution == execution => {
                let is_news = !piece.note.is_empty() && piece.note != self.note;
                // With a note, bytes from the start are the journal's excerpt, whose offsets are not the output's.
                let is_excerpt = !piece.note.is_empty() && piece.offset == 0 && delivered > 0;
                if end <= delivered || is_excerpt {
                    // A note on a gap that has been passed is old as well.
                    if !is_news || !(is_excerpt || piece.offset == delivered) {
                        return None;
                    }
                    piece.data.clear();
                }
                let repeated = delivered.saturating_sub(piece.offset);
                piece.data = piece.data.slice(piece.data.len().min(repeated as usize)..);
                piece.offset += repeated;
            }
            _ => self.note.clear(),
        }
        self.delivered = Some((piece.execution, piece.offset.saturating_add(piece.data.len() as u64)));
        if !piece.note.is_empty() {
            self.note.clone_from(&piece.note);
        }
        Some(piece)
    }
}
