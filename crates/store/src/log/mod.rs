//! The Raft log and the vote, as openraft wants them.

mod files;
mod records;
mod writer;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;

use futures::channel::oneshot;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;

use self::records::{Marks, Records};
use self::writer::Job;
use crate::error::{At, Error, closed};
use crate::types::{Entry, LogId, Types, Vote};

/// openraft's log storage. No call waits for a write while it holds the lock.
#[derive(Clone)]
pub struct Log(Arc<RwLock<Option<Records>>>);

impl Log {
    /// With `must_exist`, a log that is missing is refused.
    pub(crate) fn open(folder: &Path, must_exist: bool) -> Result<Log, Error> {
        let log = Log(Arc::new(RwLock::new(Some(Records::open(folder, must_exist)?))));
        log.vouch().at(folder)?;
        Ok(log)
    }

    pub(crate) fn close(&self) -> io::Result<()> {
        if self.0.read().is_none() {
            return Ok(());
        }
        let vouched = self.sync_blocking().and_then(|()| self.vouch());
        let records = self.0.write().take();
        records.map_or(Ok(()), Records::finish).and(vouched)
    }

    /// Adds a record, after which damage to what has been synced cannot pass for a torn write.
    fn vouch(&self) -> io::Result<()> {
        self.write(|log| log.mark(|_| ()))?;
        self.sync_blocking()
    }

    /// Tells when all changes so far are durable.
    fn sync(&self) -> io::Result<oneshot::Receiver<io::Result<()>>> {
        let (sender, synced) = oneshot::channel();
        self.write(|log| log.send(Job::Notify(Box::new(move |result| drop(sender.send(result))))))?;
        Ok(synced)
    }

    fn sync_blocking(&self) -> io::Result<()> {
        futures::executor::block_on(self.sync()?).map_err(io::Error::other)?
    }

    pub(crate) fn is_untouched(&self) -> io::Result<bool> {
        self.read(|log| Ok(log.marks().vote.is_none() && log.last().is_none()))
    }

    pub(crate) fn purged(&self) -> io::Result<Option<LogId>> {
        self.read(|log| Ok(log.marks().purged))
    }

    pub(crate) fn committed(&self) -> io::Result<Option<LogId>> {
        self.read(|log| Ok(log.marks().committed))
    }

    /// Makes an empty log go on from a snapshot, with one committed entry.
    pub(crate) fn begin_after(&self, snapshot: LogId, first: Entry, vote: Vote) -> io::Result<()> {
        let marks = Marks { vote: Some(vote), committed: Some(first.log_id), purged: Some(snapshot) };
        self.write(|log| log.append(first).and_then(|()| log.mark(|empty| *empty = marks)))
    }

    /// The first entries of the range, until they fill one message.
    pub(crate) fn read_some(&self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(|log| log.read_some(start, end))
    }

    fn read<T>(&self, action: impl FnOnce(&Records) -> io::Result<T>) -> io::Result<T> {
        action(self.0.read().as_ref().ok_or_else(closed)?)
    }

    fn write<T>(&self, action: impl FnOnce(&mut Records) -> io::Result<T>) -> io::Result<T> {
        action(self.0.write().as_mut().ok_or_else(closed)?)
    }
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
        self.read(|log| Ok(log.marks().vote))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.read(|log| Ok(LogState { last_purged_log_id: log.marks().purged, last_log_id: log.last() }))
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(|log| log.mark(|marks| marks.vote = Some(*vote)))?;
        self.sync()?.await.map_err(io::Error::other)?
    }

    /// Reaches the disk with the next append. It only lets a restart replay the log before a leader is known.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.write(|log| {
            let is_news = log.marks().committed < committed && committed <= log.last();
            if is_news { log.mark(|marks| marks.committed = committed) } else { Ok(()) }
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
            entries.into_iter().try_for_each(|entry| log.append(entry))?;
            log.send(Job::Notify(Box::new(move |result| callback.io_completed(result))))
        })
    }

    /// A snapshot may be installed next. After a crash, openraft would refuse to find the old entries beside it.
    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.write(|log| log.truncate_from(last_kept.next_index()))?;
        self.sync()?.await.map_err(io::Error::other)?
    }

    async fn purge(&mut self, last_removed: LogId) -> io::Result<()> {
        self.write(|log| log.purge(last_removed))
    }
}
