//! Decides which output is kept within the budget.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::SystemTime;

use quoron_proto::agent::OutputPiece;

use super::files::{Files, Key, Segment};

const MAX_PIECE_BYTES: u64 = 256 << 10;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;
/// A small budget has small segments, so that giving one up loses little.
const MIN_SEGMENTS_IN_BUDGET: u64 = 16;
/// Bounds the index, and the disk blocks that tiny outputs waste.
const MAX_ENDED_OUTPUTS: usize = 50_000;

#[derive(Default)]
struct Kept {
    /// In order, perhaps with gaps between them.
    segments: Vec<Segment>,
    bytes: u64,
    has_ended: bool,
    has_failed: bool,
}

pub struct Shelf {
    files: Files,
    budget_bytes: u64,
    used_bytes: u64,
    outputs: HashMap<Key, Kept>,
    /// Oldest first.
    ended: VecDeque<Key>,
}

impl Shelf {
    pub fn open(folder: PathBuf, budget_bytes: u64) -> Self {
        let (outputs, ended) = Default::default();
        let mut shelf = Self { files: Files(folder), budget_bytes, used_bytes: 0, outputs, ended };
        let mut found = shelf.files.list();
        found.sort_by_key(|(segment, _)| segment.offset);
        let mut last_writes = HashMap::<Key, SystemTime>::new();
        for (segment, written) in found {
            shelf.add(segment);
            last_writes.insert(segment.key, written);
        }
        let mut last_writes = Vec::from_iter(last_writes);
        last_writes.sort_by_key(|(_, written)| *written);
        for (key, _) in last_writes {
            // The budget may have been lowered.
            shelf.keep_to_share(key, 0);
            shelf.end(key);
        }
        shelf.make_room(0);
        shelf
    }

    /// What cannot be written becomes a gap.
    pub fn append(&mut self, key: Key, mut offset: u64, mut data: &[u8]) {
        if self.outputs.get(&key).is_some_and(|kept| kept.has_ended) {
            self.ended.retain(|ended| *ended != key);
            self.evict(key);
        }
        let segment_bytes = MAX_SEGMENT_BYTES.min(self.budget_bytes / MIN_SEGMENTS_IN_BUDGET);
        while !data.is_empty() && segment_bytes > 0 {
            let open_segment = |shelf: &Self| {
                let last = shelf.outputs.get(&key).and_then(|kept| kept.segments.last().copied());
                let open = last.filter(|last| last.end() == offset && last.length < segment_bytes);
                open.unwrap_or(Segment { key, offset, length: 0 })
            };
            let length = (segment_bytes - open_segment(self).length).min(data.len() as u64);
            self.keep_to_share(key, length);
            self.make_room(length);
            // Making room may have taken the open segment itself.
            let (segment, (part, rest)) = (open_segment(self), data.split_at(length as usize));
            if let Err(error) = self.files.append(segment, part) {
                if !std::mem::replace(&mut self.outputs.entry(key).or_default().has_failed, true) {
                    tracing::warn!(%error, "cannot keep the whole output of a step");
                }
                return;
            }
            self.add(Segment { length, ..segment });
            (offset, data) = (offset + length, rest);
        }
    }

    pub fn end(&mut self, key: Key) {
        let Some(kept) = self.outputs.get_mut(&key).filter(|kept| !kept.has_ended) else { return };
        kept.has_ended = true;
        self.ended.push_back(key);
        if self.ended.len() > MAX_ENDED_OUTPUTS {
            self.evict_oldest();
        }
    }

    /// The first bytes that can be read at or after `offset`. `last` means that there are no later ones now.
    pub fn read(&self, key: Key, offset: u64) -> Option<OutputPiece> {
        let segments = &self.outputs.get(&key)?.segments;
        let piece = segments.iter().filter(|segment| segment.end() > offset).find_map(|segment| {
            let offset = offset.max(segment.offset);
            let data = self.files.read(*segment, offset, MAX_PIECE_BYTES).ok().filter(|data| !data.is_empty())?;
            let last = offset + data.len() as u64 == segments.last()?.end();
            Some(OutputPiece { request: 0, offset, data: data.into(), last })
        });
        Some(piece.unwrap_or(OutputPiece { offset, last: true, ..OutputPiece::default() }))
    }

    /// Counts `length` more bytes in the segment that begins at `offset`.
    fn add(&mut self, added: Segment) {
        let kept = self.outputs.entry(added.key).or_default();
        match kept.segments.last_mut().filter(|last| last.offset == added.offset) {
            Some(last) => last.length += added.length,
            None => kept.segments.push(added),
        }
        kept.bytes += added.length;
        self.used_bytes += added.length;
    }

