//! Quoron's durable state: the Raft log, a state machine on sled, and snapshot files.
//!
//! The replicated state is an ordered map of bytes. Keys whose first byte is below [`FIRST_COLD_BYTE`] are warm: an
//! [`Observer`] keeps them in memory too. The others are cold, and are read through a [`Reader`].
//!
//! The log and the snapshot are the truth. sled is a copy, which is rebuilt from them whenever it is in doubt.

mod backup;
mod blocks;
mod error;
mod folder;
mod frame;
mod layer;
mod log;
mod machine;
mod proposal;
mod refound;
mod replacement;
mod seal;
mod snapshot;
mod state;
mod store;
pub mod types;
mod view;

pub use backup::verify_backup;
pub use error::{Error, explain};
pub use log::Log;
pub use machine::Machine;
pub use proposal::{Observer, Part, ProposalId};
pub use refound::{Refounded, recover, restore};
pub use snapshot::SnapshotFile;
pub use state::Reader;
pub use store::Store;

/// The layout of the data folder and its files. Data of a higher version is refused.
pub const FORMAT_VERSION: u32 = 1;

/// Keys from this first byte on are kept on disk only.
pub const FIRST_COLD_BYTE: u8 = 0x80;

/// No replicated key starts with this byte, which gives the map an upper bound.
pub const RESERVED_BYTE: u8 = 0xFF;

/// How many bytes of changes go into one log entry, or into one message to a follower. A single change may be larger.
pub const ENTRY_BYTES: usize = 1 << 20;
