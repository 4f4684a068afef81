//! The rows in sled, packed into blocks. sled's cost is mostly per key, and neighbouring rows tend to come together.
//!
//! A block's key is no lower than those of its rows, and lower than those of the next block's.

use std::io;
use std::iter::{self, Peekable};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use parking_lot::{RwLock, RwLockWriteGuard};
use prost::Message;
use quoron_proto::internal::{StoredBlock, StoredRow};

use crate::RESERVED_BYTE;
use crate::error::invalid;

/// sled counts encoded pages, and uses a multiple of this much memory.
const CACHE_BYTES: u64 = 4 << 20;
/// Larger blocks make a run of rows cheaper, and a lone row dearer.
const BLOCK_BYTES: usize = 2 << 10;
/// Bounds how long a reader waits for the writer.
const ROWS_AT_ONCE: usize = 1024;
const LAST_KEY: &[u8] = &[RESERVED_BYTE];

pub struct Blocks {
    disk: sled::Db,
    /// While a block is split, its rows are in several places or none. The writer unlocks it fairly, or readers
    /// would wait for all of its loop.
    moving: RwLock<()>,
}

fn rows_of(block: &[u8]) -> io::Result<Vec<StoredRow>> {
    Ok(StoredBlock::decode(Bytes::copy_from_slice(block)).map_err(invalid)?.rows)
}

fn is_within(range: &Range<impl AsRef<[u8]>>, row: &StoredRow) -> bool {
    (range.start.as_ref()..range.end.as_ref()).contains(&&row.key[..])
}

impl Blocks {
    pub fn open(folder: &Path) -> io::Result<Blocks> {
        let disk = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        Ok(Blocks { disk, moving: RwLock::new(()) })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let _still = self.moving.read();
        Ok(self.block_for(key)?.1.into_iter().find(|row| row.key == key).map(|row| row.value))
    }

    pub fn pairs(
        &self,
        range: &Range<&[u8]>,
        reverse: bool,
    ) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> + use<'_> {
        let mut rest = Some(range.start.to_vec()..range.end.to_vec());
        let blocks = iter::from_fn(move || {
            let mut range = rest.take()?;
            let rows = if reverse { self.last_rows(&range) } else { self.first_rows(&range) };
            if let Ok(rows) = &rows {
                let key = &rows.last()?.key[..];
                if reverse {
                    range.end = key.to_vec()
                } else {
                    range.start = [key, &[0]].concat()
                }
                rest = Some(range);
            }
            Some(rows)
        });
        blocks.flat_map(|rows| {
            let (rows, error) = rows.map_or_else(|error| (Vec::new(), Some(error)), |rows| (rows, None));
            rows.into_iter().map(|row| Ok((row.key, row.value))).chain(error.map(Err))
        })
    }

    /// The rows in the range of the first block that has any.
    fn first_rows(&self, range: &Range<Vec<u8>>) -> io::Result<Vec<StoredRow>> {
        let _still = self.moving.read();
        // The first block's rows may all lie before the range, but not the second's.
        for block in self.disk.range(&range.start[..]..).take(2) {
            let (key, block) = block?;
            let rows: Vec<_> = rows_of(&block)?.into_iter().filter(|row| is_within(range, row)).collect();
            if !rows.is_empty() || *key >= *range.end {
                return Ok(rows);
            }
        }
        Ok(Vec::new())
    }

    /// The same from the end of the range, backwards.
    fn last_rows(&self, range: &Range<Vec<u8>>) -> io::Result<Vec<StoredRow>> {
        let _still = self.moving.read();
        let mut rows = self.block_for(&range.end)?.1;
        if rows.first().is_none_or(|first| first.key >= range.end) {
            let before = self.disk.get_lt(&range.end)?;
            rows = before.map_or(Ok(Vec::new()), |(_, block)| rows_of(&block))?;
        }
        Ok(rows.into_iter().rev().filter(|row| is_within(range, row)).collect())
    }

    /// The key and rows of the block that a row belongs in.
    fn block_for(&self, key: &[u8]) -> io::Result<(sled::IVec, Vec<StoredRow>)> {
        match self.disk.range(key..).next().transpose()? {
            Some((key, block)) => Ok((key, rows_of(&block)?)),
            None => Ok((LAST_KEY.into(), Vec::new())),
        }
    }

    pub fn remove_range(&self, range: Range<&[u8]>) -> io::Result<()> {
        let mut next = range.start.to_vec();
        while *next < *range.end {
            let moving = self.moving.write();
            let (key, mut rows) = self.block_for(&next)?;
            let count = rows.len();
            rows.retain(|row| !is_within(&range, row));
            if rows.len() < count {
                self.store(&key, rows)?;
            }
            next = [&key[..], &[0]].concat();
            RwLockWriteGuard::unlock_fair(moving);
        }
        Ok(())
    }

    /// Puts or, without a value, deletes. The keys come in order.
    pub fn write<'a>(&self, changes: impl Iterator<Item = (&'a Bytes, &'a Option<Bytes>)>) -> io::Result<()> {
        let mut changes = changes.peekable();
        while let Some((first, _)) = changes.peek() {
            let moving = self.moving.write();
            let (key, old) = self.block_for(first)?;
            let count = old.len();
            let (rows, has_puts) = merge(old, &mut changes, &key);
            if has_puts || rows.len() < count {
                self.store(&key, rows)?;
            }
            RwLockWriteGuard::unlock_fair(moving);
        }
        Ok(())
    }

    /// Replaces a block by as many as its rows need.
    fn store(&self, key: &[u8], rows: Vec<StoredRow>) -> io::Result<()> {
        if rows.is_empty() {
            self.disk.remove(key)?;
        }
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            let (mut block, mut bytes) = (StoredBlock::default(), 0);
            while let Some(row) = rows.next_if(|row| bytes == 0 || bytes + row.encoded_len() <= BLOCK_BYTES) {
                bytes += row.encoded_len();
                block.rows.push(row);
            }
            let bound = block.rows.last().filter(|_| rows.peek().is_some()).map_or(key, |last| &last.key);
            self.disk.insert(bound, block.encode_to_vec())?;
        }
        Ok(())
    }

    /// Not for durability: sled reuses the space of overwritten data only after a flush.
    pub fn flush(&self) -> io::Result<()> {
        Ok(self.disk.flush().map(drop)?)
    }
}

