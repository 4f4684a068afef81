//! What a power cut would leave. The preloaded library writes it, and the test reads it.
//!
//! It notes what each sync finds, not the calls before it: `tempfile` renames without the C library.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// Tells the preloaded library the data folder.
pub const FOLDER_VARIABLE: &str = "TEST_DISK_FOLDER";

/// The words of [`Ledger::switches`].
pub const DELAY_NANOSECONDS: usize = 0;
pub const IS_FULL: usize = 1;
pub const SWITCHES_BYTES: usize = 2 * size_of::<u64>();

/// A file at its last sync.
pub struct Synced {
    /// How many bytes at its start have not been changed since.
    pub intact: u64,
    pub length: u64,
}

pub struct Ledger {
    pub data: PathBuf,
    /// Beside the data folder, because hard links cannot leave a file system.
    pub root: PathBuf,
}

impl Ledger {
    pub fn of(data: PathBuf) -> Self {
        Self { root: data.with_added_extension("disk"), data }
    }

    pub fn switches(&self) -> PathBuf {
        self.root.join("switches")
    }

    pub fn records(&self) -> PathBuf {
        self.root.join("synced")
    }

    /// For a file, a file that holds its [`Synced`]. For a folder, a folder with hard links to its synced files.
    pub fn record(&self, of: &Metadata) -> PathBuf {
        // Inode numbers are used again.
        let born = of.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let kind = if of.is_dir() { "folder" } else { "file" };
        self.records().join(format!("{kind}-{}-{}", of.ino(), born.as_nanos()))
    }

    pub fn synced(&self, file: &Metadata) -> Synced {
        match fs::read(self.record(file)).unwrap_or_default().as_chunks() {
            (&[intact, length], _) => Synced { intact: u64::from_ne_bytes(intact), length: u64::from_ne_bytes(length) },
            _ => Synced { intact: 0, length: 0 },
        }
    }

    pub fn set_synced(&self, file: &Metadata, Synced { intact, length }: Synced) -> io::Result<()> {
        // In place, so that a kill leaves the old record or the new one.
        let record = File::options().write(true).create(true).truncate(false).open(self.record(file))?;
        record.write_all_at([intact, length].map(u64::to_ne_bytes).as_flattened(), 0)
    }

    pub fn note_sync(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            self.mirror(path, &self.record(&metadata))
        } else {
            self.set_synced(&metadata, Synced { intact: metadata.len(), length: metadata.len() })
        }
    }

    /// Gives `to` the very files of `from`. New names come before old ones go, so that a kill loses no renamed file.
    pub fn mirror(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::create_dir_all(to)?;
        let (wanted, present) = (files_in(from)?, files_in(to)?);
        let link = self.root.join("link");
        for (name, _) in wanted.iter().filter(|file| !present.contains(file)) {
            unless_missing(fs::remove_file(&link))?;
            unless_missing(fs::hard_link(from.join(name), &link).and_then(|()| fs::rename(&link, to.join(name))))?;
        }
        for (name, _) in present.iter().filter(|(name, _)| wanted.iter().all(|(wanted, _)| wanted != name)) {
            fs::remove_file(to.join(name))?;
        }
        Ok(())
    }
}

/// Another thread may remove a file at any time.
pub fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// The names and inode numbers of the regular files, by name.
pub fn files_in(folder: &Path) -> io::Result<Vec<(OsString, u64)>> {
    let entries = unless_missing(fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>))?;
    let file = |entry: fs::DirEntry| Some((entry.file_name(), entry.metadata().ok().filter(Metadata::is_file)?.ino()));
    let mut files: Vec<_> = entries.into_iter().filter_map(file).collect();
    files.sort();
    Ok(files)
}
