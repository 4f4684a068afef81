//! The envelope of every stored message: its length, a checksum of the length, the protobuf, and a checksum of that.
//!
//! Because the length has its own checksum, a frame that runs past the end of its file was cut short, not damaged.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tempfile::NamedTempFile;

use crate::error::{if_present, invalid};

const ENVELOPE_BYTES: usize = 12;
/// Up to this much memory is taken before the bytes have come.
const TRUSTED_LENGTH: u32 = 4 << 20;

/// Returns the number of bytes written.
pub fn write(mut output: impl Write, message: &impl Message) -> io::Result<usize> {
    let body = message.encode_to_vec();
    let length = u32::try_from(body.len()).map_err(invalid)?.to_be_bytes();
    for piece in [&length[..], &body] {
        output.write_all(piece)?;
        output.write_all(&crc32fast::hash(piece).to_be_bytes())?;
    }
    Ok(body.len() + ENVELOPE_BYTES)
}

pub fn read<M: Message + Default>(mut input: impl Read) -> io::Result<M> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    check(&mut input, &length)?;
    let length = u32::from_be_bytes(length);
    // A file of another kind can pass the first check: bytes that are all 0xFF do.
    let mut body = Vec::with_capacity(length.min(TRUSTED_LENGTH) as usize);
    input.by_ref().take(length.into()).read_to_end(&mut body)?;
    check(&mut input, &body)?;
    M::decode(Bytes::from(body)).map_err(invalid)
}

fn check(input: &mut impl Read, piece: &[u8]) -> io::Result<()> {
    let mut checksum = [0; 4];
    input.read_exact(&mut checksum)?;
    if crc32fast::hash(piece).to_be_bytes() == checksum { Ok(()) } else { Err(invalid("a checksum does not match")) }
}

/// Reads a file of one frame, if it exists.
pub fn load<M: Message + Default>(path: &Path) -> io::Result<Option<M>> {
    if_present(File::open(path))?.map(read).transpose()
}

/// Replaces a file of one frame, atomically and durably.
pub fn save(path: &Path, message: &impl Message) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(parent(path))?;
    write(&mut file, message)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
