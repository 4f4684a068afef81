//! The replicated map: sled, with a bounded buffer in front and a thread that writes behind.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, RwLock};
use quoron_proto::internal::Change;
use tokio::sync::watch;

use crate::blocks::Blocks;
use crate::error::closed;
use crate::layer::Layer;
use crate::view::{Pin, View};

/// The newest layer goes to sled at this size, or once writes have paused this long. Until then, writes to a key merge.
const LAYER_BYTES: usize = 8 << 20;
const PAUSE: Duration = Duration::from_secs(2);
/// A layer that fills sooner than this may grow on to that size. Writing it costs by the blocks that it touches, and
/// a flood of runs touches the same ones each second.
const FLOOD_TIME: Duration = Duration::from_secs(5);
const FLOOD_LAYER_BYTES: usize = 32 << 20;
/// With this much unwritten, the next proposal waits.
const BUFFER_BYTES: usize = 64 << 20;

struct Buffer {
    /// `None` once closed.
    disk: Option<Arc<Blocks>>,
    newest: Layer,
    first_write: Instant,
    last_write: Instant,
    /// Oldest first. The first may be partly in sled.
    frozen: VecDeque<Arc<Layer>>,
    /// For each frozen layer: disconnects when the views that are older than its freezing are gone.
    unpinned: VecDeque<mpsc::Receiver<!>>,
    pin: (Pin, mpsc::Receiver<!>),
    closing: bool,
}

impl Buffer {
    fn freeze(&mut self) {
        self.frozen.push_back(Arc::new(mem::take(&mut self.newest)));
        self.unpinned.push_back(mem::replace(&mut self.pin, mpsc::channel()).1);
    }

    /// When the newest layer is to go to sled, unless more is written.
    fn due(&self) -> Instant {
        let paused = self.last_write + PAUSE;
        match self.newest.bytes() {
            ..LAYER_BYTES => paused,
            LAYER_BYTES..FLOOD_LAYER_BYTES => paused.min(self.first_write + FLOOD_TIME),
            FLOOD_LAYER_BYTES.. => self.last_write,
        }
    }

    /// Leaves out the largest frozen layer, so that one huge proposal does not stall those behind it.
    fn bytes(&self) -> usize {
        let frozen = self.frozen.iter().map(|layer| layer.bytes());
        frozen.clone().sum::<usize>() - frozen.max().unwrap_or(0) + self.newest.bytes()
    }

    /// A view of the frozen layers.
    fn view(&self) -> io::Result<View> {
        let disk = self.disk.clone().filter(|_| !self.closing).ok_or_else(closed)?;
        Ok(View { disk, layers: self.frozen.iter().cloned().collect(), _pin: self.pin.0.clone() })
    }
}

pub struct State {
    buffer: Mutex<Buffer>,
    changed: Condvar,
    writer: Mutex<Option<JoinHandle<()>>>,
    /// Held for writing while a snapshot replaces the content, so that no reader sees half of it.
    pub replacing: RwLock<()>,
    /// The first reason not to trust sled any more.
    pub failure: watch::Sender<Option<String>>,
}

impl State {
    pub fn open(folder: &Path) -> io::Result<Arc<State>> {
        let disk = Arc::new(Blocks::open(folder)?);
        let state = Arc::new(State {
            buffer: Mutex::new(Buffer {
                disk: Some(disk.clone()),
                newest: Layer::default(),
                first_write: Instant::now(),
                last_write: Instant::now(),
                frozen: VecDeque::new(),
                unpinned: VecDeque::new(),
                pin: mpsc::channel(),
                closing: false,
            }),
            changed: Condvar::new(),
            writer: Mutex::new(None),
            replacing: RwLock::new(()),
            failure: watch::Sender::new(None),
        });
        let shared = state.clone();
        let writer = thread::Builder::new().name("state-writer".into()).spawn(move || shared.write_behind(&disk))?;
        *state.writer.lock() = Some(writer);
        Ok(state)
    }

    /// Whether a few small writes are sure not to wait.
    pub fn has_room(&self) -> bool {
        self.buffer.lock().bytes() + LAYER_BYTES < BUFFER_BYTES
    }

    pub fn is_closing(&self) -> bool {
        self.buffer.lock().closing
    }

