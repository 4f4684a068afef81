//! `runs` and `truncate`.

use std::fmt::Write;

use anyhow::{Result, ensure};
use clap::Args;
use quoron_client::Client;
use quoron_proto::v1::{
    GetRunRequest, ListDaySummariesRequest, ListRunsRequest, Run, StatementResult, StepResult, TruncateJournalsRequest,
    WaitReason,
};

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::{RunName, Targets};

const PAGE_SIZE: usize = 1000;
const DEFAULT_JSON_RECORDS: usize = 1000;
const DEFAULT_TABLE_RECORDS: usize = 20;

pub fn run_name(run: &Run) -> String {
    format!("{}.{}", run.task, run.number)
}

/// Why a run waits, failed or was dropped.
pub fn explanation(run: &Run) -> String {
    match &run.dropped {
        _ if !run.message.is_empty() => run.message.clone(),
        Some(fires) => format!("{} {}", print::count(fires.count, "fire"), print::words(fires.reason())),
        None if run.wait_reason() != WaitReason::Unspecified => {
            format!("waiting ({})", print::words(run.wait_reason()))
        }
        None => String::new(),
    }
}

/// How a run stands, in one line.
pub fn summary(run: &Run) -> String {
    let took = run.end_time.and(run.start_time).map(|_| format!(" after {}", time::of_run(run)));
    let why = Some(explanation(run)).filter(|why| !why.is_empty()).map(|why| format!(": {why}"));
    format!("{} {}{}{}\n", run_name(run), print::words(run.state()), took.unwrap_or_default(), why.unwrap_or_default())
}

#[derive(Args)]
pub struct Runs {
    #[arg(value_name = "TASK[.RUN]")]
    run: RunName,
    /// How many of the newest records to list [default: 20, or 1000 in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List every record
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// List the outcomes of each day in UTC, in place of the records
    #[arg(long)]
    days: bool,
}

impl Runs {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, RunName { task, number }) = (session.client()?, self.run);
        if self.days {
            ensure!(number.is_none(), "--days sums up a task, not a run: write `quoron runs {task} --days`");
            return days(session, &client, task, self.limit).await;
        }
        if let Some(number) = number {
            let run = client.get_run(GetRunRequest { task, number }).await?;
            return if session.json() { print::message(&run) } else { print::text(&details(&run)?) };
        }
        let default = if session.json() { DEFAULT_JSON_RECORDS } else { DEFAULT_TABLE_RECORDS };
        let limit = if self.all { usize::MAX } else { self.limit.unwrap_or(default) };
        let (runs, more) = newest(&client, &task, limit).await?;
        if session.json() {
            print::list("runs", &runs)?;
        } else if runs.is_empty() && !more {
            print::note(&format!("The journal is empty. `quoron run {task}` starts a run."));
        } else {
            print::text(&table(&runs).to_string())?;
        }
        if more && self.limit.is_none() {
            print::note("There are older records: use --all or -n.");
        }
        Ok(())
    }
}

async fn days(session: &Session, client: &Client, task: String, limit: Option<usize>) -> Result<()> {
    let mut days = client.list_day_summaries(ListDaySummariesRequest { task }).await?.days;
    days.truncate(limit.unwrap_or(usize::MAX));
    if session.json() {
        return print::list("days", &days);
    }
    let mut table = Table::new(&["DAY (UTC)", "LONGEST", "OUTCOMES"]);
    for day in &days {
        table.dashed_row(&[
            &day.date,
            &time::span(day.longest_duration),
            &print::outcomes(day.counts.unwrap_or_default()),
        ]);
    }
    print::text(&table.to_string())
}

/// Up to `limit` records, and whether there are more.
async fn newest(client: &Client, task: &str, limit: usize) -> Result<(Vec<Run>, bool)> {
    let mut request = ListRunsRequest { task: task.to_owned(), ..Default::default() };
    let mut runs = Vec::new();
    loop {
        request.page_size = (limit - runs.len()).clamp(1, PAGE_SIZE) as i32;
        let page = client.list_runs(request.clone()).await?;
        runs.extend(page.runs);
        let more = !page.next_page_token.is_empty() || runs.len() > limit;
        if !more || runs.len() >= limit {
            runs.truncate(limit);
            return Ok((runs, more));
        }
        request.page_token = page.next_page_token;
    }
}

