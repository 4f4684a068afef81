//! Streams a run's output, step by step: from the agent that has all of it, or else from the journal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use quoron_engine::view::RunHandle;
use quoron_proto::agent::{OutputPiece, OutputRequest};
use quoron_proto::v1::{ReadOutputResponse, StepResult, StepState};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::core::Core;
use crate::leader::Input;

/// Longer than an agent holds a request back when there is nothing new.
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Between tries to follow a step whose agent is away.
const AGENT_PAUSE: Duration = Duration::from_millis(250);

type Piece = Result<ReadOutputResponse, Status>;

pub fn stream(core: Arc<Core>, run: RunHandle, follow: bool) -> BoxStream<'static, Piece> {
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut reader =
            Reader { core, run, follow, sender: sender.clone(), run_id: String::new(), done: 0, offset: 0 };
        tokio::select! {
            outcome = reader.send_all() => {
                if let Err(status) = outcome {
                    drop(sender.send(Err(status)).await);
                }
            }
            () = sender.closed() => {}
        }
    });
    ReceiverStream::new(pieces).boxed()
}

struct Reader {
    core: Arc<Core>,
    run: RunHandle,
    follow: bool,
    sender: mpsc::Sender<Piece>,
    run_id: String,
    /// How many executions are sent whole, and how much of the next.
    done: u32,
    offset: u64,
}

impl Reader {
    async fn send_all(&mut self) -> Result<(), Status> {
        loop {
            let (state, run, done) = (self.core.replica.state(), self.run.clone(), self.done);
            let progress = state.progress(&run);
            let read = move |journal: &dyn quoron_engine::view::Journal| {
                Ok((state.run_id(journal, &run)?, state.step_results(journal, &run, done)?))
            };
            let (run_id, mut results) = self.core.with_journal(read).await?;
            self.run_id = run_id;
            let running = results.pop_if(|result| result.state() == StepState::Running);
            for result in &results {
                self.send_ended(result).await?;
            }
            if !results.is_empty() {
                continue;
            }
            // A clean-up's output is shown once it has ended, as most leave no result.
            let running = running.filter(|result| !result.cleanup);
            let reached = match &running {
                Some(result) => self.send_from_agent(result).await?,
                None => true,
            };
            if !self.follow || progress.is_none() {
                if let Some(result) = running.filter(|_| !reached) {
                    self.send(&result, Bytes::new(), format!("agent {} cannot be reached", result.agent)).await;
                }
                return Ok(());
            }
            let moved_on = self.core.wait_for(|state| state.progress(&self.run) != progress);
            if reached {
                moved_on.await?;
            } else if let Ok(outcome) = tokio::time::timeout(AGENT_PAUSE, moved_on).await {
                outcome?;
            }
        }
    }

    async fn send_ended(&mut self, result: &StepResult) -> Result<(), Status> {
        // The leader writes the result of a lost step itself, and knows nothing of its output.
        if result.output_cut || (result.state() == StepState::Lost && result.output_bytes == 0) {
            self.send_from_agent(result).await?;
        }
        let missing = result.output_bytes.saturating_sub(self.offset);
        let kept = Bytes::copy_from_slice(result.output.as_bytes());
        if !result.output_cut {
            self.send(result, kept.slice(kept.len().min(self.offset as usize)..), String::new()).await;
        } else if self.offset == 0 {
            let note =
                format!("agent {} is away or no longer has the whole output; this is the journal's", result.agent);
            self.send(result, kept, note).await;
        } else if missing > 0 {
            self.send(result, Bytes::new(), format!("agent {} did not send the last {missing} bytes", result.agent))
                .await;
        }
        (self.done, self.offset) = (self.done + 1, 0);
        Ok(())
    }

    /// Sends all that the agent has, and with `follow` will have. False if it does not answer.
    async fn send_from_agent(&mut self, result: &StepResult) -> Result<bool, Status> {
        loop {
            let Some(piece) = self.fetch(result).await? else { return Ok(false) };
            let gap = piece.offset.saturating_sub(self.offset);
            let is_empty = piece.data.is_empty();
            if !is_empty {
                let note = format!("{gap} bytes are missing here, as they did not fit the agent's `output_budget`");
                self.offset += gap;
                self.send(result, piece.data, if gap > 0 { note } else { String::new() }).await;
            }
            if piece.last || (is_empty && !self.follow) {
                return Ok(true);
            }
        }
    }

    async fn fetch(&self, result: &StepResult) -> Result<Option<OutputPiece>, Status> {
        let request = OutputRequest {
            request: 0,
            run_id: self.run_id.clone(),
            fence: result.fence,
            step: result.step,
            offset: self.offset,
            wait: self.follow,
        };
        let (reply, replied) = oneshot::channel();
        self.core.inbox().await?.send(Input::FetchOutput(result.agent.clone(), request, reply));
        let piece = tokio::time::timeout(AGENT_TIMEOUT, replied).await.ok().and_then(Result::ok);
        if piece.is_none() {
            // The fault may be this leader's, and then the client must ask the next one.
            self.core.read().await?;
        }
        Ok(piece)
    }

    async fn send(&mut self, result: &StepResult, data: Bytes, note: String) {
        let offset = self.offset;
        self.offset += data.len() as u64;
        let StepResult { step, attempt, cleanup, .. } = *result;
        let (number, execution) = (self.run.number(), self.done + 1);
        drop(
            self.sender
                .send(Ok(ReadOutputResponse { number, step, attempt, offset, data, execution, cleanup, note }))
                .await,
        );
    }
}
