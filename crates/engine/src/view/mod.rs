//! Answers to reads, in the API's messages.

mod agents;
mod days;
mod gauges;
mod history;
mod overview;
mod runs;
mod tasks;
mod words;

use std::io;
use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use quoron_proto::v1::{Cluster, Settings};

pub use gauges::Gauges;
pub(crate) use runs::fill_in;
pub use runs::{EndedRun, RunHandle};
pub(crate) use words::{
    drop_reason_words, dropped_words, executing_words, hopeless_words, task_waiting, waiting_words,
};

use crate::limits::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, MAX_REPLY_BYTES};
use crate::refusal::{Reason, Refusal};
use crate::state::State;

/// The rows that stay on disk. It must be at least as new as the state that it is read with.
pub trait Journal {
    fn scan(&self, keys: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>>;
}

pub(crate) fn read<M: Message + Default>(
    journal: &dyn Journal,
    keys: Range<Bytes>,
    reverse: bool,
    limit: usize,
) -> Result<Vec<M>, Refusal> {
    let failed = |error: &dyn std::error::Error| {
        Refusal::new(Reason::StorageFailed, format!("the journal cannot be read: {error}"))
    };
    let rows = journal.scan(&keys.start[..]..&keys.end[..], reverse, limit).map_err(|error| failed(&error))?;
    rows.into_iter().map(|(_, value)| M::decode(value).map_err(|error| failed(&error))).collect()
}

pub(crate) const NAME_TOKEN_PREFIX: &str = "from:";

pub(crate) fn first_name(page_token: &str) -> Result<&str, Refusal> {
    if page_token.is_empty() { Ok("") } else { page_token.strip_prefix(NAME_TOKEN_PREFIX).ok_or_else(bad_page_token) }
}

/// A page of named items, and the token of the next.
fn page_by_name<'a, M: Message>(
    items: impl Iterator<Item = (&'a str, M)>,
    size: i32,
) -> Result<(Vec<M>, String), Refusal> {
    let (size, mut page, mut bytes) = (page_size(size)?, Vec::new(), 0);
    for (name, item) in items {
        bytes += item.encoded_len();
        if page.len() == size || (bytes > MAX_REPLY_BYTES && !page.is_empty()) {
            return Ok((page, format!("{NAME_TOKEN_PREFIX}{name}")));
        }
        page.push(item);
    }
    Ok((page, String::new()))
}

pub(crate) fn page_size(asked: i32) -> Result<usize, Refusal> {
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