fn table(runs: &[Run]) -> Table {
    let mut table = Table::new(&["RUN", "STATE", "CAUSE", "SCHEDULED", "TOOK", "AGENT", "NOTE"]);
    for run in runs {
        let note = explanation(run);
        table.row(&[
            run.number.to_string(),
            print::words(run.state()),
            print::words(run.cause()),
            time::full(run.scheduled_time),
            time::of_run(run),
            run.agent.clone(),
            note.lines().next().unwrap_or_default().to_owned(),
        ]);
    }
    table
}

fn details(run: &Run) -> Result<String> {
    let mut facts = Table::default();
    facts.fact("Run", run_name(run));
    facts.fact("State", print::words(run.state()));
    facts.fact("Note", explanation(run));
    facts.fact("Cause", print::words(run.cause()));
    facts.fact("Scheduled", time::full(run.scheduled_time));
    if let Some(fires) = &run.dropped {
        facts.fact(
            "Fires",
            format!("{}, from {} to {}", fires.count, time::full(fires.first_time), time::full(fires.last_time)),
        );
    }
    facts.fact("Started", time::full(run.start_time));
    facts.fact("Took", time::of_run(run));
    facts.fact("Next attempt", time::full(run.retry_time));
    facts.fact("Agent", &run.agent);
    if run.attempts > 1 {
        facts.fact("Attempts", run.attempts.to_string());
    }
    for (name, value) in &run.params {
        facts.fact("Parameter", format!("{name}={value}"));
    }
    let mut text = facts.to_string();
    if run.omitted_steps > 0 {
        let omitted = print::count(run.omitted_steps, "earlier step");
        writeln!(text, "\n{omitted} left out; `quoron logs {}` covers all.", run_name(run))?;
    }
    for step in &run.steps {
        write!(text, "\n{}\n{}", step_heading(step, run.attempts), print::indented(&step_body(step)))?;
    }
    Ok(text)
}

fn step_heading(step: &StepResult, attempts: u32) -> String {
    let cpu = step.cpu_time.filter(|cpu| *cpu != Default::default());
    let parts = [
        Some(print::words(step.state())),
        step.start_time.map(|_| time::took(step.start_time, step.end_time)),
        (attempts > 1).then(|| format!("attempt {} on {}", step.attempt, step.agent)),
        step.exit_code.filter(|&code| code != 0).map(|code| format!("exit code {code}")),
        (step.http_status > 0).then(|| format!("HTTP {}", step.http_status)),
        step.changes.map(|changes| print::count(changes, "change")),
        cpu.map(|_| format!("{} CPU", time::span(cpu))),
        (step.peak_memory_bytes > 0).then(|| format!("{} MiB", step.peak_memory_bytes.div_ceil(1 << 20))),
    ];
    let kind = if step.cleanup { "Clean-up after step" } else { "Step" };
    format!("{kind} {} ({}): {}", step.step, step.id, parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn step_body(step: &StepResult) -> String {
    let mut text: String = step.statements.iter().map(statement).collect();
    text.extend(step.output.lines().map(|line| format!("| {line}\n")));
    if !step.error.is_empty() {
        text += &format!("error: {}\n", step.error);
    }
    if !step.diagnosis.is_empty() {
        text += &format!("when it was stopped:\n{}", print::indented(&step.diagnosis));
    }
    text
}

fn statement(result: &StatementResult) -> String {
    let mut heading = format!("{}. {}", result.statement, result.command);
    if let Some(rows) = result.rows_affected {
        heading += &format!(", {} affected", print::count(rows, "row"));
    }
    let mut table = Table::default();
    if !result.columns.is_empty() {
        heading += &format!(", {} returned", print::count(result.rows_returned, "row"));
        table.row(&result.columns);
        result.rows.iter().for_each(|row| table.row(&row.values));
    }
    format!("{heading}\n{}", print::indented(&format!("{table}{}", result.notices.join("\n"))))
}

#[derive(Args)]
pub struct Truncate {
    #[command(flatten)]
    targets: Targets,
    /// How many ended records to leave in each journal [default: as automatic truncation would]
    #[arg(long, value_name = "N")]
    keep: Option<u32>,
    /// Count the records, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl Truncate {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let request = TruncateJournalsRequest {
            names: self.targets.names,
            selector: self.targets.selector.unwrap_or_default(),
            keep: self.keep,
            validate_only: self.dry_run,
            ..Default::default()
        };
        let response = session.client()?.truncate_journals(request).await?;
        if session.json() {
            return print::message(&response);
        }
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        let (records, tasks) = (print::count(response.removed_records, "record"), print::count(response.tasks, "task"));
        print::text(&format!("{verb} {records} from {tasks}."))
    }
}
