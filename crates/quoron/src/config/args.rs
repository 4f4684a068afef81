//! The flags that override configuration.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::Secret;
use super::layers::Layers;

/// Where a server keeps things. Clients look there for its secret.
#[derive(Args, Clone, Debug, Default)]
pub struct Locations {
    /// The configuration file [env: QUORON_CONFIG]
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub config: Option<PathBuf>,
    /// The data folder [env: QUORON_DATA_DIR] [default: ~/.local/state/quoron]
    #[arg(long, global = true, value_name = "DIR", display_order = 101)]
    pub data_dir: Option<PathBuf>,
    /// A file that holds the cluster's secret, in place of QUORON_SECRET
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub secret_file: Option<PathBuf>,
    /// Use TLS, and trust the CA certificates in this file in place of the system's [env: QUORON_TLS_CA]
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub tls_ca: Option<PathBuf>,
}

/// Run a server
#[derive(Args, Clone, Debug, Default)]
pub struct ServeArgs {
    /// This server's name in the cluster [default: the host name]
    #[arg(long)]
    pub name: Option<String>,
    /// Where to listen [default: 127.0.0.1:7480, or this server's entry in --peers]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Also serve on this Unix socket, for clients at unix:PATH
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// A task file to apply. Each content is applied once, so a restart undoes no later edit
    #[arg(long, value_name = "FILE")]
    pub tasks: Option<PathBuf>,
    /// Found a cluster of these servers, this one among them
    #[arg(long, value_name = "NAME=HOST:PORT,...")]
    pub peers: Option<String>,
    /// Join the cluster of any of these servers. Once the data folder is a member, this changes nothing
    #[arg(long, value_name = "HOST:PORT,...")]
    pub join: Option<String>,
    /// Where the other servers reach this one [default: its entry in --peers, or --listen]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// Allow listening and calling peers beyond loopback without encryption
    #[arg(long)]
    pub plaintext: bool,
    #[command(flatten)]
    pub tls: super::TlsArgs,
    /// Execute no steps on this server
    #[arg(long)]
    pub no_agent: bool,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub locations: Locations,
}

/// Run an agent, which executes steps for the servers of --addr
#[derive(Args, Clone, Debug, Default)]
#[command(after_help = "Without --data-dir, an agent keeps its identity in agents/NAME under the default data folder.")]
pub struct AgentArgs {
    /// This agent's name in the cluster [default: the host name]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub locations: Locations,
}

/// What both a server and an agent take.
#[derive(Args, Clone, Debug, Default)]
pub struct CommonArgs {
    /// A database for SQL steps; may be repeated
    #[arg(long = "datasource", value_name = "NAME=URL")]
    pub datasources: Vec<Secret>,
    /// A secret that steps can ask for, read from a file; may be repeated
    #[arg(long = "step-secret", value_name = "NAME=FILE")]
    pub step_secrets: Vec<Secret>,
    /// A label of the agent, for tasks' agent_labels; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<String>,
    /// What runs can claim of the agent, as in gpu=2; may be repeated [default: the machine's cpu and memory]
    #[arg(long = "resource", value_name = "NAME=AMOUNT")]
    pub resources: Vec<String>,
    /// Take only scheduled work that is addressed to this agent
    #[arg(long)]
    pub dedicated: bool,
    /// The kinds of step to execute, of shell, exec, sql, http and handler [default: all]
    #[arg(long, value_name = "KIND,...")]
    pub step_kinds: Option<String>,
    /// Agents with the same host are taken to see the same local files [default: the host name]
    #[arg(long)]
    pub host: Option<String>,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<String>,
    /// A level, or a filter such as info,openraft=debug [default: info]
    #[arg(long, value_name = "FILTER")]
    pub log_level: Option<String>,
}

impl ServeArgs {
    pub(super) fn apply_to(&self, layers: &mut Layers) -> Result<()> {
        layers.set("server.name", self.name.as_ref(), "--name");
        layers.set("server.listen", self.listen.as_ref(), "--listen");
        layers.set("server.socket", self.socket.as_ref(), "--socket");
        self.tls.apply_to(layers);
        layers.set("server.tasks", self.tasks.as_ref(), "--tasks");
        layers.set("server.peers", self.peers.as_ref(), "--peers");
        layers.set("server.join", self.join.as_ref(), "--join");
        layers.set("server.advertise", self.advertise.as_ref(), "--advertise");
        layers.set("server.plaintext", self.plaintext.then_some("true"), "--plaintext");
        layers.set("agent.enabled", self.no_agent.then_some("false"), "--no-agent");
        self.common.apply_to(layers)
    }
}

impl AgentArgs {
    pub(super) fn apply_to(&self, layers: &mut Layers) -> Result<()> {
        layers.set("agent.name", self.name.as_ref(), "--name");
        layers.set("agent.data_dir", self.locations.data_dir.as_ref(), "--data-dir");
        self.common.apply_to(layers)
    }
}

impl CommonArgs {
    fn apply_to(&self, layers: &mut Layers) -> Result<()> {
        layers.set("agent.dedicated", self.dedicated.then_some("true"), "--dedicated");
        layers.set("agent.step_kinds", self.step_kinds.as_ref(), "--step-kinds");
        layers.set("agent.host", self.host.as_ref(), "--host");
        layers.set("log.format", self.log_format.as_ref(), "--log-format");
        layers.set("log.level", self.log_level.as_ref(), "--log-level");
        for datasource in &self.datasources {
            let (name, url) = datasource.expose().split_once('=').unwrap_or_default();
            layers.set_datasource(name, url).context("--datasource takes NAME=URL")?;
        }
        for labels in &self.labels {
            layers.set_pairs("labels", labels).context("--label")?;
        }
        for resources in &self.resources {
            layers.set_pairs("resources", resources).context("--resource")?;
        }
        for (secret, position) in self.step_secrets.iter().zip(1..) {
            // Neither part is shown, as the secret itself may have been put in its place.
            let origin = format!("--step-secret number {position}");
            let (name, path) = secret.expose().split_once('=').with_context(|| format!("{origin} is not NAME=FILE"))?;
            let text = fs::read_to_string(path).with_context(|| format!("cannot read the file of {origin}"))?;
            let value = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            layers.set_secret(name, value).context(origin)?;
        }
        Ok(())
    }
}
