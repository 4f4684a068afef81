//! `agents` and `drain`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use quoron_client::Client;
use quoron_proto::v1::{Agent, AgentState, DrainAgentRequest, ListAgentsRequest};

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::not_blank;

const PAGE_SIZE: i32 = 1000;
const DRAIN_POLL: Duration = Duration::from_millis(200);

pub async fn all_agents(client: &Client, selector: String) -> Result<Vec<Agent>> {
    let mut request = ListAgentsRequest { page_size: PAGE_SIZE, selector, ..Default::default() };
    let mut agents = Vec::new();
    loop {
        let page = client.list_agents(request.clone()).await?;
        agents.extend(page.agents);
        if page.next_page_token.is_empty() {
            return Ok(agents);
        }
        request.page_token = page.next_page_token;
    }
}

fn state(agent: &Agent) -> String {
    let mut parts = vec![match agent.silent_time {
        Some(_) if agent.state() == AgentState::Silent => format!("silent since {}", time::relative(agent.silent_time)),
        _ => print::words(agent.state()),
    }];
    parts.extend(agent.drained.then(|| if agent.running > 0 { "draining" } else { "drained" }.to_owned()));
    parts.extend(agent.dedicated.then(|| "dedicated".to_owned()));
    parts.join(", ")
}

#[derive(Args)]
pub struct Agents {
    /// Only agents with these labels, as in zone=a,!gpu
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

impl Agents {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let none = if self.selector.is_some() { "No agent matches." } else { "No agents: `quoron agent` starts one." };
        let agents = all_agents(&session.client()?, self.selector.unwrap_or_default()).await?;
        if session.json() {
            return print::list("agents", &agents);
        }
        if agents.is_empty() {
            print::note(none);
            return Ok(());
        }
        let mut table =
            Table::new(&["NAME", "STATE", "RUNS", "IN USE", "HOST", "STEPS", "DATASOURCES", "SECRETS", "LABELS"]);
        for agent in &agents {
            let labels: Vec<String> = agent.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let used: Vec<String> =
                agent.resources.iter().map(|it| format!("{} {}/{}", it.name, it.used, it.capacity)).collect();
            table.dashed_row(&[
                &agent.name,
                &state(agent),
                &agent.running.to_string(),
                &used.join(", "),
                &agent.host,
                &if agent.step_kinds.is_empty() { "all".to_owned() } else { agent.step_kinds.join(",") },
                &agent.datasources.join(","),
                &agent.secrets.join(","),
                &labels.join(","),
            ]);
        }
        print::text(&table.to_string())
    }
}

#[derive(Args)]
pub struct Drain {
    #[arg(value_parser = not_blank)]
    agent: String,
    /// Give it new runs again
    #[arg(long)]
    undo: bool,
    /// Wait until it has no runs left
    #[arg(short, long, conflicts_with = "undo")]
    wait: bool,
}

impl Drain {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, name) = (session.client()?, self.agent);
        let request = DrainAgentRequest { name: name.clone(), undo: self.undo, ..Default::default() };
        let mut agent = client.drain_agent(request).await?;
        if self.wait && agent.running > 0 {
            print::note(&format!("Waiting for {} on {name}.", print::count(agent.running, "run")));
        }
        while self.wait && agent.running > 0 {
            tokio::time::sleep(DRAIN_POLL).await;
            let mut agents = all_agents(&client, String::new()).await?.into_iter();
            let drained = agents.find(|agent| agent.name == name && agent.drained);
            agent = drained.with_context(|| format!("the drain of {name} was undone meanwhile"))?;
        }
        match agent.running {
            _ if session.json() => print::message(&agent),
            _ if self.undo => print::text(&format!("{name} takes new runs again.")),
            0 => print::text(&format!("{name} is drained. `quoron drain {name} --undo` gives it runs again.")),
            runs => print::text(&format!("{name} takes no new runs, and has {} left.", print::count(runs, "run"))),
        }
    }
}
