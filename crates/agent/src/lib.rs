//! Quoron's agent: it holds a lease from the leader, executes the steps that it is given, and reports on them.
//!
//! `session` speaks to the leader, `attempt` walks through one run's steps, `step` executes one of them, and
//! `watchdog` is the code of the separate processes that keep steps from outliving the agent or its lease.

mod agent;
mod archive;
mod attempt;
mod clock;
mod config;
mod error;
mod folder;
mod handlers;
mod lease;
mod link;
mod machine;
mod outbox;
mod session;
#[cfg(feature = "simulation")]
pub mod simulation;
mod spool;
mod step;
mod watchdog;

pub use agent::Agent;
pub use config::Config;
pub use error::Error;
pub use handlers::{Handlers, handler_service};
pub use link::{Connector, Link};
pub use watchdog::{raise_file_limit, watchdog_hook};
