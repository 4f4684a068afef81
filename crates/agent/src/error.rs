use std::io;
use std::path::{Path, PathBuf};

/// Why an agent could not start, or could not save its reports when it stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("the data folder {0} is in use by another agent, or by steps of an earlier one that have not ended yet")]
    FolderInUse(PathBuf),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot start the watchdog: {0}")]
    Watchdog(io::Error),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::File { path: path.to_owned(), cause }
    }
}
