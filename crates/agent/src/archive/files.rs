//! The output folder. Each file is a segment: a stretch of one output, named for that output and its offset.

use std::fs::{self, DirEntry, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

use crate::folder::create_private;

/// Stands for one execution of a step. As it is a hash, no text from the wire becomes part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u128);

impl Key {
    pub fn new(run_id: &str, fence: u64, step: u32) -> Self {
        Self(xxh3_128(format!("{fence}.{step}.{run_id}").as_bytes()))
    }
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub key: Key,
    pub offset: u64,
    pub length: u64,
}

impl Segment {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

pub struct Files(pub PathBuf);

impl Files {
    fn path(&self, segment: Segment) -> PathBuf {
        self.0.join(format!("{:032x}.{}", segment.key.0, segment.offset))
    }

    /// Every segment, with the time of its last write. Other files are left alone.
    pub fn list(&self) -> Vec<(Segment, SystemTime)> {
        let describe = |entry: DirEntry| {
            let (name, metadata) = (entry.file_name(), entry.metadata().ok()?);
            let (key, offset) = name.to_str()?.split_once('.')?;
            let key = Key(u128::from_str_radix(key, 16).ok()?);
            let segment = Segment { key, offset: offset.parse().ok()?, length: metadata.len() };
            (self.path(segment) == entry.path()).then_some((segment, metadata.modified().ok()?))
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(describe).collect()
    }

    /// After an error the file is as it was.
    pub fn append(&self, segment: Segment, data: &[u8]) -> io::Result<()> {
        let is_new = segment.length == 0;
        if is_new {
            create_private(&self.0).map_err(io::Error::other)?;
        }
        let mut file = File::options().append(true).create_new(is_new).mode(0o600).open(self.path(segment))?;
        file.write_all(data)
            .inspect_err(|_| if is_new { self.remove(segment) } else { _ = file.set_len(segment.length) })
    }

    /// From `offset` in the output, which must lie in the segment.
    pub fn read(&self, segment: Segment, offset: u64, most_bytes: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.path(segment))?;
        file.seek(SeekFrom::Start(offset - segment.offset))?;
        let length = most_bytes.min(segment.end() - offset);
        let mut data = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut data)?;
        Ok(data)
    }

    pub fn remove(&self, segment: Segment) {
        let path = self.path(segment);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%error, ?path, "cannot remove old output");
            }
            _ => {}
        }
    }
}