/// A block's rows after some of the changes that fall into it, and whether any of those was a put.
fn merge<'a>(
    old: Vec<StoredRow>,
    changes: &mut Peekable<impl Iterator<Item = (&'a Bytes, &'a Option<Bytes>)>>,
    bound: &[u8],
) -> (Vec<StoredRow>, bool) {
    let (mut rows, mut has_puts) = (Vec::with_capacity(old.len() + 1), false);
    let mut old = old.into_iter().peekable();
    let falls_in = |key: &[u8]| key <= bound || bound == LAST_KEY;
    for (key, value) in iter::from_fn(|| changes.next_if(|(key, _)| falls_in(key))).take(ROWS_AT_ONCE) {
        rows.extend(iter::from_fn(|| old.next_if(|row| row.key < key)));
        old.next_if(|row| row.key == key);
        has_puts |= value.is_some();
        rows.extend(value.clone().map(|value| StoredRow { key: key.clone(), value }));
    }
    rows.extend(old);
    (rows, has_puts)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn blocks_read_like_an_ordered_map() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
        let (blocks, mut model) = (Blocks::open(folder.path()).unwrap(), BTreeMap::new());
        let key = |number: u16| Bytes::copy_from_slice(&number.to_be_bytes());
        for round in 0..150 {
            let (first, width) = (random.u16(..3000), [3, 60, 2500][round % 3]);
            let range = key(first)..key(first + width);
            if round % 7 == 6 {
                blocks.remove_range(&range.start[..]..&range.end[..]).unwrap();
                model.retain(|key, _| !range.contains(key));
            } else {
                let mut changes = BTreeMap::new();
                for _ in 0..random.u16(..=width) {
                    let length = if random.u8(..) == 0 { 3 * BLOCK_BYTES } else { random.usize(..200) };
                    let value = (random.u8(..4) > 0).then(|| Bytes::from(vec![round as u8; length]));
                    changes.insert(key(first + random.u16(..width)), value);
                }
                blocks.write(changes.iter()).unwrap();
                for (key, value) in changes {
                    drop(if let Some(value) = value { model.insert(key, value) } else { model.remove(&key) });
                }
            }
            let first = random.u16(..4000);
            let range = key(first)..key(first + random.u16(1..=width));
            let read = |reverse| blocks.pairs(&(&range.start[..]..&range.end[..]), reverse).map(Result::unwrap);
            let expected = || model.range(range.clone()).map(|(key, value)| (key.clone(), value.clone()));
            assert!(read(false).eq(expected()) && read(true).eq(expected().rev()), "round {round}");
            assert_eq!(blocks.get(&range.start).unwrap(), model.get(&range.start).cloned());
        }
        assert!(blocks.pairs(&(&[][..]..LAST_KEY), false).map(Result::unwrap).eq(model));
        assert!(blocks.disk.len() > 50);
    }
}
