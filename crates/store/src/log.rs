//! The Raft log and the vote, on the `raft-log` crate.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{RaftLog, codeq};
use tokio::sync::oneshot;

use crate::error::{At, Error, closed};
use crate::types::{Entry, LogId, Proto, Types, Vote, entry_bytes};
use crate::{ENTRY_BYTES, frame};

/// The newest chunk always stays in the cache, so the cache must be the larger of the two.
const CHUNK_BYTES: usize = 8 << 20;
const CHUNK_RECORDS: usize = 32_768;
const CACHE_BYTES: usize = 16 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Stores a value as a protobuf frame.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Framed<T>(T);

impl<T: Proto> codeq::Encode for Framed<T> {
    fn encode<W: io::Write>(&self, output: W) -> io::Result<usize> {
        frame::write(output, &self.0.to_proto())
    }
}

impl<T: Proto> codeq::Decode for Framed<T> {
    fn decode<R: io::Read>(input: R) -> io::Result<Self> {
        T::from_proto(frame::read(input)?).map(Framed)
    }
}

pub enum Synced {
    Entries(IOFlushed<Types>),
    Waiter(oneshot::Sender<io::Result<()>>),
}

impl raft_log::Callback for Synced {
    fn send(self, result: io::Result<()>) {
        match self {
            Synced::Entries(callback) => callback.io_completed(result),
            Synced::Waiter(waiter) => drop(waiter.send(result)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records;

impl raft_log::Types for Records {
    type LogId = Framed<LogId>;
    type LogPayload = Framed<Entry>;
    type Vote = Framed<Vote>;
    type Callback = Synced;
    type UserData = Framed<LogId>;

    fn log_index(id: &Framed<LogId>) -> u64 {
        id.0.index
    }

    fn payload_size(entry: &Framed<Entry>) -> u64 {
        entry_bytes(&entry.0) as u64
    }
}

/// openraft's log storage. A write only fills a buffer; the library's own thread syncs it.
#[derive(Clone)]
pub struct Log(Arc<RwLock<Option<RaftLog<Records>>>>);

impl Log {
    pub(crate) fn open(folder: &Path) -> Result<Log, Error> {
        let name = folder.to_str().ok_or_else(|| io::Error::other("the path is not valid UTF-8")).at(folder)?;
        let mut config = raft_log::Config::new(name);
        config.log_cache_capacity = Some(CACHE_BYTES);
        config.log_cache_max_items = Some(CHUNK_RECORDS);
        config.wal.chunk_max_size = Some(CHUNK_BYTES);
        config.wal.chunk_max_records = Some(CHUNK_RECORDS);
        config.wal.read_buffer_size = Some(READ_BUFFER_BYTES);
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        // Only `log_repair` decides what is a torn tail.
        config.wal.truncate_incomplete_record = Some(false);
        let mut log = RaftLog::open(Arc::new(config)).at(folder)?;
        // After a crash of the process alone, what was just read may not be on the disk yet.
        sync_blocking(&mut log).at(folder)?;
        Ok(Log(Arc::new(RwLock::new(Some(log)))))
    }

    pub(crate) fn close(&self) -> io::Result<()> {
        self.0.write().take().map_or(Ok(()), |mut log| sync_blocking(&mut log))
    }

    pub(crate) fn is_untouched(&self) -> io::Result<bool> {
        self.read(|log| Ok(log.log_state().vote().is_none() && log.log_state().last().is_none()))
    }

    pub(crate) fn purged(&self) -> io::Result<Option<LogId>> {
        self.read(|log| Ok(log.log_state().purged().map(|id| id.0)))
    }

    pub(crate) fn committed(&self) -> io::Result<Option<LogId>> {
        self.read(|log| Ok(log.log_state().committed().map(|id| id.0)))
    }

    /// Makes an empty log go on from a snapshot, with one committed entry.
    pub(crate) fn begin_after(&self, snapshot: LogId, first: Entry, vote: Vote) -> io::Result<()> {
        let id = Framed(first.log_id);
        self.write(|log| {
            log.save_vote(Framed(vote))?;
            log.purge(Framed(snapshot))?;
            log.append([(id.clone(), Framed(first))])?;
            log.commit(id).map(drop)
        })
    }

    fn read<T>(&self, action: impl FnOnce(&RaftLog<Records>) -> io::Result<T>) -> io::Result<T> {
        action(self.0.read().as_ref().ok_or_else(closed)?)
    }

    fn write<T>(&self, action: impl FnOnce(&mut RaftLog<Records>) -> io::Result<T>) -> io::Result<T> {
        let mut log = self.0.write();
        let log = log.as_mut().ok_or_else(closed)?;
        // Once the syncing thread has failed, a write learns only that it is gone. Its own error says why.
        action(log).or_else(|error| log.wait_worker_idle().and(Err(error)))
    }

    /// The first entries of the range, until they fill one message.
    pub(crate) fn read_some(&self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(|log| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for record in log.read(start, end.max(start)) {
                let (_, Framed(entry)) = record?;
                bytes += entry_bytes(&entry);
                entries.push(entry);
                if bytes >= ENTRY_BYTES {
                    break;
                }
            }
            Ok(entries)
        })
    }
}

fn sync_blocking(log: &mut RaftLog<Records>) -> io::Result<()> {
    log.flush(true, None)?;
    log.wait_worker_idle()
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        let mut entries = self.read_some(start, end)?;
        while let Some(next) = entries.last().map(|entry| entry.log_id.index + 1).filter(|next| *next < end) {
            // A long read from disk must hold up neither appends nor this thread's other tasks.
            tokio::task::yield_now().await;
            let more = self.read_some(next, end)?;
            if more.is_empty() {
                break;
            }
            entries.extend(more);
        }
        Ok(entries)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_some(start, end)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.read(|log| Ok(log.log_state().vote().map(|vote| vote.0)))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.read(|log| Ok(log.log_state().last().map(|id| id.0)))?;
        Ok(LogState { last_purged_log_id: self.purged()?, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        self.write(|log| {
            log.save_vote(Framed(*vote))?;
            log.flush(true, Some(Synced::Waiter(waiter)))
        })?;
        synced.await.map_err(io::Error::other)?
    }

    /// Reaches the disk with the next append. It only lets a restart replay the log before a leader is known.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.write(|log| {
            let state = log.log_state();
            match committed.map(Framed) {
                Some(id) if state.committed() < Some(&id) && Some(&id) <= state.last() => log.commit(id).map(drop),
                _ => Ok(()),
            }
        })
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        self.committed()
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.write(|log| {
            log.append(entries.into_iter().map(|entry| (Framed(entry.log_id), Framed(entry))))?;
            log.flush(true, Some(Synced::Entries(callback)))
        })
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let first_removed = last_kept.next_index().max(self.purged()?.next_index());
        self.write(|log| {
            if first_removed < log.log_state().last().map(|id| id.0).next_index() {
                log.truncate(first_removed)?;
            }
            log.flush(true, None)
        })
    }

    async fn purge(&mut self, last_removed: LogId) -> io::Result<()> {
        self.write(|log| {
            log.purge(Framed(last_removed))?;
            log.flush(true, None)
        })
    }
}
