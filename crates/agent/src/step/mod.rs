//! Executes one step, of any kind.

mod guard;
mod mask;
mod output;
mod process;
mod sql;

use chrono::Utc;
use quoron_proto::agent::Assignment;
use quoron_proto::time::timestamp;
use quoron_proto::v1::{Step, StepResult, StepState};
use quoron_sql::Datasources;

pub use guard::{Guard, Interruption};
use mask::Secrets;
use output::Output;
use process::Processes;

use crate::Config;
use crate::watchdog::Keepers;

/// A step, and the attempt that it belongs to.
pub struct Job<'a> {
    assignment: &'a Assignment,
    task_name: &'a str,
    number: u32,
    id: String,
}

impl<'a> Job<'a> {
    pub fn new(assignment: &'a Assignment, number: u32) -> Self {
        let task_name = assignment.task.as_ref().map_or("", |task| &task.name);
        Self { assignment, task_name, number, id: format!("{task_name}.{}.{number}", assignment.number) }
    }

    fn step(&self) -> Option<&'a Step> {
        self.assignment.task.as_ref()?.steps.get(self.number.checked_sub(1)? as usize)
    }

    /// Marks a result as this step's.
    pub fn result(&self, result: StepResult) -> StepResult {
        let (state, error) = (result.state(), &result.error);
        tracing::info!(step_id = self.id, ?state, error = (!error.is_empty()).then_some(error), "step ended");
        StepResult { step: self.number, ..result }
    }
}

pub struct Executor {
    processes: Processes,
    datasources: Datasources,
    secrets: Secrets,
}

impl Executor {
    pub fn new(config: &Config, keepers: Keepers, datasources: Datasources) -> Self {
        let secrets = Secrets::new(config.hidden.iter().cloned().chain(datasources.passwords()));
        Self { processes: Processes::new(config, keepers), datasources, secrets }
    }

    /// Returns only when nothing of the step is left.
    pub async fn execute(&self, job: &Job<'_>, guard: &mut Guard) -> StepResult {
        tracing::info!(step_id = job.id, attempt = job.assignment.attempt, "step started");
        let began = Utc::now();
        let mut output = Output::new(&self.secrets);
        let mut result = match job.step() {
            Some(step) if !step.sql.is_empty() => sql::execute(&self.datasources, job, step, guard, &mut output).await,
            Some(step) if !step.shell.is_empty() || !step.exec.is_empty() => {
                self.processes.execute(job, step, guard, &mut output).await
            }
            Some(_) => failed("this agent does not know the step's kind; it may need an upgrade"),
            None => failed(format!("the task has no step {}", job.number)),
        };
        result.start_time.get_or_insert(timestamp(began));
        result.end_time.get_or_insert_with(|| timestamp(Utc::now()));
        (result.output, result.output_bytes) = output.finish();
        self.secrets.mask_text(&mut result.error);
        for statement in &mut result.statements {
            let values = statement.rows.iter_mut().flat_map(|row| &mut row.values);
            let texts = values.chain(&mut statement.notices).chain(&mut statement.columns);
            texts.for_each(|text| self.secrets.mask_text(text));
        }
        job.result(result)
    }

    pub async fn close(&self) {
        self.processes.keepers.close().await;
    }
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
