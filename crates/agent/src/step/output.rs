//! Collects a step's output in bounded memory.

use super::mask::{Masker, Secrets};

/// How much of the start, and of the end, is kept.
const KEPT_BYTES: usize = 4096;

pub struct Output<'a> {
    masker: Masker<'a>,
    excerpt: Excerpt,
    size_bytes: u64,
}

impl<'a> Output<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { masker: Masker::new(secrets), excerpt: Excerpt::default(), size_bytes: 0 }
    }

    pub fn write(&mut self, piece: &[u8]) {
        self.size_bytes += piece.len() as u64;
        self.masker.write(piece, false, |masked| self.excerpt.write(masked));
    }

    /// The text for the journal, and the size of the whole.
    pub fn finish(mut self) -> (String, u64) {
        self.masker.write(b"", true, |masked| self.excerpt.write(masked));
        (self.excerpt.finish(), self.size_bytes)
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

    fn finish(mut self) -> String {
        self.trim();
        if self.omitted_bytes > 0 {
            let note = format!("\n[{} bytes left out]\n", self.omitted_bytes);
            self.kept.splice(KEPT_BYTES..KEPT_BYTES, note.into_bytes());
        }
        String::from_utf8_lossy(&self.kept).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(text: &str, piece_bytes: usize) -> (String, u64) {
        let secrets = Secrets::new(["hunter2".to_owned()]);
        let mut output = Output::new(&secrets);
        text.as_bytes().chunks(piece_bytes).for_each(|piece| output.write(piece));
        output.finish()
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
            assert_eq!(collect(&text, piece_bytes), (expected, text.len() as u64));
        }
    }
}
