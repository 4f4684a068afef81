//! Quoron's messages and services, generated from the `.proto` files beside this crate.

pub mod names;
pub mod quantity;
pub mod reflect;
pub mod time;
mod words;

pub use generated::agent::v1 as agent;
pub use generated::internal::v1 as internal;
pub use generated::v1;
pub use words::{count, keyword, outcomes, words};

// The nesting mirrors the packages, as generated code refers to its neighbours by relative path.
mod generated {
    /// The public API.
    pub mod v1 {
        tonic::include_proto!("quoron.v1");
    }

    pub mod internal {
        /// What servers store and say to each other.
        pub mod v1 {
            tonic::include_proto!("quoron.internal.v1");
        }
    }

    pub mod agent {
        /// The link between an agent and the leader.
        pub mod v1 {
            tonic::include_proto!("quoron.agent.v1");
        }
    }
}

/// The port of a server unless it is configured otherwise.
pub const DEFAULT_PORT: u16 = 7480;

/// The `reason` with which a server gives up its wait for an election.
pub const NO_LEADER: &str = "NO_LEADER";

/// The response header of a server that passed a call on, which tells a client that another would answer sooner.
pub const FORWARDED_HEADER: &str = "quoron-forwarded";

/// The `domain` of the `ErrorInfo` in Quoron's error details.
pub const ERROR_DOMAIN: &str = "quoron";

/// The largest request that a server reads.
pub const MAX_REQUEST_BYTES: usize = 128 << 20;

/// The names of the kinds of step, which are those of their fields.
pub const STEP_KINDS: [&str; 5] = ["shell", "exec", "sql", "http", "handler"];