    /// Shows all of the changes to readers at once.
    pub fn write(&self, changes: &[Change]) -> io::Result<()> {
        let mut buffer = self.buffer.lock();
        self.changed.wait_while(&mut buffer, |buffer| buffer.bytes() >= BUFFER_BYTES && self.health().is_ok());
        self.health()?;
        if buffer.closing {
            return Err(closed());
        }
        let (was_empty, was_due) = (buffer.newest.bytes() == 0, buffer.due());
        changes.iter().for_each(|change| buffer.newest.apply(change));
        buffer.last_write = Instant::now();
        if was_empty {
            buffer.first_write = buffer.last_write;
        }
        if was_empty || buffer.due() < was_due {
            self.changed.notify_all();
        }
        if buffer.newest.bytes() + LAYER_BYTES >= BUFFER_BYTES {
            buffer.freeze();
            self.changed.notify_all();
        }
        Ok(())
    }

    /// A view of everything. Later writes stay in the buffer for as long as it lives.
    pub fn view(&self) -> io::Result<View> {
        let mut buffer = self.buffer.lock();
        buffer.freeze();
        self.changed.notify_all();
        buffer.view()
    }

    /// Records an error that leaves the state in doubt. The node then stops, and the next start rebuilds sled.
    pub fn guard<T>(&self, result: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &result {
            self.failure.send_modify(|failure| _ = failure.get_or_insert_with(|| error.to_string()));
            let _buffer = self.buffer.lock();
            self.changed.notify_all();
        }
        result
    }

    fn health(&self) -> io::Result<()> {
        self.failure.borrow().as_deref().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }

    /// Writes what is left and closes sled. `Ok` means that sled holds every change.
    pub fn close(&self) -> io::Result<()> {
        let mut buffer = self.buffer.lock();
        buffer.closing = true;
        buffer.freeze();
        self.changed.notify_all();
        drop(buffer);
        let joined = self.writer.lock().take().map_or(Ok(()), JoinHandle::join);
        let disk = self.buffer.lock().disk.take();
        // Dropping sled flushes it, and after a failed write that flush never returns.
        self.guard(joined.map_err(|_| io::Error::other("sled panicked")))
            .and(self.health())
            .inspect_err(|_| mem::forget(disk))
    }

    fn write_behind(&self, disk: &Blocks) {
        while let Some((layer, unpinned)) = self.next_layer() {
            // Ends with an error, when the last pin is dropped.
            let _ = unpinned.recv();
            if self.guard(layer.write_to(disk)).is_err() {
                return;
            }
            // `layer` keeps it alive, so it is freed outside the lock.
            self.buffer.lock().frozen.pop_front();
            self.changed.notify_all();
        }
    }

    fn next_layer(&self) -> Option<(Arc<Layer>, mpsc::Receiver<!>)> {
        let buffer = &mut self.buffer.lock();
        let idle = |buffer: &Buffer| buffer.frozen.is_empty() && !buffer.closing;
        self.changed.wait_while(buffer, |buffer| idle(buffer) && buffer.newest.bytes() == 0);
        while idle(buffer)
            && let deadline = buffer.due()
            && Instant::now() < deadline
        {
            self.changed.wait_until(buffer, deadline);
        }
        if idle(buffer) {
            buffer.freeze();
        }
        buffer.frozen.front().cloned().zip(buffer.unpinned.pop_front())
    }
}

/// Reads everything that is applied, as of one moment per call. Calls may block on the disk.
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<State>);

impl Reader {
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let (newest, view) = self.capture(|newest| newest.get(key).map(|value| value.cloned()))?;
        let frozen = || view.layers.iter().rev().find_map(|layer| layer.get(key)).map(|value| value.cloned());
        match newest.or_else(frozen) {
            Some(value) => Ok(value),
            None => self.0.guard(view.disk.get(key)),
        }
    }

    /// Up to `limit` pairs, from the start of the range or, with `reverse`, backwards from its end.
    pub fn scan(&self, range: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let (newest, mut view) = self.capture(|newest| newest.excerpt(&range, reverse, limit))?;
        view.layers.push(Arc::new(newest));
        self.0.guard(view.pairs(&range, reverse).take(limit).collect())
    }

    fn capture<T>(&self, read_newest: impl FnOnce(&Layer) -> T) -> io::Result<(T, View)> {
        let _whole = self.0.replacing.read();
        self.0.health()?;
        let buffer = self.0.buffer.lock();
        Ok((read_newest(&buffer.newest), buffer.view()?))
    }
}
