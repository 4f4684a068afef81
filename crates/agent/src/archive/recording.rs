//! The output of one running step.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use quoron_proto::agent::OutputPiece;
use tokio::sync::watch;

use super::disk::Disk;
use super::{Archive, Key};

#[derive(Default)]
pub(super) struct Live {
    size_bytes: u64,
    /// All of the output, until it goes to the disk.
    memory: Vec<u8>,
    is_on_disk: bool,
}

impl Live {
    /// `None` if the disk must be asked.
    pub fn read(&self, offset: u64) -> Option<OutputPiece> {
        let data = self.memory.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
        (!self.is_on_disk).then(|| OutputPiece { offset, data: Bytes::copy_from_slice(data), ..OutputPiece::default() })
    }
}

/// Dropping it ends the output.
pub struct Recording {
    archive: Archive,
    key: Key,
    live: watch::Sender<Live>,
}

impl Recording {
    /// An output of up to this size stays in memory.
    pub const MEMORY_BYTES: usize = 8192;

    pub(super) fn new(archive: Archive, key: Key, live: watch::Sender<Live>) -> Self {
        Self { archive, key, live }
    }

    /// Never blocks. The writer must go at the recording's `pace`, or a slow disk loses output.
    pub fn write(&self, piece: Vec<u8>) {
        if piece.is_empty() {
            return;
        }
        let size_bytes = self.size_bytes() + piece.len() as u64;
        if size_bytes > Self::MEMORY_BYTES as u64 {
            self.keep();
        }
        self.live.send_modify(|live| {
            if live.is_on_disk {
                self.archive.disk.append(self.key, live.size_bytes, piece);
            } else {
                live.memory.extend(piece);
            }
            live.size_bytes = size_bytes;
        });
    }

    /// Moves the output to the disk, where it outlasts the step.
    pub fn keep(&self) {
        self.live.send_if_modified(|live| {
            if !std::mem::replace(&mut live.is_on_disk, true) {
                self.archive.disk.append(self.key, 0, std::mem::take(&mut live.memory));
            }
            false
        });
    }

    pub fn size_bytes(&self) -> u64 {
        self.live.borrow().size_bytes
    }

    pub fn pace(&self) -> Pace {
        Pace { disk: self.archive.disk.clone(), live: self.live.subscribe() }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.live.borrow().is_on_disk {
            self.archive.disk.end(self.key);
        }
        self.archive.note_end(self.key);
    }
}

/// Slows a step down to the speed of the disk.
pub struct Pace {
    disk: Arc<Disk>,
    live: watch::Receiver<Live>,
}

impl Pace {
    /// After each poll in which `step` wrote to the disk, it is left unpolled while the disk is behind.
    pub async fn drive<T>(mut self, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.live.changed() => {}
                outcome = &mut step => return outcome,
            }
            if self.live.borrow().is_on_disk {
                self.disk.pause_if_behind().await;
            }
        }
    }
}
