//! Servers that form a cluster, and the ways to call them.

use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use quoron_client::{Client, Timeouts};
use serde_json::Value;

use crate::{Builder, Grpcurl, Outcome, PATIENCE, Port, Process, Relay, Sandbox, run, wait_for};

/// The secret of every test cluster, and so the administrator's token.
pub const SECRET: &str = "secret-of-a-test-cluster";

/// A `quoron serve` process, which keeps its address and data folder over restarts.
pub struct Server {
    pub(crate) process: Process,
    pub(crate) port: Port,
    pub(crate) relay: Option<Relay>,
    pub(crate) data_dir: PathBuf,
}

impl Server {
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Starts it, or starts it again, and waits until it listens.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_listening();
    }

    /// A client that calls this server only.
    pub fn client(&self) -> Client {
        patient_client(&[self.address()])
    }

    /// grpcurl, with the token.
    pub fn grpcurl(&self) -> Grpcurl {
        Grpcurl::new(&self.address()).token(Some(SECRET))
    }

    #[track_caller]
    fn wait_until_listening(&mut self) {
        wait_for("a server to listen", || {
            assert!(self.is_running(), "the server {} has ended", self.name());
            TcpStream::connect(self.port.address()).is_ok()
        });
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub(crate) fn patient_client(addresses: &[String]) -> Client {
    let timeouts = Timeouts { call: PATIENCE, ..Timeouts::default() };
    Client::with_timeouts(addresses, Some(SECRET.to_owned()), timeouts).expect("valid addresses")
}

/// Servers in one sandbox, which is also the working folder of their steps.
pub struct Cluster {
    /// Dropped before the sandbox, which holds their logs.
    pub servers: Vec<Server>,
    pub sandbox: Sandbox,
    pub(crate) client: Client,
}

impl Cluster {
    pub fn builder(size: usize) -> Builder {
        Builder::new(size)
    }

    pub(crate) fn new(servers: Vec<Server>, sandbox: Sandbox) -> Self {
        let client = patient_client(&servers.iter().map(Server::address).collect::<Vec<_>>());
        Self { servers, sandbox, client }
    }

    /// Starts every server that is not running, and waits until all follow a leader.
    #[track_caller]
    pub fn start(&mut self) {
        for server in &mut self.servers {
            if !server.is_running() {
                server.spawn();
            }
        }
        for server in &mut self.servers {
            server.wait_until_listening();
        }
        self.wait_until_healthy();
    }

    #[track_caller]
    pub fn server(&self, name: &str) -> &Server {
        self.servers.iter().find(|server| server.name() == name).expect("a server of that name")
    }

    #[track_caller]
    pub fn server_mut(&mut self, name: &str) -> &mut Server {
        self.servers.iter_mut().find(|server| server.name() == name).expect("a server of that name")
    }

    /// Parts a server of a [relayed](Builder::relayed) cluster from its peers. Clients still reach it.
    #[track_caller]
    pub fn isolate(&self, name: &str) {
        let pid = self.server(name).pid();
        for server in &self.servers {
            let relay = server.relay.as_ref().expect("a relayed cluster");
            if server.name() == name { relay.cut() } else { relay.cut_from(pid) }
        }
    }

    /// Ends an isolation.
    pub fn reunite(&self) {
        self.servers.iter().flat_map(|server| &server.relay).for_each(Relay::mend);
    }

    pub fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(Server::address).collect()
    }

    /// A client of all servers, with connections of its own.
    pub fn client(&self) -> Client {
        patient_client(&self.addresses())
    }

    /// `quoron`, with this cluster's `QUORON_ADDR` and `QUORON_TOKEN`.
    pub fn quoron(&self) -> Command {
        let mut command = self.sandbox.quoron();
        command.env("QUORON_ADDR", self.addresses().join(",")).env("QUORON_TOKEN", SECRET);
        command
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        run(self.quoron().args(arguments))
    }

    /// A command that must succeed, with `-o json`.
    #[track_caller]
    pub fn cli_json(&self, arguments: &[&str]) -> Value {
        run(self.quoron().args(arguments).args(["-o", "json"])).json()
    }

    /// Applies a task file's text, which must be accepted.
    #[track_caller]
    pub fn apply(&self, text: &str) -> Value {
        self.sandbox.write("applied.yaml", text);
        self.cli_json(&["apply", "-f", "applied.yaml"])
    }
}
