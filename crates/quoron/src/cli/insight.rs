//! `why` and `check`.

use anyhow::Result;
use clap::Args;
use quoron_proto::v1::{CheckTasksRequest, ExplainTaskRequest, Finding, FindingKind, PolicyCost};

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::{Targets, not_blank};

/// Advice that fits this many tasks word for word is given once, with their names.
const GROUP_FROM: usize = 4;
const SHOWN_NAMES: usize = 10;

#[derive(Args)]
pub struct Why {
    #[arg(value_parser = not_blank)]
    task: String,
    /// Ask about the last fire at or before this time, date or time of day, in the task's zone
    #[arg(long, value_name = "TIME", value_parser = not_blank)]
    at: Option<String>,
}

impl Why {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let request = ExplainTaskRequest { task: self.task, at: self.at.unwrap_or_default() };
        let response = session.client()?.explain_task(request).await?;
        if session.json() { print::message(&response) } else { print::text(&response.sentences.join("\n")) }
    }
}

/// `first` heads the column that names each row.
pub fn costs_table<'a>(first: &str, rows: impl Iterator<Item = (&'a str, &'a PolicyCost)>) -> String {
    let mut table = Table::new(&[first, "RAN", "BESIDE ANOTHER", "DROPPED", "REPLACED", "LONGEST DELAY"]);
    for (name, cost) in rows {
        let counts = [cost.ran.into(), cost.ran_beside_another.into(), cost.dropped, cost.replaced.into()];
        let [ran, beside, dropped, replaced] = counts.map(|count: u64| count.to_string());
        table.dashed_row(&[name, &ran, &beside, &dropped, &replaced, &time::span(cost.longest_delay)]);
    }
    table.to_string()
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    targets: Targets,
}

impl Check {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, Targets { names, selector }) = (session.client()?, self.targets);
        let mut request = CheckTasksRequest { names, selector: selector.unwrap_or_default(), ..Default::default() };
        let (mut findings, mut progress) = (Vec::new(), print::Progress::new());
        loop {
            progress.show(format_args!("Checking; {} findings so far", findings.len()));
            let page = client.check_tasks(request.clone()).await?;
            findings.extend(page.findings);
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        drop(progress);
        if session.json() { print::list("findings", &findings) } else { print::text(&report(findings)) }
    }
}

fn report(mut findings: Vec<Finding>) -> String {
    // What may merely happen comes after what is happening.
    findings.sort_by(|a, b| {
        (a.kind() == FindingKind::NoTimeout, a.kind, &a.message).cmp(&(
            b.kind() == FindingKind::NoTimeout,
            b.kind,
            &b.message,
        ))
    });
    let mut text = String::new();
    for alike in findings.chunk_by(|a, b| (&a.message, &a.costs) == (&b.message, &b.costs)) {
        for group in alike.chunks(if alike.len() < GROUP_FROM { 1 } else { alike.len() }) {
            let names: Vec<&str> = group.iter().take(SHOWN_NAMES).map(|finding| &*finding.task).collect();
            let more = if group.len() > SHOWN_NAMES {
                format!(" and {} more", group.len() - SHOWN_NAMES)
            } else {
                String::new()
            };
            text += &format!("{}{more}: {}\n", names.join(", "), group[0].message);
            if !group[0].costs.is_empty() {
                text += &print::indented(&costs_table(
                    "WITH OVERLAP",
                    group[0].costs.iter().map(|cost| (&*cost.policy, cost)),
                ));
            }
        }
    }
    if text.is_empty() { "Nothing to advise.".to_owned() } else { text }
}
