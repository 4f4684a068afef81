//! How a cluster is set up.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use crate::{Cluster, Port, Relay, SECRET, Sandbox, Server, default_binary};

/// What all servers of a cluster are started with. Settings that it is not given keep the product's defaults.
pub struct Builder {
    size: usize,
    relayed: bool,
    binary: Option<PathBuf>,
    flags: Vec<OsString>,
    variables: Vec<(String, String)>,
}

impl Builder {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, relayed: false, binary: None, flags: Vec::new(), variables: Vec::new() }
    }

    /// Default: [`default_binary`].
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = Some(binary.into());
        self
    }

    /// Further flags for `quoron serve`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Lets the servers reach each other through relays, for [`Cluster::isolate`].
    pub fn relayed(self) -> Self {
        Self { relayed: true, ..self }
    }

    pub fn datasource(self, name: &str, url: &str) -> Self {
        self.flags(["--datasource", &format!("{name}={url}")])
    }

    /// Starts the servers, and waits until all follow a leader.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let mut cluster = self.prepare();
        cluster.start();
        cluster
    }

    /// Servers named `a`, `b`, `c`, …, not yet started, so that they can be told apart or given files.
    pub fn prepare(self) -> Cluster {
        let sandbox = Sandbox::new(&self.binary.unwrap_or_else(default_binary));
        let place = |name: char| {
            let port = Port::reserve();
            (name.to_string(), self.relayed.then(|| Relay::to(&port.address().to_string())), port)
        };
        let places: Vec<_> = ('a'..='z').take(self.size).map(place).collect();
        let peer = |(name, relay, port): &(String, Option<Relay>, Port)| {
            format!("{name}={}", relay.as_ref().map_or(port.address().to_string(), Relay::address))
        };
        let peers: Vec<_> = places.iter().map(peer).collect();
        let server = |(name, relay, port): (String, Option<Relay>, Port)| {
            let data_dir = sandbox.path(&format!("{name}-data"));
            let mut command = sandbox.quoron();
            command.args(["serve", "--name", &name, "--listen", &port.address().to_string()]);
            command.arg("--data-dir").arg(&data_dir);
            if self.size > 1 {
                command.args(["--peers", &peers.join(",")]);
            }
            command.args(&self.flags).env("QUORON_SECRET", SECRET).envs(self.variables.iter().cloned());
            Server { process: sandbox.process(&name, command), port, relay, data_dir }
        };
        Cluster::new(places.into_iter().map(server).collect(), sandbox)
    }
}
