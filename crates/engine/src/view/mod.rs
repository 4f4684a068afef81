//! Answers to reads, in the API's messages.

mod runs;
mod tasks;
mod words;

use std::io;
use std::ops::Range;

use bytes::Bytes;
use quoron_proto::v1::{Cluster, Settings};

pub use runs::RunHandle;
pub(crate) use runs::fill_in;

use crate::limits::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};
use crate::refusal::Refusal;
use crate::state::State;

/// The rows that stay on disk. It must be at least as new as the state that it is read with.
pub trait Journal {
    fn scan(&self, keys: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>>;
}

fn page_size(asked: i32) -> Result<usize, Refusal> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(Refusal::invalid("page_size", "must not be negative")),
    }
}

fn bad_page_token() -> Refusal {
    Refusal::invalid("page_token", "is not the `next_page_token` of such a list")
}

impl State {
    /// With the defaults filled in.
    pub fn settings(&self) -> Settings {
        self.resolved_settings().into()
    }

    /// The fields that come from the replicated state.
    pub fn cluster(&self) -> Cluster {
        Cluster {
            zone_data_version: self.meta.zone_data_version.clone(),
            paused: !self.resolved_settings().enabled,
            tasks: self.names.len() as u64,
            running: self.attempts.len() as u64,
            queued: (self.runs.len() - self.attempts.len()) as u64,
            ..Cluster::default()
        }
    }
}
