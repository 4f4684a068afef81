//! Tells a log tail that a crash tore from damage to records that may have been acknowledged.
//!
//! The `raft-log` crate refuses some torn tails and cuts some damage, so this runs before it opens the log.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use raft_log::RaftLogRecord;
use raft_log::chunked_wal::Config;
use raft_log::codeq::Decode;

use crate::error::{At, Error, if_present};
use crate::frame;
use crate::log::Records;

/// Cuts a torn tail. With `must_exist`, a log without a single valid record is an error, and stays as it is.
pub fn cut_torn_tail(folder: &Path, must_exist: bool) -> Result<(), Error> {
    let mut chunks = chunk_files(folder).at(folder)?;
    // A chunk is created before its predecessor is synced, so the tear may lie behind chunks with no record.
    let mut without_records = Vec::new();
    let tail = loop {
        let Some(path) = chunks.pop() else { break None };
        let content = fs::read(&path).at(&path)?;
        match valid_length(&path, &content)? {
            0 => without_records.push(path),
            valid => break Some((path, valid, content.len() - valid)),
        }
    };
    if tail.is_none() && must_exist {
        return Err(Error::damaged(folder, "the Raft log is missing or has no valid record"));
    }
    for path in without_records {
        tracing::warn!(file = %path.display(), "removing an unfinished file from the end of the Raft log");
        fs::remove_file(&path).and_then(|()| frame::sync_parent(&path)).at(&path)?;
    }
    if let Some((path, valid, torn_bytes @ 1..)) = tail {
        tracing::warn!(file = %path.display(), torn_bytes, "cutting an unfinished write from the end of the Raft log");
        let file = File::options().write(true).open(&path).at(&path)?;
        file.set_len(valid as u64).and_then(|()| file.sync_all()).at(&path)?;
    }
    Ok(())
}

/// Oldest first.
fn chunk_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut chunks = Vec::new();
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if Config::parse_chunk_file_name(&entry.file_name().to_string_lossy()).is_ok() {
            chunks.push(entry.path());
        }
    }
    chunks.sort();
    Ok(chunks)
}

/// How many bytes at the start are whole records, provided that no record follows them.
fn valid_length(path: &Path, content: &[u8]) -> Result<usize, Error> {
    let mut rest = content;
    loop {
        let valid = content.len() - rest.len();
        match RaftLogRecord::<Records>::decode(&mut rest) {
            Ok(_) => {}
            // Lengths have checksums, so the file really ends here or inside this record.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(valid),
            Err(_) if (valid + 1..content.len()).any(|start| starts_with_record(&content[start..])) => {
                return Err(Error::damaged(
                    path,
                    format!("the record at byte {valid} is bad, and valid ones follow it"),
                ));
            }
            Err(_) => return Ok(valid),
        }
    }
}

fn starts_with_record(bytes: &[u8]) -> bool {
    // A record opens with a small big-endian type number, which rules out most offsets cheaply.
    bytes.starts_with(&[0, 0, 0]) && RaftLogRecord::<Records>::decode(bytes).is_ok()
}
