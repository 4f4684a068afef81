//! Collects a step's output in bounded memory.

use quoron_proto::v1::StepResult;

use super::mask::{Masker, Secrets};
use crate::archive::Recording;

/// How much of the start, and of the end, is kept. So a recording outgrows memory just when the excerpt is cut.
const KEPT_BYTES: usize = Recording::MEMORY_BYTES / 2;

pub struct Output<'a> {
    masker: Masker<'a>,
    excerpt: Excerpt,
    recording: Recording,
}

impl<'a> Output<'a> {
    pub fn new(secrets: &'a Secrets, recording: Recording) -> Self {
        Self { masker: Masker::new(secrets), excerpt: Excerpt::default(), recording }
    }

    pub fn write(&mut self, piece: &[u8]) {
        self.pass_on(piece, false);
    }

    fn pass_on(&mut self, piece: &[u8], is_last: bool) {
        let mut masked = Vec::with_capacity(piece.len());
        self.masker.write(piece, is_last, |part| masked.extend_from_slice(part));
        self.excerpt.write(&masked);
        self.recording.write(masked);
    }

    /// Puts the excerpt in the result, and has the whole output kept if the excerpt differs from it.
    pub fn finish(mut self, result: &mut StepResult) {
        self.pass_on(b"", true);
        (result.output, result.output_cut) = self.excerpt.finish();
        result.output_bytes = self.recording.size_bytes();
        if result.output_cut {
            self.recording.keep();
        }
    }
}

#[derive(Default)]
struct Excerpt {
    /// The head, then the tail.
    kept: Vec<u8>,
    omitted_bytes: u64,
}

impl Excerpt {
    fn write(&mut self, piece: &[u8]) {
        self.kept.extend_from_slice(piece);
        if self.kept.len() > 4 * KEPT_BYTES {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.kept.len() > 2 * KEPT_BYTES {
            self.omitted_bytes += self.kept.drain(KEPT_BYTES..self.kept.len() - KEPT_BYTES).len() as u64;
        }
    }

    /// The text, and whether it differs from what was written.
    fn finish(mut self) -> (String, bool) {
        self.trim();
        if self.omitted_bytes > 0 {
            let note = format!("\n[{} bytes left out]\n", self.omitted_bytes);
            self.kept.splice(KEPT_BYTES..KEPT_BYTES, note.into_bytes());
        }
        let text = String::from_utf8_lossy(&self.kept).into_owned();
        let is_cut = self.omitted_bytes > 0 || text.as_bytes() != self.kept;
        (text, is_cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::{Archive, Key};

    fn collect(text: &str, piece_bytes: usize) -> (String, u64) {
        let secrets = Secrets::new(["hunter2".to_owned()]);
        let folder = tempfile::tempdir().unwrap();
        let recording = Archive::open(folder.path().into(), 0).unwrap().record(Key::new("run", 1, 1));
        let (mut output, mut result) = (Output::new(&secrets, recording), StepResult::default());
        text.as_bytes().chunks(piece_bytes).for_each(|piece| output.write(piece));
        output.finish(&mut result);
        (result.output, result.output_bytes)
    }

    #[test]
    fn output_that_fits_is_whole() {
        let text = format!("a{}b", "é".repeat(KEPT_BYTES - 1));
        assert_eq!(collect(&text, 7), (text, 8192));
    }

    #[test]
    fn a_cut_does_not_reveal_part_of_a_secret() {
        let (head, tail) = ("h".repeat(KEPT_BYTES - 3), "t".repeat(KEPT_BYTES - 3));
        let text = format!("{head}hunter2{}hunter2{tail}", "-".repeat(50_000));
        for piece_bytes in [1, 1000, 100_000] {
            let expected = format!("{head}***\n[50000 bytes left out]\n***{tail}");
            assert_eq!(collect(&text, piece_bytes), (expected, text.replace("hunter2", "***").len() as u64));
        }
    }
}
