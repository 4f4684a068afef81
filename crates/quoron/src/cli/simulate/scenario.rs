//! From flags, files and a cluster to what the simulator is given.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use quoron_client::Client;
use quoron_engine::limits::MAX_DURATION;
use quoron_engine::simulation::Scenario;
use quoron_engine::time::{MINUTE, Micros};
use quoron_proto::agent::Profile;
use quoron_proto::quantity;
use quoron_proto::v1::{
    AgentState, ApplyTasksRequest, GetDurationsRequest, GetSettingsRequest, ListPoolsRequest, ListTasksRequest, Task,
};
use quoron_schedule::Zone;
use quoron_taskfile::scalar::parse_duration;

use super::Simulate;
use crate::cli::agents::all_agents;
use crate::cli::apply::read_task_files;
use crate::cli::print;
use crate::cli::session::Session;
use crate::cli::tasks::all_tasks;

const MAX_CALLS: usize = 32;
const UNLIMITED: u64 = u64::MAX / 2;

fn length(duration: std::time::Duration) -> Result<Micros> {
    let length = Micros::try_from(duration.as_micros()).ok().filter(|length| *length <= 10 * MAX_DURATION);
    length.context("a time in a simulation is at most ten years")
}

impl Simulate {
    pub(super) async fn scenario(&self, session: &Session) -> Result<Scenario> {
        let start = self
            .from
            .as_ref()
            .map_or_else(|| Ok(Utc::now()), |time| Zone::default().parse_time(time))?
            .timestamp_micros();
        let mut scenario =
            Scenario { start, end: start + length(self.length)?, run: self.run.clone(), ..Scenario::default() };
        let client = (self.files.is_empty() || self.recorded).then(|| session.client()).transpose()?;
        scenario.tasks = match &client {
            Some(client) if self.files.is_empty() => {
                ApplyTasksRequest { tasks: all_tasks(client, ListTasksRequest::default()).await?, ..Default::default() }
            }
            _ => read_task_files(&self.files)?.request,
        };
        self.keep_chosen(&mut scenario.tasks.tasks)?;
        match &client {
            Some(client) => add_cluster(client, &mut scenario).await?,
            None => add_one_agent(&mut scenario),
        }
        scenario.concurrent = self.concurrent.or(scenario.concurrent);
        self.set_resources(&mut scenario)?;
        self.set_lengths(&mut scenario)?;
        Ok(scenario)
    }

    /// A task's runs depend on its whole part of the graph, above and below.
    fn keep_chosen(&self, tasks: &mut Vec<Task>) -> Result<()> {
        if self.targets.names.is_empty() && self.targets.selector.is_none() {
            return Ok(());
        }
        let mut neighbours: HashMap<&str, Vec<&str>> = tasks.iter().map(|task| (&*task.name, Vec::new())).collect();
        for name in &self.targets.names {
            ensure!(neighbours.contains_key(&**name), "there is no task {name:?}");
        }
        for (child, parent) in tasks.iter().flat_map(|task| task.after.iter().map(|edge| (&*task.name, &*edge.task))) {
            neighbours.entry(child).or_default().push(parent);
            neighbours.entry(parent).or_default().push(child);
        }
        let mut next: Vec<&str> = self.targets.names.iter().map(String::as_str).collect();
        if let Some(selector) = &self.targets.selector {
            let selector = quoron_engine::Selector::parse("selector", selector)?;
            next.extend(tasks.iter().filter(|task| selector.matches(&task.labels)).map(|task| &*task.name));
        }
        let mut chosen = HashSet::new();
        while let Some(name) = next.pop() {
            if chosen.insert(name.to_owned()) {
                next.extend(&neighbours[name]);
            }
        }
        tasks.retain(|task| chosen.contains(&task.name));
        Ok(())
    }

    fn set_resources(&self, scenario: &mut Scenario) -> Result<()> {
        for (name, text) in &self.resources {
            let amount = quantity::parse(text).map_err(|problem| anyhow!("--resource {name} {problem}"))?;
            match scenario.tasks.pools.get_mut(name) {
                Some(capacity) => capacity.clone_from(text),
                None => {
                    let is_claimed = scenario.tasks.tasks.iter().any(|task| task.resources.contains_key(name));
                    ensure!(is_claimed, "--resource: no task claims {name:?}, so its size would change nothing");
                    scenario.agents.iter_mut().for_each(|agent| agent.capacity.extend([(name.clone(), amount)]));
                }
            }
        }
        Ok(())
    }

