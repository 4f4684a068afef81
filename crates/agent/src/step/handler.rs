//! `handler` steps.

use std::time::Duration;

use quoron_proto::v1::{HandlerCall, StepResult, StepState};
use tokio::sync::mpsc::Receiver;
use tonic::Status;

use super::offer::StepSecrets;
use super::output::Output;
use super::timer::Timer;
use super::{Execution, Interruption, Job, ended, failed, succeeded};
use crate::handlers::{Handlers, News};

pub struct Calls {
    pub handlers: Handlers,
    pub kill_grace: Duration,
}

impl Calls {
    /// Returns only when the call has ended, or the application's last lease has.
    pub async fn execute(&self, execution: Execution<'_, '_>) -> StepResult {
        let Execution { job, step, secrets, guard, output } = execution;
        let handler = step.handler.as_str();
        let placed = self.handlers.find(handler).and_then(|application| {
            let call = call(job, handler, secrets);
            let (id, news) = application.ledger.lock().add(call, guard.tenure.clone())?;
            Some((application, id, news))
        });
        let Some((application, id, mut news)) = placed else {
            return ended(StepState::Lost, format!("no application serves the handler {handler:?} here any more"));
        };
        let timer = guard.timer.clone();
        timer.begin();
        application.wake.notify_one();
        let interruption = tokio::select! {
            // Endless output must not keep a stop from being seen.
            biased;
            interruption = guard.stopped_or_lost() => Some(interruption),
            result = follow(&mut news, &timer, output) => match result {
                Some(result) => return result,
                None => None,
            },
        };
        let stream_ended = || ended(StepState::Lost, "the application's stream ended during the call");
        let result = interruption.map_or_else(stream_ended, Interruption::result);
        if interruption.is_some() {
            if !application.ledger.lock().cancel(id, result.error.clone()) {
                return result;
            }
            application.wake.notify_one();
            let problem = tokio::select! {
                biased;
                () = tokio::time::sleep(self.kill_grace) => "a cancelled call sent no result within agent.kill_grace",
                () = guard.tenure.ended() => "the agent could not renew its lease",
                last = follow(&mut news, &timer, output) => match last {
                    // A call that returns early because it was told to has not done its work, whatever it says.
                    Some(last) => return StepResult { changes: last.changes, ..result },
                    None => "the stream has ended",
                },
            };
            if application.ledger.lock().is_running(id) {
                self.handlers.dismiss(&application, Status::aborted(problem));
            }
        }
        drop(news);
        let quiet = application.ledger.lock().quiet_after();
        quiet.reached().await;
        result
    }
}

/// `None` if the stream ends first.
async fn follow(news: &mut Receiver<News>, timer: &Timer, output: &mut Output<'_>) -> Option<StepResult> {
    loop {
        match news.recv().await? {
            News::Output(piece) => {
                output.write(&piece);
                timer.note_output();
            }
            News::Result(result) => {
                let outcome = if result.error.is_empty() { succeeded() } else { failed(result.error) };
                return Some(StepResult { changes: result.changes, ..outcome });
            }
            News::Lapsed => return Some(Interruption::LeaseRanOut.result()),
        }
    }
}

fn call(job: &Job, handler: &str, secrets: &StepSecrets) -> HandlerCall {
    let assignment = job.assignment;
    let mut params = assignment.params.clone();
    params.extend(secrets.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    HandlerCall {
        id: 0,
        handler: handler.to_owned(),
        task: job.task_name.to_owned(),
        run: assignment.number,
        attempt: assignment.attempt,
        step_id: job.id.clone(),
        idempotency_key: job.idempotency_key(),
        fence: assignment.fence,
        params,
        scheduled_time: assignment.scheduled_time,
        scheduled_date: assignment.scheduled_date.clone(),
        last_success_time: assignment.last_success_time,
    }
}
