//! Lets gRPC's C library (Python, Ruby, PHP, C++) call over a Unix socket with its default settings.
//!
//! It sends the socket's path as `:authority`, as in `run%2Fquoron.sock`, for which the h2 crate resets the stream
//! before any service sees it. Such a connection's header blocks are rewritten on the way in. All others pass as they are.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use http::uri::Authority;
use loona_hpack::encoder::encode_integer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD_BYTES: usize = 9;
/// HTTP/2's defaults, which the server does not raise.
const MAX_FRAME_BYTES: usize = 16_384;
const MAX_TABLE_BYTES: usize = 4096;
/// Four times what the server takes, so that it is the server that refuses large headers.
const MAX_BLOCK_BYTES: usize = 64 << 10;

const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;
const LITERAL_WITHOUT_INDEXING: u8 = 0;

pub fn mended(stream: UnixStream) -> impl AsyncRead + AsyncWrite {
    let (incoming, outgoing) = stream.into_split();
    tokio::io::join(StreamReader::new(FramedRead::new(incoming, Mender::new())), outgoing)
}

#[derive(PartialEq)]
enum Stage {
    Preface,
    FirstRequest,
    Mending,
    Passing,
}

struct Mender {
    stage: Stage,
    decoder: loona_hpack::Decoder<'static>,
    /// The frames of an unfinished header block, and its fragments.
    frames: BytesMut,
    block: Vec<u8>,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "malformed or oversized HTTP/2 frames")
}

fn fragment(kind: u8, flags: u8, payload: &[u8]) -> Option<&[u8]> {
    let has = |flag| kind == HEADERS && flags & flag != 0;
    let (padding, rest) = if has(PADDED) { payload.split_first()? } else { (&0, payload) };
    rest.get(if has(PRIORITY) { PRIORITY_BYTES } else { 0 }..rest.len().checked_sub(usize::from(*padding))?)
}

impl Mender {
    fn new() -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE_BYTES);
        Self { stage: Stage::Preface, decoder, frames: BytesMut::new(), block: Vec::new() }
    }

    /// What to pass on for a frame, if anything yet.
    fn take(&mut self, frame: BytesMut) -> io::Result<Option<BytesMut>> {
        let (kind, flags) = (frame[3], frame[4]);
        match self.frames.get(5..FRAME_HEAD_BYTES) {
            None if kind != HEADERS => return Ok(Some(frame)),
            None => {}
            Some(stream) if kind == CONTINUATION && *stream == frame[5..FRAME_HEAD_BYTES] => {}
            Some(_) => return Err(malformed()),
        }
        self.block.extend(fragment(kind, flags, &frame[FRAME_HEAD_BYTES..]).ok_or_else(malformed)?);
        self.frames.extend_from_slice(&frame);
        if self.frames.len() > MAX_BLOCK_BYTES {
            return Err(malformed());
        }
        if flags & END_HEADERS == 0 {
            return Ok(None);
        }
        let (block, original) = (self.rewrite_block()?, self.frames.split());
        if self.stage == Stage::FirstRequest {
            self.stage = Stage::Passing;
            return Ok(Some(original));
        }
        Ok(Some(header_frames(&original, &block)))
    }

    /// The result refers to no table, so the server's decoder needs none of the original blocks.
    fn rewrite_block(&mut self) -> io::Result<Vec<u8>> {
        let mut block = Vec::new();
        let decoded = self.decoder.decode_with_cb(&std::mem::take(&mut self.block), |name, mut value| {
            if *name == *b":authority" && Authority::try_from(&*value).is_err() {
                (self.stage, value) = (Stage::Mending, b"localhost".as_slice().into());
            }
            if block.len() <= MAX_BLOCK_BYTES {
                block.push(LITERAL_WITHOUT_INDEXING);
                for text in [name, value] {
                    block.extend(encode_integer(text.len(), 7));
                    block.extend_from_slice(&text);
                }
            }
        });
        if decoded.is_ok() && block.len() <= MAX_BLOCK_BYTES { Ok(block) } else { Err(malformed()) }
    }
}