    fn set_lengths(&self, scenario: &mut Scenario) -> Result<()> {
        let mut default = None;
        for given in &self.durations {
            let (task, text) = given.split_once('=').map_or((None, &**given), |(task, text)| (Some(task), text));
            let read = |path| std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"));
            let text = text.strip_prefix('@').map_or_else(|| Ok(text.to_owned()), read)?;
            let words = text.split(|letter: char| letter == ',' || letter == '\u{feff}' || letter.is_whitespace());
            let parse = |word| length(parse_duration(word).map_err(|problem| anyhow!("--duration: {problem}"))?);
            let lengths = words.filter(|word| !word.is_empty()).map(parse).collect::<Result<Vec<_>>>()?;
            match (task, &lengths[..]) {
                (Some(task), [_, ..]) => {
                    ensure!(
                        scenario.tasks.tasks.iter().any(|known| known.name == task),
                        "--duration: there is no task {task:?}"
                    );
                    scenario.lengths.insert(task.to_owned(), lengths);
                }
                (None, [one]) => default = Some(*one),
                _ => anyhow::bail!("--duration takes one time for all tasks, or TASK= and one or more times"),
            }
        }
        let names = scenario.tasks.tasks.iter().map(|task| &task.name);
        let unknown: Vec<String> = names.filter(|name| !scenario.lengths.contains_key(*name)).cloned().collect();
        if default.is_none() && !unknown.is_empty() {
            let names = quoron_engine::listed(unknown.iter().map(String::as_str), ", ");
            print::note(&format!("Assuming 1m a run for {names}; --duration says otherwise."));
        }
        scenario.lengths.extend(unknown.into_iter().map(|name| (name, vec![default.unwrap_or(MINUTE)])));
        scenario.is_learned = true;
        Ok(())
    }
}

/// Offline there is one agent, which suits every task and has enough of everything.
fn add_one_agent(scenario: &mut Scenario) {
    let ApplyTasksRequest { tasks, pools, .. } = &mut scenario.tasks;
    tasks.iter_mut().for_each(|task| (task.agent, task.agent_labels) = Default::default());
    let claimed = tasks.iter().flat_map(|task| task.resources.keys()).filter(|name| !pools.contains_key(*name));
    let capacity = claimed.map(|name| (name.clone(), UNLIMITED)).collect();
    scenario.agents = vec![Profile { name: "simulated".to_owned(), capacity, ..Profile::default() }];
}

async fn add_cluster(client: &Client, scenario: &mut Scenario) -> Result<()> {
    scenario.concurrent = client.get_settings(GetSettingsRequest {}).await?.concurrent;
    for pool in client.list_pools(ListPoolsRequest {}).await?.pools {
        scenario.tasks.pools.entry(pool.name).or_insert(pool.capacity);
    }
    let agents = all_agents(client, String::new()).await?.into_iter();
    for agent in agents.filter(|agent| agent.state() == AgentState::Alive && !agent.drained) {
        let capacity =
            agent.resources.iter().map(|it| (it.name.clone(), quantity::parse(&it.capacity).unwrap_or(0))).collect();
        let (name, labels, dedicated) = (agent.name, agent.labels, agent.dedicated);
        scenario.agents.push(Profile { name, labels, dedicated, capacity, ..Profile::default() });
    }
    let recorded = stream::iter(&scenario.tasks.tasks).map(|task| async {
        let samples = match client.get_durations(GetDurationsRequest { task: task.name.clone() }).await {
            // A proposed file may have new tasks.
            Err(error) if error.code() == tonic::Code::NotFound => Vec::new(),
            answer => answer?.samples,
        };
        let lengths = samples.into_iter().map(|sample| length(quoron_proto::time::duration(Some(sample))));
        Ok::<_, anyhow::Error>((task.name.clone(), lengths.collect::<Result<Vec<_>>>()?))
    });
    let mut lengths: BTreeMap<String, Vec<Micros>> = recorded.buffer_unordered(MAX_CALLS).try_collect().await?;
    lengths.retain(|_, lengths| !lengths.is_empty());
    scenario.lengths = lengths;
    Ok(())
}
