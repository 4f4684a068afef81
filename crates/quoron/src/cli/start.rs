//! `run`, `retry` and `backfill`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use quoron_client::Client;
use quoron_proto::v1::{
    BackfillTaskRequest, GetRunRequest, RetryRunRequest, Run, RunState, RunTasksRequest, WaitReason, WaitRunRequest,
};

use super::journal::{explanation, run_name, summary};
use super::print::{self, time};
use super::session::Session;
use super::targets::{self, RunName, Targets, key_value, not_blank};

/// How many runs are read or awaited at once.
const MAX_CALLS: usize = 64;
/// How much of a failed step's output `--wait` shows.
const FAILURE_LINES: usize = 10;

#[derive(Args)]
struct NewRuns {
    /// A value for a parameter; may be repeated
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = key_value)]
    params: Vec<(String, String)>,
    /// Let the runs go to dedicated agents
    #[arg(long)]
    force: bool,
    /// Leave out the tasks below
    #[arg(long)]
    only: bool,
    /// Wait for the runs to end, and fail unless all succeed or are skipped
    #[arg(short, long)]
    wait: bool,
}

#[derive(Args)]
#[command(group(targets::required()))]
pub struct Start {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    runs: NewRuns,
}

impl Start {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let request = RunTasksRequest {
            names: self.targets.names,
            selector: self.targets.selector.unwrap_or_default(),
            params: self.runs.params.into_iter().collect(),
            force: self.runs.force,
            only: self.runs.only,
            ..Default::default()
        };
        let runs = client.run_tasks(request).await?.runs;
        ensure!(!runs.is_empty(), "no task matches the selector; `quoron list -l SELECTOR` tries one out");
        report(session, &client, runs, self.runs.wait).await
    }
}

#[derive(Args)]
pub struct Retry {
    /// Without a number: the run that holds the task, or else the one that started last
    #[arg(value_name = "TASK[.RUN]")]
    run: RunName,
    /// Begin at the first step, not at the one that ended the run
    #[arg(long)]
    restart: bool,
    /// Wait for the run to end, and fail unless it succeeds
    #[arg(short, long)]
    wait: bool,
}

impl Retry {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, RunName { task, number }) = (session.client()?, self.run);
        let request =
            RetryRunRequest { task, number: number.unwrap_or(0), restart: self.restart, ..Default::default() };
        let run = client.retry_run(request).await?;
        report(session, &client, vec![run], self.wait).await
    }
}

#[derive(Args)]
pub struct Backfill {
    #[arg(value_parser = not_blank)]
    task: String,
    /// The start of the range: an RFC 3339 time, or a date or date-time in the task's zone
    #[arg(long, value_name = "TIME", value_parser = not_blank)]
    from: String,
    /// Its end, included; a date covers its whole day [default: now]
    #[arg(long, value_name = "TIME", value_parser = not_blank)]
    to: Option<String>,
    #[command(flatten)]
    runs: NewRuns,
    /// List the fires, and start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

impl Backfill {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let request = BackfillTaskRequest {
            task: self.task,
            from: self.from,
            to: self.to.unwrap_or_default(),
            params: self.runs.params.into_iter().collect(),
            force: self.runs.force,
            only: self.runs.only,
            validate_only: self.dry_run,
            ..Default::default()
        };
        let runs = client.backfill_task(request).await?.runs;
        ensure!(!runs.is_empty(), "the task has no fire in that range");
        if self.dry_run && !session.json() {
            let fires: String =
                runs.iter().map(|run| format!("{} {}\n", time::full(run.scheduled_time), run.task)).collect();
            let count = print::count(runs.len() as u64, "run");
            return print::text(&format!("{}Would queue {count}.", print::indented(&fires)));
        }
        report(session, &client, runs, self.runs.wait).await
    }
}

/// Tells of runs that were just queued, and with `wait` of how they end.
async fn report(session: &Session, client: &Client, mut runs: Vec<Run>, wait: bool) -> Result<()> {
    if !session.json() {
        let lines = stream::iter(&runs).map(|run| announcement(client, run)).buffered(MAX_CALLS);
        print::text(&lines.collect::<String>().await)?;
    }
    if wait {
        await_ends(session, client, &mut runs).await?;
    }
    if session.json() {
        print::list("runs", &runs)?;
    }
    let failed =
        runs.iter().filter(|run| wait && !matches!(run.state(), RunState::Succeeded | RunState::Skipped)).count();
    ensure!(failed == 0, "{failed} of {} did not succeed", print::count(runs.len() as u64, "run"));
    Ok(())
}

/// The reply predates dispatch, so only a second look tells whether the run really lacks an agent.
async fn announcement(client: &Client, run: &Run) -> String {
    if !matches!(run.wait_reason(), WaitReason::Agent | WaitReason::Resources) {
        return summary(run);
    }
    match client.get_run(GetRunRequest { task: run.task.clone(), number: run.number }).await {
        Ok(now) if now.state() == RunState::Queued => summary(&now),
        // The run is queued whatever became of the second look.
        _ => format!("{} queued\n", run_name(run)),
    }
}

async fn await_ends(session: &Session, client: &Client, runs: &mut [Run]) -> Result<()> {
    let waits = runs.iter_mut().map(|run| async move {
        let request = WaitRunRequest { task: run.task.clone(), number: run.number };
        *run = client.wait_run(request).await.with_context(|| format!("cannot wait for {}", run_name(run)))?;
        if session.json() { Ok(()) } else { print::text(&(summary(run) + &failure(run))) }
    });
    let mut waits = stream::iter(waits).buffer_unordered(MAX_CALLS);
    while waits.next().await.transpose()?.is_some() {}
    Ok(())
}

/// The end of what the failed step printed.
fn failure(run: &Run) -> String {
    let step = run.steps.iter().rfind(|step| !step.cleanup).filter(|_| run.state() == RunState::Failed);
    let Some(step) = step else { return String::new() };
    let lines: Vec<&str> = step.output.lines().collect();
    let mut text: String =
        lines[lines.len().saturating_sub(FAILURE_LINES)..].iter().map(|line| format!("| {line}\n")).collect();
    if !explanation(run).contains(&step.error) {
        text += &format!("step {}: {}\n", step.step, step.error);
    }
    print::indented(&format!("{text}See `quoron runs {0}` and `quoron logs {0}`.", run_name(run)))
}
