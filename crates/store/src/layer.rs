//! Changes that sled has not seen yet, merged by key.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use bytes::Bytes;
use quoron_proto::internal::Change;
use quoron_proto::internal::change::Action;

use crate::blocks::Blocks;

/// What a key costs in memory beyond its bytes.
const SLOT_BYTES: usize = 128;

#[derive(Default)]
pub struct Layer {
    /// `None` is a deletion. A point is newer than any of the `holes` around it.
    points: BTreeMap<Bytes, Option<Bytes>>,
    /// Deleted ranges, from start to end. They neither overlap nor touch.
    holes: BTreeMap<Bytes, Bytes>,
    bytes: usize,
}

fn cost(key: &[u8], value: Option<&Bytes>) -> usize {
    SLOT_BYTES + key.len() + value.map_or(0, Bytes::len)
}

impl Layer {
    /// The memory that it holds. Zero only when it is empty.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies what it keeps: a slice would keep a whole log entry alive.
    pub fn apply(&mut self, change: &Change) {
        let key = Bytes::copy_from_slice(&change.key);
        match &change.action {
            Some(Action::Put(value)) => self.set(key, Some(Bytes::copy_from_slice(value))),
            Some(Action::Delete(_)) => self.set(key, None),
            Some(Action::DeleteUntil(end)) if key < end => self.delete_range(key, Bytes::copy_from_slice(end)),
            Some(Action::DeleteUntil(_)) | None => {}
        }
    }

    fn set(&mut self, key: Bytes, value: Option<Bytes>) {
        let key_bytes = key.len();
        self.bytes += cost(&key, value.as_ref());
        if let Some(replaced) = self.points.insert(key, value) {
            self.bytes -= key_bytes + cost(&[], replaced.as_ref());
        }
    }

    fn delete_range(&mut self, mut start: Bytes, mut end: Bytes) {
        for (key, value) in self.points.extract_if(start.clone()..end.clone(), |_, _| true) {
            self.bytes -= cost(&key, value.as_ref());
        }
        if let Some((earlier_start, _)) = self.hole_before(&start).filter(|(_, earlier_end)| **earlier_end >= start) {
            start = earlier_start.clone();
        }
        for (merged_start, merged_end) in self.holes.extract_if(start.clone()..=end.clone(), |_, _| true) {
            self.bytes -= cost(&merged_start, Some(&merged_end));
            end = end.max(merged_end);
        }
        self.bytes += cost(&start, Some(&end));
        self.holes.insert(start, end);
    }

    /// The last hole that starts at or before `key`.
    fn hole_before(&self, key: &[u8]) -> Option<(&Bytes, &Bytes)> {
        self.holes.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }

    /// What this layer says of a key, if it says anything.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        match self.points.get(key) {
            Some(value) => Some(value.as_ref()),
            None => self.hole_before(key).filter(|(_, end)| key < &end[..]).map(|_| None),
        }
    }

    /// The puts in a range that is not empty.
    pub fn puts<'a>(
        &'a self,
        range: &Range<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = (&'a Bytes, &'a Bytes)> + use<'a> {
        let points = self.points.range::<[u8], _>((Included(range.start), Excluded(range.end)));
        points.filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// A copy of as much as a scan of `limit` pairs can meet, when this is the newest layer.
    pub fn excerpt(&self, range: &Range<&[u8]>, reverse: bool, limit: usize) -> Layer {
        let bounds = (Included(range.start), Excluded(range.end));
        let holes = self.hole_before(range.start).into_iter().chain(self.holes.range::<[u8], _>(bounds));
        let holes = holes.map(|(start, end)| (start.clone(), end.clone())).collect();
        let mut puts = 0;
        let points = directed(self.points.range::<[u8], _>(bounds), reverse).take_while(|(_, value)| {
            let wanted = puts < limit;
            puts += usize::from(value.is_some());
            wanted
        });
        Layer { points: points.map(|(key, value)| (key.clone(), value.clone())).collect(), holes, bytes: 0 }
    }

    /// Not at once: readers see this layer until all of it is written.
    pub fn write_to(&self, disk: &Blocks) -> io::Result<()> {
        self.holes.iter().try_for_each(|(start, end)| disk.remove_range(start..end))?;
        disk.write(self.points.iter())?;
        disk.flush()
    }
}

pub fn directed<'a, T>(
    items: impl DoubleEndedIterator<Item = T> + 'a,
    reverse: bool,
) -> Box<dyn Iterator<Item = T> + 'a> {
    if reverse { Box::new(items.rev()) } else { Box::new(items) }
}
