//! Replicates Quoron's state among its servers: openraft over gRPC, on top of `quoron-store`.

mod addresses;
mod backup;
mod coalesce;
mod config;
mod consensus;
mod enlisting;
mod error;
mod founding;
mod leadership;
mod members;
mod network;
mod node;
mod service;
mod status;
mod tracking;
mod vigil;
mod wire;

pub use addresses::is_wildcard;
pub use config::Config;
pub use consensus::Consensus;
pub use error::{Deposed, Error, MemberError};
pub use leadership::{Leadership, LeadershipWatch};
pub use quoron_store::{Observer, ProposalId, Reader};
pub use service::PeerService;
pub use status::Status;
