//! The one thread that touches output files, and the bounded queue before it.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use quoron_proto::agent::OutputPiece;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::Key;
use super::shelf::Shelf;

/// With this much in the queue, steps that write are paused.
const PAUSING_BACKLOG_BYTES: usize = 4 << 20;
/// What does not fit under this is lost.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// What a piece in the queue costs beside its data.
const PIECE_OVERHEAD_BYTES: usize = 128;
/// A paused step sees neither a renewed lease nor an order to stop, so even a hung disk must not hold it for long.
const MAX_PAUSE: Duration = Duration::from_millis(200);
const MAX_FLUSH_WAIT: Duration = Duration::from_secs(2);

type Work = Box<dyn FnOnce(&mut Shelf) + Send>;

#[derive(Default)]
struct Backlog {
    bytes: usize,
    /// Output has been lost since the disk last finished a write, so there is no use in waiting for it.
    is_stuck: bool,
}

pub struct Disk {
    queue: mpsc::Sender<Work>,
    backlog: watch::Sender<Backlog>,
}

impl Disk {
    /// The thread ends after this is dropped.
    pub fn start(folder: PathBuf, budget_bytes: u64) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel::<Work>();
        std::thread::Builder::new().name("output".to_owned()).spawn(move || {
            let mut shelf = Shelf::open(folder, budget_bytes);
            queued.into_iter().for_each(|work| work(&mut shelf));
        })?;
        Ok(Self { queue, backlog: watch::Sender::default() })
    }

    fn enqueue(&self, work: impl FnOnce(&mut Shelf) + Send + 'static) {
        let _ = self.queue.send(Box::new(work));
    }

    async fn ask<T: Send + 'static>(&self, work: impl FnOnce(&mut Shelf) -> T + Send + 'static) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        self.enqueue(|shelf| drop(reply.send(work(shelf))));
        replied.await.ok()
    }

    pub fn append(&self, key: Key, offset: u64, data: Vec<u8>) {
        let (cost, mut fits) = (data.capacity() + PIECE_OVERHEAD_BYTES, false);
        self.backlog.send_modify(|backlog| {
            fits = backlog.bytes + cost <= MAX_BACKLOG_BYTES;
            backlog.is_stuck |= !fits;
            backlog.bytes += if fits { cost } else { 0 };
        });
        if fits {
            let backlog = self.backlog.clone();
            self.enqueue(move |shelf| {
                shelf.append(key, offset, &data);
                backlog.send_modify(|backlog| *backlog = Backlog { bytes: backlog.bytes - cost, is_stuck: false });
            });
        }
    }

    pub fn end(&self, key: Key) {
        self.enqueue(move |shelf| shelf.end(key));
    }

    pub async fn read(&self, key: Key, offset: u64) -> Option<OutputPiece> {
        self.ask(move |shelf| shelf.read(key, offset)).await.flatten()
    }

    pub async fn pause_if_behind(&self) {
        let mut backlog = self.backlog.subscribe();
        let may_go_on = backlog.wait_for(|backlog| backlog.bytes < PAUSING_BACKLOG_BYTES || backlog.is_stuck);
        let _ = timeout(MAX_PAUSE, may_go_on).await;
    }

    pub async fn flush(&self) {
        let _ = timeout(MAX_FLUSH_WAIT, self.ask(|_| ())).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_hung_disk_slows_a_step_and_then_loses_its_output() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, key) = (Disk::start(folder.path().into(), 1 << 30).unwrap(), Key::new("run", 1, 1));
        let (release, released) = mpsc::channel();
        disk.enqueue(move |_| released.recv().unwrap());

        let kept = PAUSING_BACKLOG_BYTES as u64;
        disk.append(key, 0, vec![0; PAUSING_BACKLOG_BYTES]);
        assert!(disk.pause_if_behind().now_or_never().is_none());
        disk.pause_if_behind().await;
        disk.append(key, kept, vec![0; MAX_BACKLOG_BYTES]);
        assert!(disk.pause_if_behind().now_or_never().is_some());

        release.send(()).unwrap();
        let after_gap = kept + MAX_BACKLOG_BYTES as u64;
        disk.append(key, after_gap, b"end".to_vec());
        let piece = disk.read(key, kept).await.unwrap();
        assert_eq!((piece.offset, &piece.data[..], piece.last), (after_gap, &b"end"[..], true));
    }
}
