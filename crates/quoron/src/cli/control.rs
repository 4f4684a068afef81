//! `run`, `cancel`, `pause` and `resume`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};
use quoron_client::Client;
use quoron_proto::v1::{CancelRunRequest, PauseRequest, ResumeRequest, Run, RunState, RunTasksRequest, WaitRunRequest};

use super::journal::{explanation, run_name};
use super::print::{self, time};
use super::session::Session;
use super::targets::{self, RunName, Targets, key_value, not_blank};

/// How many runs are awaited at once.
const MAX_WAITS: usize = 64;
/// How much of a failed step's output `run --wait` shows.
const FAILURE_LINES: usize = 10;

#[derive(Args)]
#[command(group(targets::required()))]
pub struct Start {
    #[command(flatten)]
    targets: Targets,
    /// A value for a parameter; may be repeated
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = key_value)]
    params: Vec<(String, String)>,
    /// Wait for the runs to end, and fail unless all succeed
    #[arg(short, long)]
    wait: bool,
}

impl Start {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let request = RunTasksRequest {
            names: self.targets.names,
            selector: self.targets.selector.unwrap_or_default(),
            params: self.params.into_iter().collect(),
            ..Default::default()
        };
        let runs = client.run_tasks(request).await?.runs;
        ensure!(!runs.is_empty(), "no task matches the selector; `quoron list -l SELECTOR` tries one out");
        if !session.json() {
            print::text(&runs.iter().map(summary).collect::<String>())?;
        }
        match self.wait {
            true => wait(&client, runs, session.json()).await,
            false if session.json() => print::list("runs", &runs),
            false => Ok(()),
        }
    }
}

async fn wait(client: &Client, mut runs: Vec<Run>, json: bool) -> Result<()> {
    let waits = runs.clone().into_iter().enumerate().map(|(index, run)| async move {
        let name = run_name(&run);
        let ended = client.wait_run(WaitRunRequest { task: run.task, number: run.number }).await;
        ended.map(|run| (index, run)).with_context(|| format!("cannot wait for {name}"))
    });
    let mut waits = stream::iter(waits).buffer_unordered(MAX_WAITS);
    while let Some((index, run)) = waits.next().await.transpose()? {
        if !json {
            print::text(&(summary(&run) + &failure(&run)))?;
        }
        runs[index] = run;
    }
    if json {
        print::list("runs", &runs)?;
    }
    let failed = runs.iter().filter(|run| run.state() != RunState::Succeeded).count();
    ensure!(failed == 0, "{failed} of {} did not succeed", print::count(runs.len() as u64, "run"));
    Ok(())
}

fn summary(run: &Run) -> String {
    let took = run.end_time.and(run.start_time).map(|_| format!(" after {}", time::took(run.start_time, run.end_time)));
    let why = Some(explanation(run)).filter(|why| !why.is_empty()).map(|why| format!(": {why}"));
    format!("{} {}{}{}\n", run_name(run), print::word(run.state()), took.unwrap_or_default(), why.unwrap_or_default())
}

/// The end of what the failed step printed.
fn failure(run: &Run) -> String {
    let Some(step) = run.steps.last().filter(|_| run.state() == RunState::Failed) else { return String::new() };
    let lines: Vec<&str> = step.output.lines().collect();
    let mut text: String =
        lines[lines.len().saturating_sub(FAILURE_LINES)..].iter().map(|line| format!("| {line}\n")).collect();
    if !explanation(run).contains(&step.error) {
        text += &format!("step {}: {}\n", step.step, step.error);
    }
    print::indented(&format!("{text}See `quoron runs {0}` and `quoron logs {0}`.", run_name(run)))
}

#[derive(Args)]
pub struct Cancel {
    /// Without a number: the oldest run that has not ended
    #[arg(value_name = "TASK[.RUN]")]
    run: RunName,
    /// End the run without waiting for its agent, which may still be executing it
    #[arg(long)]
    force: bool,
}

impl Cancel {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let RunName { task, number } = self.run;
        let request = CancelRunRequest { task, number: number.unwrap_or(0), force: self.force, ..Default::default() };
        let run = session.client()?.cancel_run(request).await?;
        match run.state() {
            _ if session.json() => print::message(&run),
            RunState::Running => print::text(&format!("{} is being stopped", run_name(&run))),
            RunState::Unknown => print::text(&format!(
                "{} will be stopped when its agent returns; `--force` ends it without waiting",
                run_name(&run)
            )),
            _ => print::text(&summary(&run)),
        }
    }
}

#[derive(Args)]
pub struct Hold {
    /// Default: the whole cluster
    #[arg(value_parser = not_blank)]
    task: Option<String>,
}

impl Hold {
    pub async fn pause(self, session: &Session) -> Result<()> {
        let task = self.task.clone().unwrap_or_default();
        let resume = format!("quoron resume {task}");
        session.client()?.pause(PauseRequest { task, ..Default::default() }).await?;
        self.confirm(session, "Paused", &format!(" Running work finishes; `{}` ends the pause.", resume.trim_end()))
    }

    pub async fn resume(self, session: &Session) -> Result<()> {
        session
            .client()?
            .resume(ResumeRequest { task: self.task.clone().unwrap_or_default(), ..Default::default() })
            .await?;
        self.confirm(session, "Resumed", "")
    }

    fn confirm(&self, session: &Session, done: &str, advice: &str) -> Result<()> {
        if session.json() {
            return print::json(&serde_json::json!({}));
        }
        print::text(&format!("{done} {}.{advice}", self.task.as_deref().unwrap_or("the cluster")))
    }
}
