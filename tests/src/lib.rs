//! Runs real Quoron processes on loopback, for the end-to-end tests and the benchmarks.
//!
//! Everything here blocks, panics on failure, and cleans up when it is dropped.
//!
//! ```no_run
//! use quoron_tests::Cluster;
//!
//! let mut cluster = Cluster::builder(3).env("QUORON_AGENT_LEASE", "3s").start();
//! cluster.apply("tasks: [{name: hello, steps: [{shell: echo hello}]}]");
//! let leader = cluster.leader();
//! cluster.server_mut(&leader).kill();
//! cluster.cli(&["run", "--wait", "hello"]).success();
//! ```

mod agents;
mod browser;
mod builder;
mod cluster;
mod command;
mod database;
mod grpcurl;
mod members;
mod obstacles;
mod port;
mod postgres;
mod process;
mod queries;
mod relay;
mod sandbox;
mod wait;

pub use browser::Browser;
pub use builder::Builder;
pub use cluster::{Cluster, SECRET, Server};
pub use command::{Outcome, default_binary, run};
pub use database::Database;
pub use grpcurl::Grpcurl;
pub use obstacles::Obstacle;
pub use port::Port;
pub use postgres::PostgresServer;
pub use process::{OwnedChild, Process, is_alive};
pub use relay::Relay;
pub use sandbox::Sandbox;
pub use wait::{PATIENCE, be_patient, block_on, wait_for, wait_for_some};
