//! Backups. One is a snapshot file without staged parts.

use std::fs::File;
use std::io::{self, Read};
use std::iter;
use std::path::Path;

use bytes::Bytes;
use quoron_proto::internal::change::Action;

use crate::Store;
use crate::error::{At, Error, invalid};
use crate::proposal::Staged;
use crate::snapshot::Frames;
use crate::types::LogId;

/// A backup gives up before it leaves the log less room than this.
const SPARE_BYTES: u64 = 16 << 20;

const NO_HEADER: &str = "it does not begin as one, so it is another kind of file or its start is damaged; \
    if it is compressed, as by gzip, unpack it first";

impl Store {
    /// Copies all that is applied into a file without a name, while later entries are applied. It blocks.
    ///
    /// Read straight from the state, a backup would hold writes back for as long as its reader takes.
    pub fn backup(&self) -> io::Result<File> {
        let progress = self.core.progress.lock();
        let (view, position) = (self.core.state.view()?, progress.position.clone());
        drop(progress);
        let leaves_room = || {
            let disk = rustix::fs::statvfs(&self.core.snapshots.folder)?;
            if disk.f_bavail.saturating_mul(disk.f_frsize) >= SPARE_BYTES {
                return Ok(());
            }
            let message =
                format!("the disk is too full to hold a copy of the state and {} MiB more", SPARE_BYTES >> 20);
            Err(io::Error::new(io::ErrorKind::StorageFull, message))
        };
        self.core.write_snapshot(&view, &position, Staged::default(), leaves_room)?.rewound()
    }
}

/// Reads a backup to its end, and checks all of it. `name` is for messages.
pub fn verify_backup(input: impl Read, name: &Path) -> Result<(), Error> {
    read(input, name)?.1.try_for_each(|pair| pair.map(drop)).at(name)
}

/// How far into its cluster's log a backup reaches, and its pairs. An error among those carries an [`Error`].
pub(crate) fn read(
    input: impl Read,
    name: &Path,
) -> Result<(LogId, impl Iterator<Item = io::Result<(Bytes, Bytes)>>), Error> {
    let mut frames = Frames::open(input, name).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => refusal(name, invalid(NO_HEADER)),
        _ => refusal(name, cause),
    })?;
    let last = frames.position.last_log_id.ok_or_else(|| refusal(name, invalid("it has no position")))?;
    let mut puts = Vec::new().into_iter();
    let mut next = move || loop {
        match puts.next() {
            None => match frames.next_puts()? {
                Some(more) => puts = more.into_iter(),
                None => return Ok(None),
            },
            Some(quoron_proto::internal::Change { key, action: Some(Action::Put(value)) }) => {
                return Ok(Some((key, value)));
            }
            Some(_) => return Err(invalid("it holds something other than pairs")),
        }
    };
    let pairs = iter::from_fn(move || next().map_err(|cause| io::Error::other(refusal(name, cause))).transpose());
    Ok((last, pairs.fuse()))
}

fn refusal(name: &Path, cause: io::Error) -> Error {
    let bad = |cause| Error::BadBackup { path: name.to_owned(), cause };
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => bad("it is cut short".to_owned()),
        io::ErrorKind::InvalidData => bad(cause.to_string()),
        _ => cause.downcast().unwrap_or_else(|cause| Error::Io { path: name.to_owned(), cause }),
    }
}
