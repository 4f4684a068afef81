//! The data folder's size, and the room around it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

/// The folder holds steps' output too, in many files, so not every scrape walks it.
const SIZE_KEPT: Duration = Duration::from_secs(60);
/// The unit of `st_blocks`, whatever the file system's own.
const BLOCK_BYTES: u64 = 512;

pub struct Disk {
    folder: PathBuf,
    measured: Mutex<Option<(Instant, u64)>>,
}

pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

impl Disk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, measured: Mutex::new(None) }
    }

    /// Files that vanish during the walk are left out.
    pub fn folder_bytes(&self) -> u64 {
        let mut measured = self.measured.lock();
        measured.take_if(|(at, _)| at.elapsed() > SIZE_KEPT);
        let files = WalkDir::new(&self.folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
        measured.get_or_insert_with(|| (Instant::now(), files.map(|file| file.blocks() * BLOCK_BYTES).sum())).1
    }

    pub fn space(&self) -> Option<Space> {
        let system = rustix::fs::statvfs(&self.folder).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_frsize);
        Some(Space { free_bytes: bytes(system.f_bavail), total_bytes: bytes(system.f_blocks) })
    }
}
