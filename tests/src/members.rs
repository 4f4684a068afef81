//! Servers that come, go and move.

use crate::cluster::patient_client;
use crate::{Cluster, Port, SECRET, Server};

impl Cluster {
    /// Adds a server that is not started yet. One of the same name gives way, and leaves it its folder and log.
    pub fn place(&mut self, name: &str, port: Port, flags: &[&str], variables: &[(&str, &str)]) -> &mut Server {
        let data_dir = self.sandbox.path(&format!("{name}-data"));
        let mut command = self.sandbox.quoron();
        command.args(["serve", "--name", name, "--listen", &port.address().to_string()]).args(flags);
        command.arg("--data-dir").arg(&data_dir).env("QUORON_SECRET", SECRET).envs(variables.iter().copied());
        self.servers.retain(|server| server.name() != name);
        self.servers.push(Server { process: self.sandbox.process(name, command), port, relay: None, data_dir });
        self.client = patient_client(&self.addresses());
        self.server_mut(name)
    }

    /// Hands out a server, which clients no longer call and nobody waits for.
    #[track_caller]
    pub fn set_aside(&mut self, name: &str) -> Server {
        let index = self.servers.iter().position(|server| server.name() == name).expect("a server of that name");
        let server = self.servers.remove(index);
        self.client = patient_client(&self.addresses());
        server
    }
}
