//! A Quoron client with failover and safe retries.
//!
//! ```no_run
//! # async fn example() -> Result<(), quoron_client::Error> {
//! use quoron_proto::v1::GetTaskRequest;
//!
//! let client = quoron_client::Client::new(&["127.0.0.1:7480".to_owned()], Some("token".to_owned()))?;
//! let task = client.get_task(GetTaskRequest { name: "backup".to_owned() }).await?;
//! # Ok(())
//! # }
//! ```

mod address;
mod calls;
mod error;
mod events;
mod failover;
mod handlers;
mod link;
mod output;
mod servers;
mod target;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quoron_tls::{Pipes, Security};
use tonic::{Response, Status};

pub use address::Address;
pub use error::Error;
pub use events::Events;
use failover::{Deadline, Failover};
pub use handlers::Printer;
pub use link::Link;
pub use output::Output;
pub use quoron_tls::Trust;
use servers::Servers;
pub use servers::{Bearer, Connection};
pub use target::{Encryption, Target};

/// How long a client waits.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a call with all its retries. A large request gets more in proportion to its size.
    pub call: Duration,
    /// For a call while no address has accepted a connection.
    pub unreachable: Duration,
    /// For a server to accept a connection or answer a ping, before the next one is tried.
    pub silence: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            call: Duration::from_secs(10),
            unreachable: Duration::from_millis(250),
            silence: Duration::from_millis(1500),
        }
    }
}

/// A way to a cluster. Clones share their connections and what they have learned about the servers.
#[derive(Clone)]
pub struct Client {
    servers: Arc<Servers>,
    timeouts: Timeouts,
}

impl Client {
    /// Checks the addresses, each a [`Target`], and the token. The first call connects.
    pub fn new(addresses: &[String], token: Option<String>) -> Result<Self, Error> {
        Self::with_timeouts(addresses, token, Timeouts::default())
    }

    pub fn with_timeouts(addresses: &[String], token: Option<String>, timeouts: Timeouts) -> Result<Self, Error> {
        Self::with_encryption(addresses, token, &Encryption::default(), timeouts)
    }

    pub fn with_encryption(
        addresses: &[String],
        token: Option<String>,
        encryption: &Encryption,
        timeouts: Timeouts,
    ) -> Result<Self, Error> {
        Ok(Self { servers: Arc::new(Servers::new(addresses, token, encryption, timeouts.silence)?), timeouts })
    }

    /// A client of a server in this process, which needs neither the network nor TLS. `address` only names it.
    pub fn in_process(address: SocketAddr, pipes: Pipes, token: String) -> Result<Self, Error> {
        let timeouts = Timeouts::default();
        let servers = Servers::new(&[address.to_string()], Some(token), &Encryption::default(), timeouts.silence)?;
        Ok(Self { servers: Arc::new(servers.through(&Security::InProcess(pipes))), timeouts })
    }

    /// Opens a stream, or makes any other call, on the first server that takes it.
    ///
    /// `attempt` runs once for each try, with a connection that any generated client accepts and that sends the
    /// token. It must be safe to repeat. Once a stream is open, its failures are the caller's: open it again.
    pub async fn open<T, F>(&self, attempt: impl FnMut(Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        Failover::new(self, Deadline::After(self.timeouts.call)).call(attempt).await
    }
}
