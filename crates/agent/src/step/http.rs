//! `http` steps.

use parking_lot::Mutex;
use quoron_http::{Client, Request};
use quoron_proto::v1::{HttpRequest, StepResult};

use super::{Execution, failed, succeeded};

pub async fn execute(client: &Client, http: &HttpRequest, execution: Execution<'_, '_>) -> StepResult {
    let Execution { job, secrets, guard, output, .. } = execution;
    let (output, timer) = (Mutex::new(output), guard.timer.clone());
    let request = Request {
        http,
        values: &job.values(secrets),
        idempotency_key: &job.idempotency_key(),
        output: &|piece| {
            output.lock().write(piece);
            timer.note_output();
        },
    };
    timer.begin();
    tokio::select! {
        // Dropping the call aborts it. An endless response must not keep a stop from being seen.
        biased;
        interruption = guard.stopped_or_lost() => interruption.result(),
        outcome = client.execute(request) => {
            StepResult { http_status: outcome.status.map_or(0, u32::from), ..outcome.error.map_or_else(succeeded, failed) }
        }
    }
}
