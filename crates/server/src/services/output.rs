//! Streams a run's output, step by step.

use std::sync::Arc;

use futures::stream::{BoxStream, StreamExt};
use quoron_engine::view::RunHandle;
use quoron_proto::v1::{ReadOutputResponse, StepState};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::core::Core;

type Piece = Result<ReadOutputResponse, Status>;

pub fn stream(core: Arc<Core>, run: RunHandle, follow: bool) -> BoxStream<'static, Piece> {
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            outcome = send_all(&core, &run, follow, &sender) => {
                if let Err(status) = outcome {
                    drop(sender.send(Err(status)).await);
                }
            }
            () = sender.closed() => {}
        }
    });
    ReceiverStream::new(pieces).boxed()
}

async fn send_all(core: &Core, run: &RunHandle, follow: bool, sender: &mpsc::Sender<Piece>) -> Result<(), Status> {
    let mut sent = 0;
    loop {
        let (state, handle) = (core.replica.state(), run.clone());
        let progress = state.progress(run);
        let mut results = core.with_journal(move |journal| state.step_results(journal, &handle, sent)).await?;
        results.retain(|result| result.state() != StepState::Running);
        if results.is_empty() {
            if !follow || progress.is_none() {
                return Ok(());
            }
            core.wait_for(|state| state.progress(run) != progress).await?;
        }
        for result in results {
            sent += 1;
            let (number, step, attempt) = (run.number(), result.step, result.attempt);
            let piece = ReadOutputResponse { number, step, attempt, offset: 0, data: result.output.into() };
            drop(sender.send(Ok(piece)).await);
        }
    }
}
