//! The `quoron` program as a library: its command line, its configuration and a whole node.

mod agent;
pub mod cli;
pub mod config;
mod node;

pub use agent::run_agent;
pub use node::Node;
pub use quoron_agent::watchdog_hook;
