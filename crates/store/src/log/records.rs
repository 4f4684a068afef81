//! The log as a series of records, and where its entries lie. A change only queues its record for the writer.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::mem::take;
use std::path::{Path, PathBuf};

use openraft::LogIdOptionExt;
use quoron_proto::internal::log_record::Content;
use quoron_proto::internal::{LogMarks, LogRecord};

use super::files;
use super::writer::{Job, Writer};
use crate::error::{At, Error, invalid};
use crate::types::{Entry, LogId, Proto, Vote, entry_bytes};
use crate::{ENTRY_BYTES, folder, frame};

const FILE_BYTES: u64 = 8 << 20;
/// The newest entries stay in memory, for applying and for followers that keep up. So do those not yet synced.
const CACHE_BYTES: usize = 2 << 20;

/// What the log holds beside its entries. Each file opens with it, so that older files can go.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub vote: Option<Vote>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
}

impl Proto for Marks {
    type Message = LogMarks;

    fn to_proto(&self) -> LogMarks {
        let id = |id: Option<LogId>| id.map(|id| id.to_proto());
        LogMarks { vote: self.vote.map(|vote| vote.to_proto()), committed: id(self.committed), purged: id(self.purged) }
    }

    fn from_proto(message: LogMarks) -> io::Result<Marks> {
        let (committed, purged) = (LogId::optional(message.committed)?, LogId::optional(message.purged)?);
        Ok(Marks { vote: Vote::optional(message.vote)?, committed, purged })
    }
}

/// What the records so far add up to.
#[derive(Default)]
struct Index {
    marks: Marks,
    /// Each entry and its place in the log, without gaps.
    entries: VecDeque<(LogId, u64)>,
}

impl Index {
    fn take(&mut self, place: u64, content: &Content) -> io::Result<()> {
        match content {
            Content::Entry(entry) => {
                let id = LogId::required(entry.id)?;
                if let Some((last, _)) = self.entries.back().filter(|(last, _)| last.index + 1 != id.index) {
                    return Err(invalid(format!("entry {} follows entry {}", id.index, last.index)));
                }
                self.entries.push_back((id, place));
            }
            Content::TruncateFrom(index) => self.entries.truncate(self.count_below(*index)),
            Content::Marks(marks) => {
                self.marks = Marks::from_proto(*marks)?;
                self.entries.drain(..self.count_below(self.marks.purged.next_index()));
            }
        }
        Ok(())
    }

    fn count_below(&self, index: u64) -> usize {
        let first = self.entries.front().map_or(0, |(id, _)| id.index);
        index.saturating_sub(first).min(self.entries.len() as u64) as usize
    }
}

pub struct Records {
    folder: PathBuf,
    index: Index,
    /// Where each file starts. Never empty.
    files: Vec<u64>,
    end: u64,
    /// Records that the writer has yet to be given.
    unsent: Vec<u8>,
    /// Copies of the last of the index's entries.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
    writer: Writer,
}

impl Records {
    pub fn open(path: &Path, must_exist: bool) -> Result<Records, Error> {
        let mut index = Index::default();
        let (mut files, end) = files::replay(path, must_exist, |place, record| {
            index.take(place, &record.content.ok_or_else(|| invalid("a record is of an unknown kind"))?)
        })?;
        // A new server's first entry may have the index 0 or 1.
        if index.entries.front().is_some_and(|(first, _)| first.index > index.marks.purged.next_index().max(1)) {
            return Err(Error::damaged(path, "the oldest file of the Raft log is missing"));
        }
        folder::create(path)?;
        if files.is_empty() {
            files.push(end);
        }
        let writer = Writer::start(path.to_owned(), files[files.len() - 1], end).at(path)?;
        let (folder, unsent, cache) = (path.to_owned(), Vec::new(), VecDeque::new());
        Ok(Records { folder, index, files, end, unsent, cache, cache_bytes: 0, writer })
    }

    pub fn marks(&self) -> Marks {
        self.index.marks
    }

    pub fn last(&self) -> Option<LogId> {
        self.index.entries.back().map(|(id, _)| *id).or(self.index.marks.purged)
    }

