//! What all commands share: the cluster to reach, the token, and the form of the output.

use anyhow::Result;
use clap::{Args, ValueEnum};
use quoron_client::{Client, Encryption, Target, Timeouts};

use crate::config::{Environment, Locations, Secret, client_encryption, client_token};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

#[derive(Args)]
pub struct Session {
    /// The cluster's servers, each HOST:PORT, the same after https:// or http://, or unix:PATH
    #[arg(long, global = true, env = "QUORON_ADDR", default_value = "127.0.0.1:7480", display_order = 100)]
    #[arg(value_name = "HOST:PORT,...")]
    addr: String,
    /// Call servers beyond loopback without encryption [env: QUORON_PLAINTEXT]
    #[arg(long, global = true, display_order = 101)]
    plaintext: bool,
    /// The form of the output
    #[arg(short, long, global = true, default_value = "text", ignore_case = true, display_order = 100)]
    output: Format,
    #[command(flatten)]
    pub locations: Locations,
}

impl Session {
    pub fn json(&self) -> bool {
        self.output == Format::Json
    }

    pub fn addresses(&self) -> Vec<String> {
        self.addr.split(',').filter(|address| !address.trim().is_empty()).map(str::to_owned).collect()
    }

    pub fn targets(&self) -> Result<Vec<Target>> {
        Ok(self.addresses().iter().map(|address| address.parse()).collect::<Result<_, _>>()?)
    }

    pub fn token(&self) -> Result<Option<Secret>> {
        self.token_in(&self.locations)
    }

    /// An agent's --data-dir is its own, and not where a local server keeps the secret.
    pub fn agent_token(&self) -> Result<Option<Secret>> {
        self.token_in(&Locations { data_dir: None, ..self.locations.clone() })
    }

    fn token_in(&self, locations: &Locations) -> Result<Option<Secret>> {
        client_token(locations, &Environment::current(), self.targets()?.iter().all(Target::is_local))
    }

    pub fn encryption(&self) -> Result<Encryption> {
        client_encryption(&self.locations, &Environment::current(), self.plaintext)
    }

    pub fn client(&self) -> Result<Client> {
        let token = self.token()?.map(|token| token.expose().to_owned());
        Ok(Client::with_encryption(&self.addresses(), token, &self.encryption()?, Timeouts::default())?)
    }
}
