//! The state at one moment: sled, under the layers that it has yet to receive.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::{io, iter};

use bytes::Bytes;

use crate::RESERVED_BYTE;
use crate::blocks::Blocks;
use crate::layer::{Layer, directed};

pub type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + 'a>;

/// While one exists, changes that came after it was taken are kept out of sled, whose iterators would show them.
pub type Pin = mpsc::Sender<!>;

pub struct View {
    pub disk: Arc<Blocks>,
    /// Oldest first.
    pub layers: Vec<Arc<Layer>>,
    pub _pin: Pin,
}

impl View {
    pub fn everything(&self) -> Pairs<'_> {
        self.pairs(&(&[][..]..&[RESERVED_BYTE][..]), false)
    }

    /// The range must not be empty.
    pub fn pairs<'a>(&'a self, range: &Range<&[u8]>, reverse: bool) -> Pairs<'a> {
        let stored = self.disk.pairs(range, reverse);
        self.layers.iter().fold(Box::new(stored), |below, layer| cover(below, layer, range, reverse))
    }
}

fn cover<'a>(below: Pairs<'a>, layer: &'a Layer, range: &Range<&[u8]>, reverse: bool) -> Pairs<'a> {
    let mut below = below.filter(|pair| !matches!(pair, Ok((key, _)) if layer.get(key).is_some())).peekable();
    let mut above = directed(layer.puts(range), reverse).peekable();
    Box::new(iter::from_fn(move || {
        let above_first = match (above.peek(), below.peek()) {
            (Some((upper, _)), Some(Ok((lower, _)))) => (*upper < lower) != reverse,
            (_, next_below) => next_below.is_none(),
        };
        if above_first { above.next().map(|(key, value)| Ok((key.clone(), value.clone()))) } else { below.next() }
    }))
}