    pub fn mark(&mut self, edit: impl FnOnce(&mut Marks)) -> io::Result<()> {
        let mut marks = self.marks();
        edit(&mut marks);
        self.add(Content::Marks(marks.to_proto()))?;
        self.trim_cache();
        Ok(())
    }

    pub fn append(&mut self, entry: Entry) -> io::Result<()> {
        self.add(Content::Entry(entry.to_proto()))?;
        self.cache_bytes += entry_bytes(&entry);
        self.cache.push_back(entry);
        self.trim_cache();
        if self.end - self.files[self.files.len() - 1] >= FILE_BYTES {
            self.send(Job::BeginFile)?;
            self.files.push(self.end);
            self.mark(|_| ())?;
        }
        Ok(())
    }

    pub fn truncate_from(&mut self, index: u64) -> io::Result<()> {
        while let Some(entry) = self.cache.pop_back_if(|entry| entry.log_id.index >= index) {
            self.cache_bytes -= entry_bytes(&entry);
        }
        self.add(Content::TruncateFrom(index))
    }

    pub fn purge(&mut self, last_removed: LogId) -> io::Result<()> {
        self.mark(|marks| marks.purged = marks.purged.max(Some(last_removed)))?;
        let needed = self.file_of(self.index.entries.front().map_or(self.end, |(_, place)| *place));
        let obsolete: Vec<u64> = self.files.drain(..needed).collect();
        obsolete.into_iter().try_for_each(|start| self.send(Job::Remove(start)))
    }

    /// Has all changes so far written, and then the job done.
    pub fn send(&mut self, job: Job) -> io::Result<()> {
        if !self.unsent.is_empty() {
            self.writer.send(Job::Append(take(&mut self.unsent)))?;
        }
        self.writer.send(job)
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.finish()
    }

    /// The first entries of the range, until they fill one message.
    pub fn read_some(&self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let first_cached = self.index.entries.len() - self.cache.len();
        let (mut entries, mut bytes, mut reader) = (Vec::new(), 0, None);
        for position in self.index.count_below(start)..self.index.count_below(end) {
            let entry = match position.checked_sub(first_cached) {
                Some(cached) => self.cache[cached].clone(),
                None => self.load(self.index.entries[position].1, &mut reader)?,
            };
            bytes += entry_bytes(&entry);
            entries.push(entry);
            if bytes >= ENTRY_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    /// `open` keeps the last file that was read, and its start.
    fn load(&self, place: u64, open: &mut Option<(u64, BufReader<File>)>) -> io::Result<Entry> {
        let start = self.files[self.file_of(place)];
        let (_, reader) = match open.take().filter(|(known, _)| *known == start) {
            Some(same) => open.insert(same),
            None => open.insert((start, BufReader::new(File::open(files::path(&self.folder, start))?))),
        };
        reader.seek(SeekFrom::Start(place - start))?;
        match frame::read::<LogRecord>(reader)?.content {
            Some(Content::Entry(entry)) => Entry::from_proto(entry),
            _ => Err(invalid("a record of the Raft log is not the entry that was written")),
        }
    }

    fn file_of(&self, place: u64) -> usize {
        self.files.partition_point(|start| *start <= place) - 1
    }

    fn add(&mut self, content: Content) -> io::Result<()> {
        self.index.take(self.end, &content)?;
        let record = LogRecord { synced: self.writer.synced(), content: Some(content) };
        self.end += frame::write(&mut self.unsent, &record)? as u64;
        Ok(())
    }

    fn trim_cache(&mut self) {
        let (entries, synced) = (&self.index.entries, self.writer.synced());
        while !self.cache.is_empty() {
            let oldest = entries.len().checked_sub(self.cache.len()).map(|position| entries[position]);
            if oldest.is_some_and(|(_, place)| self.cache_bytes <= CACHE_BYTES || place >= synced) {
                return;
            }
            self.cache_bytes -= self.cache.pop_front().map_or(0, |entry| entry_bytes(&entry));
        }
    }
}
