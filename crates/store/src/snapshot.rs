//! Snapshot files. They are written and read a frame at a time, so their size is not bound by memory.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::Mutex;
use quoron_proto::internal::change::Action;
use quoron_proto::internal::snapshot_frame::Content;
use quoron_proto::internal::{Change, ChangeList, SnapshotFrame, SnapshotHeader};
use tempfile::{NamedTempFile, TempPath};

use crate::error::{At, Error, if_present, invalid};
use crate::proposal::Staged;
use crate::types::{Position, Proto, Snapshot};
use crate::{FORMAT_VERSION, folder, frame};

const CURRENT: &str = "current";
const PARTIAL_PREFIX: &str = "partial-";
const FRAME_BYTES: usize = 256 << 10;
/// Syncing as the file grows keeps a sync of the log from queueing behind all of it.
const SYNC_BYTES: usize = 8 << 20;

/// An open snapshot. It stays readable when a newer one takes its place. Its methods block.
pub struct SnapshotFile {
    file: File,
    /// Set while it is not the current snapshot yet; dropping it removes the file.
    partial: Option<TempPath>,
    unsynced_bytes: usize,
}

impl Write for SnapshotFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= SYNC_BYTES {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced_bytes = 0;
        self.file.sync_data()
    }
}

impl SnapshotFile {
    /// A handle on the raw bytes, at their start. It shares its offset with this one.
    pub fn rewound(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file)
    }

    /// Checks the whole file, and says how far into the log it reaches.
    pub fn verify(&self) -> io::Result<Position> {
        self.read(|_| Ok(())).map(|(position, _)| position)
    }

    /// Hands over the pairs, as puts, a frame at a time.
    pub(crate) fn read(&self, mut each: impl FnMut(&[Change]) -> io::Result<()>) -> io::Result<(Position, Staged)> {
        let mut frames = Frames::open(BufReader::new(self.rewound()?), Path::new("the snapshot"))?;
        while let Some(puts) = frames.next_puts()? {
            each(&puts)?;
        }
        Ok((frames.position, frames.staged))
    }

    pub(crate) fn fill(
        &mut self,
        position: &Position,
        staged: Staged,
        pairs: impl Iterator<Item = io::Result<(Bytes, Bytes)>>,
        mut proceed: impl FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut write = |content| frame::write(&mut *self, &SnapshotFrame { content: Some(content) }).map(drop);
        write(Content::Header(SnapshotHeader { format_version: FORMAT_VERSION, position: Some(position.to_proto()) }))?;
        let mut frames = staged.0.len() as u64;
        staged.0.into_iter().map(Content::Staged).try_for_each(&mut write)?;
        let mut pairs = pairs.peekable();
        while pairs.peek().is_some() {
            proceed()?;
            let (mut changes, mut bytes) = (Vec::new(), 0);
            while let Some((key, value)) = pairs.next_if(|_| bytes < FRAME_BYTES).transpose()? {
                bytes += key.len() + value.len();
                changes.push(Change { key, action: Some(Action::Put(value)) });
            }
            write(Content::Pairs(ChangeList { changes }))?;
            frames += 1;
        }
        write(Content::End(frames))
    }
}

/// A snapshot as it is read, from any source.
pub(crate) struct Frames<R> {
    input: R,
    count: u64,
    pub position: Position,
    /// Whole once the first pairs have been read.
    pub staged: Staged,
}

impl<R: Read> Frames<R> {
    pub fn open(mut input: R, name: &Path) -> io::Result<Self> {
        let Some(Content::Header(header)) = frame::read::<SnapshotFrame>(&mut input)?.content else {
            return Err(invalid("it has no header"));
        };
        folder::check_version(name, header.format_version).map_err(io::Error::other)?;
        Ok(Frames { input, count: 0, position: Position::required(header.position)?, staged: Staged::default() })
    }

    /// `None` means that the file has ended as it should.
    pub fn next_puts(&mut self) -> io::Result<Option<Vec<Change>>> {
        loop {
            let content = frame::read::<SnapshotFrame>(&mut self.input)?.content;
            self.count += 1;
            match content {
                Some(Content::Staged(part)) => self.staged.0.push(part),
                Some(Content::Pairs(pairs)) => return Ok(Some(pairs.changes)),
                Some(Content::End(count)) if count == self.count - 1 => break,
                _ => return Err(invalid("its frames are out of order")),
            }
        }
        if self.input.read(&mut [0])? == 0 { Ok(None) } else { Err(invalid("more follows its end mark")) }
    }
}

/// The folder of snapshots. Only the newest is kept.
pub(crate) struct Snapshots {
    pub folder: PathBuf,
    pub path: PathBuf,
    /// The current snapshot's position, and its size in bytes.
    current: Mutex<Option<(Position, u64)>>,
}

impl Snapshots {
    /// Starts without a current snapshot, until `adopt` has checked the file.
    pub fn open(folder: &Path) -> Result<Snapshots, Error> {
        folder::create(folder)?;
        for entry in fs::read_dir(folder).at(folder)? {
            let entry = entry.at(folder)?;
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
                fs::remove_file(entry.path()).at(folder)?;
            }
        }
        Ok(Snapshots { folder: folder.to_owned(), path: folder.join(CURRENT), current: Mutex::new(None) })
    }

    pub fn adopt(&self) -> io::Result<()> {
        if let Some(snapshot) = if_present(self.open_current())? {
            *self.current.lock() = Some((snapshot.verify()?, snapshot.file.metadata()?.len()));
        }
        Ok(())
    }

    fn open_current(&self) -> io::Result<SnapshotFile> {
        Ok(SnapshotFile { file: File::open(&self.path)?, partial: None, unsynced_bytes: 0 })
    }

    pub fn current(&self) -> io::Result<Option<Snapshot>> {
        let current = self.current.lock();
        current
            .as_ref()
            .map(|(meta, _)| Ok(Snapshot { meta: meta.clone(), snapshot: self.open_current()? }))
            .transpose()
    }

    pub fn current_bytes(&self) -> u64 {
        self.current.lock().as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    pub fn create(&self) -> io::Result<SnapshotFile> {
        let (file, path) = NamedTempFile::with_prefix_in(PARTIAL_PREFIX, &self.folder)?.into_parts();
        Ok(SnapshotFile { file, partial: Some(path), unsynced_bytes: 0 })
    }

    /// Durably makes `snapshot` the current one, unless a newer one got there first.
    pub fn publish(&self, position: &Position, snapshot: &mut SnapshotFile) -> io::Result<()> {
        let Some(partial) = snapshot.partial.take() else {
            let mut copy = self.create()?;
            io::copy(&mut snapshot.rewound()?, &mut copy)?;
            return self.publish(position, &mut copy);
        };
        snapshot.flush()?;
        // Freeing the old file's blocks can take long. This handle puts that off until the lock is released.
        let _replaced = File::open(&self.path);
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|(current, _)| current.last_log_id <= position.last_log_id) {
            partial.persist(&self.path)?;
            *current = Some((position.clone(), snapshot.file.metadata()?.len()));
        }
        drop(current);
        frame::sync_parent(&self.path)
    }
}
