//! The settings of an agent, embedded or of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use quoron_proto::STEP_KINDS;
use quoron_proto::v1::{Step, Task};
use quoron_taskfile::scalar::{parse_bool, parse_duration, parse_size};
use quoron_taskfile::suggestion;

use super::layers::Layers;
use super::{AgentArgs, Environment, Log, Secret, network, positive_count, positive_duration};

/// What both kinds of agent take. Only what was configured is set.
#[derive(Clone, Debug)]
pub struct Agent {
    pub lease: Option<Duration>,
    pub kill_grace: Option<Duration>,
    pub stop_wait: Option<Duration>,
    pub max_connections: Option<usize>,
    pub output_budget_bytes: Option<u64>,
    pub host: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Beside or in place of the machine's own, in thousandths.
    pub resources: BTreeMap<String, u64>,
    pub dedicated: bool,
    /// Empty: all.
    pub step_kinds: Vec<String>,
    /// URLs by name.
    pub datasources: BTreeMap<String, Secret>,
    /// By name in lower case.
    pub secrets: BTreeMap<String, Secret>,
}

/// Everything that `quoron agent` was told, checked.
#[derive(Clone, Debug)]
pub struct AgentConfig {
    pub name: String,
    pub data_dir: PathBuf,
    pub agent: Agent,
    pub log: Log,
}

impl AgentConfig {
    /// Reads files, and changes none.
    pub fn load(args: &AgentArgs, environment: &Environment) -> Result<Self> {
        let mut layers = Layers::load(&args.locations, environment)?;
        args.apply_to(&mut layers)?;
        let name = super::name(&layers, "agent.name")?;
        let data_dir = match layers.path("agent.data_dir")? {
            Some(folder) => folder,
            None => super::data_dir(&layers, environment)?.join("agents").join(&name),
        };
        Ok(Self { name, data_dir, log: Log::from_layers(&layers)?, agent: Agent::from_layers(layers)? })
    }
}

impl Agent {
    pub(super) fn from_layers(mut layers: Layers) -> Result<Self> {
        let amount = |(name, text): (String, String)| match quoron_proto::quantity::parse(&text) {
            Ok(amount) => Ok((name, amount)),
            Err(problem) => Err(anyhow!("the agent's resource {name} {problem}")),
        };
        Ok(Self {
            lease: layers.get("agent.lease", positive_duration)?,
            kill_grace: layers.get("agent.kill_grace", parse_duration)?,
            stop_wait: layers.get("agent.stop_wait", parse_duration)?,
            max_connections: layers.get("agent.max_connections", positive_count)?,
            output_budget_bytes: layers.get("agent.output_budget", parse_size)?,
            host: layers.get("agent.host", network::parse_name)?,
            dedicated: layers.get("agent.dedicated", parse_bool)?.unwrap_or(false),
            step_kinds: layers.get("agent.step_kinds", parse_step_kinds)?.unwrap_or_default(),
            labels: checked_labels(layers.take_pairs("labels"))?,
            resources: layers.take_pairs("resources").into_iter().map(amount).collect::<Result<_>>()?,
            datasources: layers.datasources,
            secrets: layers.secrets,
        })
    }

    /// `token` is masked in the steps' output.
    pub(crate) fn config(&self, name: &str, data_dir: PathBuf, token: &Secret) -> quoron_agent::Config {
        let exposed = |secrets: &BTreeMap<String, Secret>| {
            secrets.iter().map(|(name, secret)| (name.clone(), secret.expose().to_owned())).collect()
        };
        let defaults = quoron_agent::Config::new(name, data_dir);
        quoron_agent::Config {
            lease: self.lease.unwrap_or(defaults.lease),
            kill_grace: self.kill_grace.unwrap_or(defaults.kill_grace),
            stop_wait: self.stop_wait.unwrap_or(defaults.stop_wait),
            max_connections: self.max_connections.unwrap_or(defaults.max_connections),
            output_budget_bytes: self.output_budget_bytes.unwrap_or(defaults.output_budget_bytes),
            host: self.host.clone().unwrap_or(defaults.host),
            labels: self.labels.clone(),
            capacity: defaults.capacity.clone().into_iter().chain(self.resources.clone()).collect(),
            dedicated: self.dedicated,
            step_kinds: self.step_kinds.clone(),
            datasources: exposed(&self.datasources),
            secrets: exposed(&self.secrets),
            hidden: vec![token.expose().to_owned()],
            ..defaults
        }
    }
}

/// A label that no task could ask for is a mistake.
fn checked_labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let steps = vec![Step { shell: "true".to_owned(), ..Default::default() }];
    let task = Task { name: "task".to_owned(), agent_labels: labels.clone(), steps, ..Default::default() };
    quoron_engine::validate::task(Some(task))
        .map_err(|refusal| anyhow!("the agent's labels are refused: {refusal}"))?;
    Ok(labels)
}

/// An empty list is refused, as the agent would read it as all kinds.
fn parse_step_kinds(text: &str) -> Result<Vec<String>, String> {
    let known = |kind: String| match STEP_KINDS.contains(&kind.as_str()) {
        true => Ok(kind),
        false => Err(format!("{kind:?} is no kind of step; {}", suggestion(&kind, STEP_KINDS))),
    };
    text.split(',').map(|kind| kind.trim().to_ascii_lowercase()).map(known).collect()
}
