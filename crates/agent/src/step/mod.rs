//! Executes one step, of any kind.

pub mod changes;
mod diagnosis;
mod guard;
mod handler;
mod http;
mod mask;
mod offer;
mod output;
mod process;
mod sql;
mod timer;
mod traces;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use quoron_proto::agent::Assignment;
use quoron_proto::time::{date_time, timestamp};
use quoron_proto::v1::{Step, StepResult, StepState};
use quoron_sql::Datasources;
use quoron_template::Value;

use diagnosis::{MAX_DIAGNOSIS_BYTES, clip};
pub use guard::{Guard, Interruption};
use handler::Calls;
use mask::Secrets;
use offer::{Kind, Offer, StepSecrets};
use output::Output;
use process::Processes;
use timer::Limits;

use crate::Config;
use crate::archive::{Archive, Key};
use crate::handlers::Handlers;
use crate::watchdog::Keepers;

/// A step, and the attempt that it belongs to.
pub struct Job<'a> {
    pub assignment: &'a Assignment,
    task_name: &'a str,
    pub number: u32,
    id: String,
}

impl<'a> Job<'a> {
    pub fn new(assignment: &'a Assignment, number: u32) -> Self {
        let task_name = assignment.task.as_ref().map_or("", |task| &task.name);
        Self { assignment, task_name, number, id: format!("{task_name}.{}.{number}", assignment.number) }
    }

    pub fn step(&self) -> Option<&'a Step> {
        self.assignment.task.as_ref()?.steps.get(self.number.checked_sub(1)? as usize)
    }

    fn idempotency_key(&self) -> String {
        format!("{}-{}", self.assignment.run_id, self.number)
    }

    /// `spent` is what the attempt's earlier steps took.
    pub fn limits(&self, spent: Duration) -> Limits {
        match (&self.assignment.task, self.step()) {
            _ if self.assignment.cleanup => Limits::CLEANUP,
            (Some(task), Some(step)) => Limits::new(task, step, spent),
            _ => Limits::default(),
        }
    }

    /// What `{{name}}` stands for.
    fn values(&self, secrets: &StepSecrets) -> BTreeMap<String, Value> {
        let assignment = self.assignment;
        let time = |time: Option<_>| time.and_then(date_time).map_or(Value::Null, Value::Time);
        let built_in = [
            ("scheduled_time", time(assignment.scheduled_time)),
            ("scheduled_date", Value::Date(assignment.scheduled_date.clone())),
            ("last_success_time", time(assignment.last_success_time)),
            ("task", Value::Text(self.task_name.to_owned())),
            ("run", Value::Integer(assignment.number.cast_signed())),
            ("attempt", Value::Integer(assignment.attempt.into())),
        ];
        let params = assignment.params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let texts = params.chain(secrets.iter().copied()).map(|(name, value)| (name, Value::Text(value.to_owned())));
        texts.chain(built_in).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// Marks a result as this step's.
    pub fn result(&self, result: StepResult) -> StepResult {
        let (state, error) = (result.state(), &result.error);
        tracing::info!(step_id = self.id, ?state, error = (!error.is_empty()).then_some(error), "step ended");
        StepResult { step: self.number, ..result }
    }
}

/// What the executor of any kind of step works with.
struct Execution<'a, 'output> {
    job: &'a Job<'a>,
    step: &'a Step,
    secrets: &'a StepSecrets<'a>,
    guard: &'a mut Guard,
    output: &'a mut Output<'output>,
}

pub struct Executor {
    pub archive: Archive,
    /// `None` in a program without the watchdog's hook.
    processes: Option<Processes>,
    calls: Calls,
    datasources: Datasources,
    http: quoron_http::Client,
    offer: Offer,
    secrets: Arc<Secrets>,
}

impl Executor {
    pub fn new(
        config: &Config,
        keepers: Option<Keepers>,
        handlers: Handlers,
        datasources: Datasources,
        archive: Archive,
        changes: changes::Folder,
    ) -> Self {
        let credentials = config.credentials().flat_map(|value| traces::spellings(value));
        let secrets = Arc::new(Secrets::new(credentials.chain(datasources.passwords())));
        let (http, offer) = (quoron_http::Client::new(), Offer::new(config));
        Self {
            archive,
            processes: keepers.map(|keepers| Processes::new(config, keepers, secrets.clone(), changes)),
            calls: Calls { handlers, kill_grace: config.kill_grace },
            datasources,
            http,
            offer,
            secrets,
        }
    }

