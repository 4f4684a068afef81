//! The log's files. Each is a series of frames and then zeros, and is named by the log's length when it was begun.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use quoron_proto::internal::LogRecord;

use crate::error::{At, Error, if_present};
use crate::frame;

const ENDING: &str = ".log";

pub fn path(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start:020}{ENDING}"))
}

/// Shows `take` each record and its place, and cuts off a torn tail. Returns where the files start, and the log's end.
///
/// With `must_exist`, a log without a single valid record is an error, and stays as it is.
pub fn replay(
    folder: &Path,
    must_exist: bool,
    mut take: impl FnMut(u64, LogRecord) -> io::Result<()>,
) -> Result<(Vec<u64>, u64), Error> {
    let missing = || Error::damaged(folder, "the Raft log is missing or has no valid record");
    let mut starts = starts(folder).at(folder)?;
    let mut end = starts.first().copied().unwrap_or(0);
    for start in starts.clone() {
        let path = path(folder, start);
        if start != end {
            return Err(Error::damaged(&path, "the file before it is missing or cut short"));
        }
        let content = fs::read(&path).at(&path)?;
        let mut rest = &content[..];
        while let Some(record) = next_record(&mut rest) {
            take(end, record).at(&path)?;
            end = start + (content.len() - rest.len()) as u64;
        }
        let torn_bytes = rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        // One write may reach the disk in any order, so only a record from after its sync tells damage from a tear.
        let vouches = |offset| next_record(&mut &rest[offset..]).is_some_and(|record| record.synced > end);
        if torn_bytes > 0 && (starts.last() != Some(&start) || (1..torn_bytes).any(vouches)) {
            let cause = format!("the record at byte {} is bad, and valid ones follow it", end - start);
            return Err(Error::damaged(&path, cause));
        }
        if end == start && starts.last() == Some(&start) {
            if must_exist && starts.len() == 1 {
                return Err(missing());
            }
            tracing::warn!(file = %path.display(), "removing an unfinished file from the end of the Raft log");
            fs::remove_file(&path).and_then(|()| frame::sync_parent(&path)).at(&path)?;
            starts.pop();
        } else if torn_bytes > 0 {
            tracing::warn!(file = %path.display(), torn_bytes, "cutting an unfinished write from the end of the Raft log");
            File::options().write(true).open(&path).and_then(|file| file.set_len(end - start)).at(&path)?;
        }
    }
    if must_exist && starts.is_empty() { Err(missing()) } else { Ok((starts, end)) }
}

/// Oldest first.
fn starts(folder: &Path) -> io::Result<Vec<u64>> {
    let mut starts = Vec::new();
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let name = entry?.file_name();
        starts.extend(name.to_str().and_then(|name| name.strip_suffix(ENDING)?.parse::<u64>().ok()));
    }
    starts.sort_unstable();
    Ok(starts)
}

/// Moves past a record only if it is whole.
fn next_record(bytes: &mut &[u8]) -> Option<LogRecord> {
    let length = u32::from_be_bytes(*bytes.first_chunk()?) as usize;
    let mut rest = Some(*bytes).filter(|bytes| (1..bytes.len()).contains(&length))?;
    frame::read(&mut rest).ok().inspect(|_| *bytes = rest)
}
