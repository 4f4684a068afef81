//! The flags that override configuration.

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
    /// The server's data folder [env: QUORON_DATA_DIR] [default: ~/.local/state/quoron]
    #[arg(long, global = true, value_name = "DIR", display_order = 101)]
    pub data_dir: Option<PathBuf>,
    /// A file that holds the cluster's secret, in place of QUORON_SECRET
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub secret_file: Option<PathBuf>,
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
    /// A task file to apply. Each content is applied once, so a restart undoes no later edit
    #[arg(long, value_name = "FILE")]
    pub tasks: Option<PathBuf>,
    /// A database for SQL steps; may be repeated
    #[arg(long = "datasource", value_name = "NAME=URL")]
    pub datasources: Vec<Secret>,
    /// Found a cluster of these servers, this one among them
    #[arg(long, value_name = "NAME=HOST:PORT,...")]
    pub peers: Option<String>,
    /// Allow listening beyond loopback without encryption
    #[arg(long)]
    pub plaintext: bool,
    /// Execute no steps on this server
    #[arg(long)]
    pub no_agent: bool,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<String>,
    /// A level, or a filter such as info,openraft=debug [default: info]
    #[arg(long, value_name = "FILTER")]
    pub log_level: Option<String>,
    #[command(flatten)]
    pub locations: Locations,
}

impl ServeArgs {
    pub(super) fn apply_to(&self, layers: &mut Layers) -> Result<()> {
        layers.set("server.name", self.name.as_ref(), "--name");
        layers.set("server.listen", self.listen.as_ref(), "--listen");
        layers.set("server.tasks", self.tasks.as_ref(), "--tasks");
        layers.set("server.peers", self.peers.as_ref(), "--peers");
        layers.set("server.plaintext", self.plaintext.then_some("true"), "--plaintext");
        layers.set("agent.enabled", self.no_agent.then_some("false"), "--no-agent");
        layers.set("log.format", self.log_format.as_ref(), "--log-format");
        layers.set("log.level", self.log_level.as_ref(), "--log-level");
        for datasource in &self.datasources {
            let (name, url) = datasource.expose().split_once('=').unwrap_or_default();
            layers.set_datasource(name, url).context("--datasource takes NAME=URL")?;
        }
        Ok(())
    }
}
