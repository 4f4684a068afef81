//! The proof that sled was closed cleanly and has not changed since.
//!
//! sled does not sync all of its files, and after damage it may open at an older state without a word.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use quoron_proto::internal::StoreSeal;

use crate::error::{if_present, invalid};
use crate::frame;

const FILE_NAME: &str = "seal";
const READ_BUFFER_BYTES: usize = 256 << 10;

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

/// Syncs the closed database, and vouches for it.
pub fn write(folder: &Path, seal: StoreSeal) -> io::Result<()> {
    frame::save(&folder.join(FILE_NAME), &StoreSeal { files_checksum: sync_and_sum(folder)?, ..seal })
}

/// Removes the seal, so that a crash from now on leads to a rebuild. An error says why sled cannot be trusted.
pub fn take(folder: &Path, server_id: u64) -> io::Result<StoreSeal> {
    let path = folder.join(FILE_NAME);
    let seal: StoreSeal = frame::load(&path)?.ok_or_else(|| invalid("it is missing or was not closed cleanly"))?;
    fs::remove_file(&path)?;
    frame::sync_parent(&path)?;
    if seal.server_id != server_id {
        return Err(invalid("it belongs to another server"));
    }
    if seal.files_checksum != sync_and_sum(folder)? {
        return Err(invalid("its files changed after it was closed"));
    }
    Ok(seal)
}

fn sync_and_sum(path: &Path) -> io::Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    let file = File::open(path)?;
    file.sync_all()?;
    if path.is_dir() {
        let mut names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            // sled's threads may still be removing a file that it no longer needs.
            if let Some(part) = if_present(sync_and_sum(&path.join(&name)))? {
                sum.update(name.as_encoded_bytes());
                sum.update(&part.to_be_bytes());
            }
        }
    } else {
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        while let piece @ [_, ..] = input.fill_buf()? {
            sum.update(piece);
            let length = piece.len();
            input.consume(length);
        }
    }
    Ok(sum.finalize())
}