    /// One output may take half the budget. How long it will get is not known in time to give it more.
    fn keep_to_share(&mut self, key: Key, wanted_bytes: u64) {
        while self.outputs.get(&key).is_some_and(|kept| kept.bytes + wanted_bytes > self.budget_bytes / 2) {
            self.shorten(key);
        }
    }

    fn make_room(&mut self, wanted_bytes: u64) {
        while self.used_bytes + wanted_bytes > self.budget_bytes {
            if !self.evict_oldest() {
                let Some((&largest, _)) = self.outputs.iter().max_by_key(|(_, kept)| kept.bytes) else { return };
                self.shorten(largest);
            }
        }
    }

    /// Gives up the oldest segment after the first or, if there is none, the first.
    fn shorten(&mut self, key: Key) {
        let Some(kept) = self.outputs.get_mut(&key).filter(|kept| kept.segments.len() > 1) else {
            return self.evict(key);
        };
        let segment = kept.segments.remove(1);
        kept.bytes -= segment.length;
        self.used_bytes -= segment.length;
        self.files.remove(segment);
    }

    fn evict_oldest(&mut self) -> bool {
        self.ended.pop_front().map(|oldest| self.evict(oldest)).is_some()
    }

    fn evict(&mut self, key: Key) {
        let kept = self.outputs.remove(&key).unwrap_or_default();
        self.used_bytes -= kept.bytes;
        kept.segments.into_iter().for_each(|segment| self.files.remove(segment));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key(step: usize) -> Key {
        Key::new("run", 1, step as u32)
    }

    fn content(step: usize, offset: u64, length: usize) -> Vec<u8> {
        (offset..).take(length).map(|place| (place % 251) as u8 ^ step as u8).collect()
    }

    /// The offsets that can be read, having checked the bytes at them.
    fn readable(shelf: &Shelf, step: usize) -> Vec<u64> {
        let mut offsets: Vec<u64> = Vec::new();
        while let Some(piece) = shelf.read(key(step), offsets.last().map_or(0, |last| last + 1)) {
            assert_eq!(piece.data, content(step, piece.offset, piece.data.len()));
            offsets.extend((piece.offset..).take(piece.data.len()));
            if piece.last {
                break;
            }
        }
        offsets
    }

    #[test]
    fn the_oldest_output_goes_first_also_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut shelf = Shelf::open(folder.path().into(), 1600);
        for step in 0..16 {
            shelf.append(key(step), 0, &content(step, 0, 100));
            shelf.end(key(step));
            // A file system's clock is too coarse to tell these writes apart.
            let files =
                fs::read_dir(folder.path()).unwrap().map(|entry| fs::File::open(entry.unwrap().path()).unwrap());
            for file in files {
                let written = file.metadata().unwrap().modified().unwrap();
                file.set_modified(written - std::time::Duration::from_secs(1)).unwrap();
            }
        }
        let kept = |shelf: &Shelf| Vec::from_iter((0..17).filter(|step| !readable(shelf, *step).is_empty()));
        shelf.append(key(16), 0, &content(16, 0, 100));
        assert_eq!(kept(&shelf), Vec::from_iter(1..17));
        assert_eq!(kept(&Shelf::open(folder.path().into(), 400)), [13, 14, 15, 16]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn files_stay_within_the_budget_and_bytes_at_their_offsets(
            budget_bytes in 0..2000u64,
            writes in prop::collection::vec((0..6usize, 1..400usize, prop::bool::weighted(0.1)), 1..30),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (mut shelf, mut sizes) = (Shelf::open(folder.path().into(), budget_bytes), [0; 6]);
            for (step, length, ends) in writes {
                shelf.append(key(step), sizes[step], &content(step, sizes[step], length));
                sizes[step] += length as u64;
                let files = fs::read_dir(folder.path()).unwrap();
                let on_disk: u64 = files.map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
                prop_assert!(on_disk <= budget_bytes && on_disk == shelf.used_bytes);
                if budget_bytes >= MIN_SEGMENTS_IN_BUDGET {
                    prop_assert_eq!(readable(&shelf, step).pop(), Some(sizes[step] - 1));
                }
                if ends {
                    shelf.end(key(step));
                    sizes[step] = 0;
                }
            }
            let reopened = Shelf::open(folder.path().into(), budget_bytes);
            prop_assert!((0..6).all(|step| readable(&reopened, step) == readable(&shelf, step)));
        }
    }
}
