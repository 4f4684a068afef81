//! A proposal's way through the log: cut into parts by the leader, and put together by every server.

use std::{fmt, io, iter, mem};

use bytes::Bytes;
use prost::Message;
use quoron_proto::internal::{Change, ChangeList, ProposalPart};

use crate::ENTRY_BYTES;
use crate::error::invalid;

/// Names a proposal. The proposer chooses the sequence number.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ProposalId {
    pub term: u64,
    pub sequence: u64,
}

/// Keeps the warm keys in memory. Its calls never overlap.
///
/// The bytes that it is shown share a larger buffer, so it should copy what it keeps. A small proposal is applied on
/// an async worker thread, so `apply` must not wait long for a lock.
pub trait Observer: Send + Sync + 'static {
    /// Replaces all state by these warm pairs, in key order: at open, and after a snapshot is installed.
    fn reset(&self, pairs: &mut dyn Iterator<Item = io::Result<(Bytes, Bytes)>>) -> io::Result<()>;

    /// One whole committed proposal, in log order, once the `Reader` shows it. An error stops the node.
    fn apply(&self, id: ProposalId, changes: &[Change]) -> io::Result<()>;
}

/// The payload of one log entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Part(pub(crate) ProposalPart);

impl Part {
    /// Cuts a proposal into at least one part. They take effect together, once all are in the log in this order.
    pub fn split(sequence: u64, changes: Vec<Change>) -> impl Iterator<Item = Part> + Send {
        let mut changes = changes.into_iter().peekable();
        (0..).map_while(move |number| {
            if number > 0 {
                changes.peek()?;
            }
            let mut bytes = 0;
            let fits = |change: &Change, bytes: &mut usize| {
                let first = *bytes == 0;
                *bytes += change.encoded_len() + 2;
                first || *bytes <= ENTRY_BYTES
            };
            let taken = iter::from_fn(|| changes.next_if(|change| fits(change, &mut bytes))).collect();
            let encoded = ChangeList { changes: taken }.encode_to_vec().into();
            Some(Part(ProposalPart { sequence, number, last: changes.peek().is_none(), changes: encoded }))
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "part {} of proposal {}", self.0.number, self.0.sequence)
    }
}

/// The parts of a proposal whose last part has yet to come.
#[derive(Clone, Default)]
pub(crate) struct Staged(pub Vec<ProposalPart>);

impl Staged {
    /// Returns the whole proposal if `part` completes it.
    pub fn add(&mut self, part: ProposalPart) -> io::Result<Option<Vec<Change>>> {
        if part.number == 0 {
            // The proposer gave up on whatever came before.
            self.0.clear();
        }
        if part.number as usize != self.0.len() {
            return Err(invalid(format!("{} follows {} parts", Part(part), self.0.len())));
        }
        let last = part.last;
        self.0.push(part);
        if !last {
            return Ok(None);
        }
        let mut whole = ChangeList::default();
        for part in mem::take(&mut self.0) {
            whole.merge(part.changes).map_err(invalid)?;
        }
        Ok(Some(whole.changes))
    }
}
