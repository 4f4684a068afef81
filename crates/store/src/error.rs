use std::io;
use std::path::{Path, PathBuf};

use crate::FORMAT_VERSION;

/// Why a data folder cannot be opened, or could not be closed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data folder {} is in use by another server", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has format version {version}, but this Quoron reads up to version {FORMAT_VERSION}; run a newer Quoron",
        path.display()
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("{} is damaged: {cause}; this server cannot start from that data folder", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Error {
        Error::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }
}

pub(crate) trait At<T> {
    /// Names the file that an operation failed on.
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Error::damaged(path, cause),
            _ => Error::Io { path: path.to_owned(), cause },
        })
    }
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

pub(crate) fn closed() -> io::Error {
    io::Error::other("the store is closed")
}

/// Turns a missing file into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