    /// Returns only when nothing of the step is left.
    pub async fn execute(&self, job: &Job<'_>, guard: &mut Guard) -> StepResult {
        tracing::info!(step_id = job.id, attempt = job.assignment.attempt, "step started");
        let began = Utc::now();
        let recording = self.archive.record(Key::new(&job.assignment.run_id, job.assignment.fence, job.number));
        let extended = self.basic_credentials(job).await.map(|credentials| self.secrets.with(credentials));
        let secrets = extended.as_ref().unwrap_or(&self.secrets);
        let (pace, mut output) = (recording.pace(), Output::new(secrets, recording));
        let mut result = match job.step() {
            Some(step) => pace.drive(self.perform(job, step, guard, &mut output)).await,
            None => failed(format!("the task has no step {}", job.number)),
        };
        // A step that was stopped while it waited has not started, and so leaves nothing to clean up.
        let was_stopped = !matches!(result.state(), StepState::Succeeded | StepState::Failed);
        result.start_time = guard.timer.start_time().or((!was_stopped).then_some(began)).map(timestamp);
        result.end_time.get_or_insert_with(|| timestamp(Utc::now()));
        output.finish(&mut result);
        texts(&mut result).for_each(|text| secrets.mask_text(text));
        if result.state() != StepState::TimedOut {
            result.diagnosis.clear();
        }
        clip(&mut result.diagnosis, MAX_DIAGNOSIS_BYTES);
        if job.step().is_some_and(|step| !step.handler.is_empty()) {
            clip(&mut result.error, MAX_DIAGNOSIS_BYTES);
        }
        job.result(result)
    }

    /// Base64 of a user and a password together matches no spelling of either.
    async fn basic_credentials(&self, job: &Job<'_>) -> Option<String> {
        let (Kind::Http(request), secrets) = self.offer.admit(job.step()?).ok()? else { return None };
        Box::pin(self.http.basic_credentials(request, &job.values(&secrets))).await
    }

    async fn perform(&self, job: &Job<'_>, step: &Step, guard: &mut Guard, output: &mut Output<'_>) -> StepResult {
        let (kind, secrets) = match self.offer.admit(step) {
            Ok(admitted) => admitted,
            Err(refusal) => return failed(refusal),
        };
        let execution = Execution { job, step, secrets: &secrets, guard, output };
        // Boxed, or every attempt would have the size of the largest kind.
        match kind {
            _ if job.assignment.cleanup => Box::pin(self.clean_up(execution)).await,
            Kind::Shell | Kind::Exec => Box::pin(self.run_process(execution)).await,
            Kind::Sql => Box::pin(sql::execute(&self.datasources, execution)).await,
            Kind::Http(request) => Box::pin(http::execute(&self.http, request, execution)).await,
            Kind::Handler => self.calls.execute(execution).await,
        }
    }

    async fn run_process(&self, execution: Execution<'_, '_>) -> StepResult {
        match &self.processes {
            Some(processes) => processes.execute(execution).await,
            None => failed("this agent starts no processes"),
        }
    }

    async fn clean_up(&self, execution: Execution<'_, '_>) -> StepResult {
        let Execution { job, step, secrets, guard, output } = execution;
        guard.timer.begin();
        let mut result = succeeded();
        if !step.sql.is_empty() {
            result = sql::execute(&self.datasources, Execution { job, step, secrets, guard, output }).await;
        }
        if result.state() == StepState::Succeeded && !step.on_stop.is_empty() {
            let script = Step { shell: step.on_stop.clone(), ..step.clone() };
            result = self.run_process(Execution { job, step: &script, secrets, guard, output }).await;
        }
        result
    }

    pub async fn close(&self) {
        self.calls.handlers.close();
        self.archive.close().await;
        if let Some(processes) = &self.processes {
            processes.keepers.close().await;
        }
    }
}

/// All but the output that could hold a secret.
fn texts(result: &mut StepResult) -> impl Iterator<Item = &mut String> {
    let of_statements = result.statements.iter_mut().flat_map(|statement| {
        let values = statement.rows.iter_mut().flat_map(|row| &mut row.values);
        values.chain(&mut statement.notices).chain(&mut statement.columns)
    });
    of_statements.chain([&mut result.error, &mut result.diagnosis])
}

fn ended(state: StepState, error: impl Into<String>) -> StepResult {
    StepResult { state: state.into(), error: error.into(), ..StepResult::default() }
}

fn succeeded() -> StepResult {
    ended(StepState::Succeeded, "")
}

fn failed(error: impl Into<String>) -> StepResult {
    ended(StepState::Failed, error)
}
