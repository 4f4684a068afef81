use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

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
    #[error("{} is not a whole Quoron backup: {cause}", path.display())]
    BadBackup { path: PathBuf, cause: String },
    #[error("the data folder {} already holds a cluster; --force moves that state aside", .0.display())]
    Occupied(PathBuf),
    #[error("the data folder {} holds no cluster to recover", .0.display())]
    Vacant(PathBuf),
    #[error("cannot use {}: {}", path.display(), explain(cause))]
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
        self.map_err(|cause| match cause.downcast::<Error>() {
            Ok(named) => named,
            Err(cause) if matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                Error::damaged(path, cause)
            }
            Err(cause) => Error::Io { path: path.to_owned(), cause },
        })
    }
}

/// Adds to an error's text that the disk is full, if it is. It goes by the text, as the libraries pass on nothing else.
pub fn explain(cause: impl ToString) -> String {
    const FULL: &str = "the disk is full, or a quota or a limit on file size is reached";
    let text = cause.to_string();
    let mut signs = [Errno::NOSPC, Errno::DQUOT, Errno::FBIG].into_iter().map(io::Error::from);
    // sled prints some errors in their debugging form.
    match signs.find(|sign| text.contains(&sign.to_string()) || text.contains(&format!("{sign:?}"))) {
        Some(sign) => format!("{FULL}: {sign}. Nothing that was acknowledged is lost; make room and start again"),
        None => text,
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
