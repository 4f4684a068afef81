//! The `quoron` program as a library: its command line, its configuration and a whole node.

mod agent;
pub mod cli;
pub mod config;
mod embedding;
mod listeners;
mod node;

pub use agent::run_agent;
pub use embedding::parse_tasks;
pub use node::Node;
pub use quoron_agent::watchdog_hook;
pub use {quoron_client as client, quoron_proto as proto};
