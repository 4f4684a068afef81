//! `sql` steps.

use std::collections::BTreeMap;
use std::pin::pin;

use parking_lot::Mutex;
use quoron_proto::time::date_time;
use quoron_proto::v1::{Step, StepResult};
use quoron_sql::{Datasources, End, Request};
use quoron_template::Value;
use tokio_util::sync::CancellationToken;

use super::output::Output;
use super::{Guard, Interruption, Job, failed, succeeded};

const DEFAULT_DATASOURCE: &str = "default";

pub async fn execute(
    datasources: &Datasources,
    job: &Job<'_>,
    step: &Step,
    guard: &mut Guard,
    output: &mut Output<'_>,
) -> StepResult {
    let (values, cancel, output) = (values(job), CancellationToken::new(), Mutex::new(output));
    let (tenure, mut watched_tenure) = (guard.tenure.clone(), guard.tenure.clone());
    let request = Request {
        datasource: if step.datasource.is_empty() { DEFAULT_DATASOURCE } else { &step.datasource },
        script: &step.sql,
        values: &values,
        step_id: &job.id,
        lock_name: &job.assignment.lock_name,
        fence: job.assignment.fence,
        cancel: &cancel,
        permitted: &|| tenure.holds(),
        output: &|piece| output.lock().write(piece),
        once: None,
        began: &|| {},
        diagnose: &|| false,
    };
    let mut execution = pin!(datasources.execute(request));
    // With no order to stop, only the lease can have stopped it.
    let mut interruption = Interruption::LeaseRanOut;
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = &mut execution => break outcome,
            reason = guard.stopped(), if !cancel.is_cancelled() => interruption = reason,
            () = watched_tenure.ended(), if !cancel.is_cancelled() => {}
        }
        cancel.cancel();
    };
    let result = match outcome.end {
        End::Succeeded => succeeded(),
        End::Failed(error) => failed(error),
        End::Stopped => interruption.result(),
    };
    StepResult { statements: outcome.statements, changes: outcome.changes, ..result }
}

fn values(job: &Job) -> BTreeMap<String, Value> {
    let assignment = job.assignment;
    let time = |time: Option<_>| time.and_then(date_time).map_or(Value::Null, Value::Time);
    let built_in = [
        ("scheduled_time", time(assignment.scheduled_time)),
        ("scheduled_date", Value::Date(assignment.scheduled_date.clone())),
        ("last_success_time", time(assignment.last_success_time)),
        ("task", Value::Text(job.task_name.to_owned())),
        ("run", Value::Integer(assignment.number.cast_signed())),
        ("attempt", Value::Integer(assignment.attempt.into())),
    ];
    let params = assignment.params.iter().map(|(name, value)| (name.clone(), Value::Text(value.clone())));
    params.chain(built_in.map(|(name, value)| (name.to_owned(), value))).collect()
}