fn header_frames(original: &[u8], block: &[u8]) -> BytesMut {
    let (mut frames, mut rest) = (BytesMut::new(), block);
    let (mut kind, mut flags) = (HEADERS, original[4] & END_STREAM);
    loop {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(MAX_FRAME_BYTES));
        frames.put_uint(piece.len() as u64, 3);
        frames.put_slice(&[kind, if rest.is_empty() { flags | END_HEADERS } else { flags }]);
        frames.put_slice(&original[5..FRAME_HEAD_BYTES]);
        frames.put_slice(piece);
        if rest.is_empty() {
            return frames;
        }
        (kind, flags) = (CONTINUATION, 0);
    }
}

impl Decoder for Mender {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        loop {
            match self.stage {
                Stage::Passing => return Ok((!input.is_empty()).then(|| input.split().freeze())),
                Stage::Preface if input.starts_with(PREFACE) => {
                    self.stage = Stage::FirstRequest;
                    return Ok(Some(input.split_to(PREFACE.len()).freeze()));
                }
                Stage::Preface if PREFACE.starts_with(input) => return Ok(None),
                Stage::Preface => self.stage = Stage::Passing,
                Stage::FirstRequest | Stage::Mending => {
                    let [high, middle, low, ..] = input[..] else { return Ok(None) };
                    let length = u32::from_be_bytes([0, high, middle, low]) as usize;
                    if length > MAX_FRAME_BYTES {
                        return Err(malformed());
                    }
                    if input.len() < FRAME_HEAD_BYTES + length {
                        return Ok(None);
                    }
                    if let Some(frames) = self.take(input.split_to(FRAME_HEAD_BYTES + length))? {
                        return Ok(Some(frames.freeze()));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: [u8; FRAME_HEAD_BYTES] = [0, 0, 0, HEADERS, END_STREAM, 0, 0, 0, 1];

    /// Two requests, of which the second refers to the table, and both need a continuation.
    fn connection(authority: &str, encode: &mut impl FnMut(Vec<(&[u8], &[u8])>) -> Vec<u8>) -> Vec<u8> {
        let headers = vec![(&b"large"[..], &[b'a'; MAX_FRAME_BYTES][..]), (b":authority", authority.as_bytes())];
        let mut request = || header_frames(&HEAD, &encode(headers.clone()));
        [PREFACE, &request(), &[0, 0, 1, 0, 0, 0, 0, 0, 1, 7], &request()].concat()
    }

    fn indexed(authority: &str) -> Vec<u8> {
        let mut encoder = loona_hpack::Encoder::new();
        connection(authority, &mut |headers| encoder.encode(headers))
    }

    fn mend(input: &[u8], piece_bytes: usize) -> io::Result<Vec<u8>> {
        let (mut mender, mut buffer, mut output) = (Mender::new(), BytesMut::new(), Vec::new());
        for piece in input.chunks(piece_bytes) {
            buffer.extend(piece);
            while let Some(bytes) = mender.decode(&mut buffer)? {
                output.extend(bytes);
            }
        }
        Ok(output)
    }

    #[test]
    fn only_an_invalid_authority_is_changed_however_the_bytes_arrive() {
        let literal = |text: &[u8]| [&encode_integer(text.len(), 7), text].concat();
        let expected = connection("localhost", &mut |headers| {
            headers.iter().flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat()).collect()
        });
        for piece_bytes in [1, 7, 1 << 20] {
            assert!(mend(&indexed("run%2Fq.sock"), piece_bytes).unwrap() == expected);
            for sound in [indexed("host:1"), b"POST / HTTP/1.1\r\n\r\n".to_vec()] {
                assert!(mend(&sound, piece_bytes).unwrap() == sound);
            }
        }
    }

    #[test]
    fn malformed_blocks_end_the_connection() {
        let oversized = header_frames(&HEAD, &[0; MAX_BLOCK_BYTES]);
        let unknown_index = header_frames(&HEAD, &[0xfe]);
        let overpadded = [0, 0, 1, HEADERS, PADDED, 0, 0, 0, 1, 9];
        for frames in [&oversized[..], &unknown_index, &overpadded, &[0xff; 3]] {
            assert!(mend(&[PREFACE, frames].concat(), 100).is_err());
        }
    }
}
