//! The configuration of a server or an agent: one TOML file, overridden by variables and then by flags.

mod agent;
mod args;
mod environment;
mod layers;
mod logging;
mod network;
mod secret;
#[cfg(test)]
mod tests;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prost_reflect::DynamicMessage;
use quoron_proto::reflect::descriptor;
use quoron_proto::v1::Settings;
use quoron_taskfile::scalar::{self, parse_bool, parse_duration};
use quoron_tls::Security;

pub use agent::{Agent, AgentConfig};
pub use args::{AgentArgs, CommonArgs, Locations, ServeArgs};
pub use environment::Environment;
use layers::Layers;
pub use logging::{Log, LogFormat};
pub use network::Peer;
pub use secret::{Secret, client_token};
pub use tls::{Tls, TlsArgs, client_encryption};

/// Everything that `serve` was told, checked.
#[derive(Clone, Debug)]
pub struct Config {
    pub server: Server,
    /// Only what was configured is set.
    pub scheduler: Settings,
    pub raft: Raft,
    pub agent: Agent,
    pub log: Log,
    /// Accepted beside the secret, while that is being changed.
    pub extra_secret: Option<Secret>,
    /// Unset only for a lone server.
    secret: Option<Secret>,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub listen: SocketAddr,
    pub socket: Option<PathBuf>,
    pub tls: Option<Tls>,
    pub data_dir: PathBuf,
    /// All founding servers, this one among them. Empty for a lone server.
    pub peers: Vec<Peer>,
    /// Servers of the cluster to join.
    pub join: Vec<String>,
    /// Where peers reach it, if that is neither its entry in `peers` nor `listen`.
    pub advertise: Option<String>,
    pub plaintext: bool,
    pub tasks: Option<PathBuf>,
    pub embeds_agent: bool,
}

impl Server {
    /// How it calls its peers.
    pub fn security(&self) -> Security {
        match &self.tls {
            Some(tls) => Security::Tls(tls.trust.clone()),
            None if self.plaintext => Security::Plaintext,
            None => Security::Loopback,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Raft {
    pub heartbeat: Option<Duration>,
    pub election_timeout: Option<Duration>,
    pub snapshot_after_entries: Option<u64>,
}

impl Config {
    /// Reads files, and changes none.
    pub fn load(args: &ServeArgs, environment: &Environment) -> Result<Self> {
        let mut layers = Layers::load(&args.locations, environment)?;
        args.apply_to(&mut layers)?;
        let server = server(&layers, environment)?;
        let secret = secret::configured(&args.locations, &layers, environment)?;
        if secret.is_none() && !(server.peers.is_empty() && server.join.is_empty()) {
            bail!(
                "the servers of a cluster need a shared secret: make one with `openssl rand -hex 32`, \
                 and give it to each of them in QUORON_SECRET or with --secret-file"
            );
        }
        Ok(Self {
            server,
            scheduler: scheduler(&layers)?,
            extra_secret: secret::extra(&layers, environment)?,
            raft: Raft {
                heartbeat: layers.get("raft.heartbeat", positive_duration)?,
                election_timeout: layers.get("raft.election_timeout", positive_duration)?,
                snapshot_after_entries: layers.get("raft.snapshot_after_entries", positive_count)?,
            },
            log: Log::from_layers(&layers)?,
            agent: Agent::from_layers(layers)?,
            secret,
        })
    }

    /// The cluster's secret. A lone server that was given none has one in its data folder, or else draws a new one.
    pub fn secret(&self) -> Result<Secret> {
        self.secret.clone().map_or_else(|| secret::read_or_draw(&self.server.data_dir), Ok)
    }

    /// Saves a secret that was drawn. Call it with the data folder locked, so that a refused start leaves none there.
    pub fn keep_secret(&self, secret: &Secret) -> Result<()> {
        if self.secret.is_some() { Ok(()) } else { secret::keep(&self.server.data_dir, secret) }
    }
}

/// Those that `serve` would use, for the commands that work on a stopped server's folder.
pub fn name_and_data_dir(args: &ServeArgs, environment: &Environment) -> Result<(String, PathBuf)> {
    let mut layers = Layers::load(&args.locations, environment)?;
    args.apply_to(&mut layers)?;
    Ok((name(&layers, "server.name")?, data_dir(&layers, environment)?))
}

fn name(layers: &Layers, key: &str) -> Result<String> {
    match layers.get(key, network::parse_name)? {
        Some(name) => Ok(name),
        None => network::parse_name(&gethostname::gethostname().to_string_lossy())
            .map_err(anyhow::Error::msg)
            .context("the host's name cannot be the default name; give --name"),
    }
}

fn server(layers: &Layers, environment: &Environment) -> Result<Server> {
    let name = name(layers, "server.name")?;
    let peers = layers.get("server.peers", network::parse_peers)?.unwrap_or_default();
    let plaintext = layers.get("server.plaintext", parse_bool)?.unwrap_or(false);
    let tls = Tls::load(layers, &name)?;
    let beyond_loopback = plaintext || tls.is_some();
    let listen = network::listen_address(layers.get("server.listen", str::parse)?, &name, &peers, beyond_loopback)?;
    Ok(Server {
        name,
        listen,
        socket: layers.path("server.socket")?,
        tls,
        data_dir: data_dir(layers, environment)?,
        advertise: network::advertised(
            layers.get("server.advertise", str::parse)?,
            layers.get("server.listen", str::parse)?,
            &peers,
        ),
        join: layers.get("server.join", network::parse_addresses)?.unwrap_or_default(),
        peers,
        plaintext,
        tasks: layers.path("server.tasks")?,
        embeds_agent: layers.get("agent.enabled", parse_bool)?.unwrap_or(true),
    })
}

fn data_dir(layers: &Layers, environment: &Environment) -> Result<PathBuf> {
    let folder = |name| environment.raw(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")));
    let data_dir = layers.path("server.data_dir")?.or(state.map(|state| state.join("quoron")));
    data_dir.context("there is no default data folder, as HOME is not set; give --data-dir")
}

fn scheduler(layers: &Layers) -> Result<Settings> {
    let mut settings = DynamicMessage::new(descriptor::<Settings>());
    for field in descriptor::<Settings>().fields() {
        if let Some(value) = layers.get(&format!("scheduler.{}", field.name()), |text| scalar::parse(&field, text))? {
            settings.try_set_field(&field, value)?;
        }
    }
    Ok(settings.transcode_to()?)
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "must be longer than 0".to_owned())
}

fn positive_count<T: std::str::FromStr + PartialOrd + Default>(text: &str) -> Result<T, String> {
    text.parse()
        .ok()
        .filter(|count| *count > T::default())
        .ok_or_else(|| format!("expected a number from 1, not {text:?}"))
}
