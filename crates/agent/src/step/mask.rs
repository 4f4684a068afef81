//! Hides secrets in text that comes in pieces.

use memchr::memmem::Finder;

const MASK: &[u8] = b"***";

pub struct Secrets(Vec<Finder<'static>>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self(
            values
                .into_iter()
                .filter(|value| !value.is_empty())
                .map(|value| Finder::new(&value).into_owned())
                .collect(),
        )
    }

    /// These secrets and one more.
    pub fn with(&self, value: String) -> Self {
        Self([self.0.clone(), Self::new([value]).0].concat())
    }

    pub fn mask_text(&self, text: &mut String) {
        let mut masked = Vec::new();
        Masker::new(self).write(text.as_bytes(), true, |piece| masked.extend_from_slice(piece));
        *text = String::from_utf8_lossy_owned(masked);
    }

    /// Start and end of every occurrence, overlapping ones too, in order.
    fn find(&self, text: &[u8]) -> Vec<(usize, usize)> {
        let mut found = Vec::new();
        for secret in &self.0 {
            let mut from = 0;
            while let Some(offset) = secret.find(&text[from..]) {
                found.push((from + offset, from + offset + secret.needle().len()));
                from += offset + 1;
            }
        }
        found.sort_unstable();
        found
    }

    /// Where the part begins that further text could turn into a secret.
    fn undecided_from(&self, text: &[u8]) -> usize {
        let starts = self.0.iter().map(Finder::needle).filter_map(|secret| {
            (text.len().saturating_sub(secret.len() - 1)..text.len()).find(|start| secret.starts_with(&text[*start..]))
        });
        starts.min().unwrap_or(text.len())
    }
}

pub struct Masker<'a> {
    secrets: &'a Secrets,
    held: Vec<u8>,
    /// How many of the held bytes belong to a secret whose mask has been passed on.
    covered: usize,
}

impl<'a> Masker<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, held: Vec::new(), covered: 0 }
    }

    pub fn write(&mut self, piece: &[u8], is_last: bool, mut pass_on: impl FnMut(&[u8])) {
        self.held.extend_from_slice(piece);
        let decided = if is_last { self.held.len() } else { self.secrets.undecided_from(&self.held) };
        let mut position = self.covered;
        for (start, end) in self.secrets.find(&self.held).into_iter().take_while(|(start, _)| *start < decided) {
            if start >= position {
                pass_on(&self.held[position..start]);
                pass_on(MASK);
            }
            position = position.max(end);
        }
        pass_on(&self.held[position.min(decided)..decided]);
        self.covered = position.saturating_sub(decided);
        self.held.drain(..decided);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn overlapping_secrets_leave_no_remnant() {
        let mut text = "<abcde> <ab> <xyxyxy>".to_owned();
        Secrets::new(["abc", "cde", "", "xyxy"].map(String::from)).mask_text(&mut text);
        assert_eq!(text, "<***> <ab> <***>");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn borders_between_pieces_make_no_difference(
            values in prop::collection::vec("[ab]{1,5}", 1..4),
            pieces in prop::collection::vec("[abc]{0,6}", 0..12),
        ) {
            let secrets = Secrets::new(values.clone());
            let (mut masker, mut streamed) = (Masker::new(&secrets), Vec::new());
            for piece in &pieces {
                masker.write(piece.as_bytes(), false, |masked| streamed.extend_from_slice(masked));
            }
            masker.write(b"", true, |masked| streamed.extend_from_slice(masked));
            let mut whole = pieces.concat();
            secrets.mask_text(&mut whole);
            prop_assert_eq!(whole.as_bytes(), streamed);
            prop_assert!(values.iter().all(|value| !whole.contains(value)));
        }
    }
}
