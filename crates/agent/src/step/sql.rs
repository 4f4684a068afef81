//! `sql` steps.

use std::pin::pin;
use std::sync::OnceLock;

use parking_lot::Mutex;
use quoron_proto::v1::StepResult;
use quoron_sql::{Datasources, End, Once, Request};
use tokio_util::sync::CancellationToken;

use super::traces::mask_stumps;
use super::{Execution, Interruption, failed, succeeded, texts};

const DEFAULT_DATASOURCE: &str = "default";

/// For a clean-up this runs no script, but ends the session that the step left behind.
pub async fn execute(datasources: &Datasources, execution: Execution<'_, '_>) -> StepResult {
    let Execution { job, step, secrets, guard, output } = execution;
    let (values, cancel, output) = (job.values(secrets), CancellationToken::new(), Mutex::new(output));
    let (tenure, timer) = (guard.tenure.clone(), guard.timer.clone());
    let (assignment, interruption) = (job.assignment, OnceLock::new());
    let request = Request {
        datasource: if step.datasource.is_empty() { DEFAULT_DATASOURCE } else { &step.datasource },
        script: &step.sql,
        values: &values,
        step_id: &job.id,
        lock_name: &assignment.lock_name,
        fence: assignment.fence,
        cancel: &cancel,
        permitted: &|| tenure.holds(),
        output: &|piece| {
            output.lock().write(mask_stumps(&String::from_utf8_lossy(piece), secrets).as_bytes());
            timer.note_output();
        },
        once: step.once.then_some(Once {
            run_id: &assignment.run_id,
            step: job.number,
            scope: &assignment.marker_scope,
            number: assignment.number,
            oldest_retryable_number: assignment.oldest_retryable_number,
        }),
        began: &|| timer.begin(),
        diagnose: &|| matches!(interruption.get(), Some(Interruption::TimedOut(_))),
    };
    let mut execution = pin!(async {
        if assignment.cleanup { datasources.end_leftover(request).await } else { datasources.execute(request).await }
    });
    let outcome = tokio::select! {
        biased;
        outcome = &mut execution => outcome,
        reason = guard.stopped_or_lost() => {
            interruption.get_or_init(|| reason);
            cancel.cancel();
            execution.await
        }
    };
    let result = match outcome.end {
        End::Succeeded => succeeded(),
        End::Failed(error) => failed(error),
        // With no order to stop, only the lease can have stopped it.
        End::Stopped => interruption.get().unwrap_or(&Interruption::LeaseRanOut).result(),
    };
    let mut result =
        StepResult { statements: outcome.statements, changes: outcome.changes, diagnosis: outcome.diagnosis, ..result };
    texts(&mut result).for_each(|text| *text = mask_stumps(text, secrets));
    result
}
