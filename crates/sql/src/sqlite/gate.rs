//! Lets a statement, on its own thread, ask its step whether it may go on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

/// How long a yes is good for, except at a commit.
const PERMISSION_PERIOD: Duration = Duration::from_millis(50);

/// Each is a way to answer whether the lease still holds.
pub(super) type Questions = UnboundedReceiver<mpsc::Sender<bool>>;

pub(crate) struct Gate {
    pub(super) stop: CancellationToken,
    /// The statement is waiting for another connection's lock.
    pub(super) is_blocked: AtomicBool,
    questions: UnboundedSender<mpsc::Sender<bool>>,
    last_asked: Mutex<Instant>,
}

impl Gate {
    pub(super) fn new() -> (Arc<Self>, Questions) {
        let (questions, receiver) = unbounded_channel();
        let (stop, last_asked) = (CancellationToken::new(), Mutex::new(Instant::now()));
        (Arc::new(Gate { stop, is_blocked: AtomicBool::new(false), questions, last_asked }), receiver)
    }

    pub(super) fn may_go_on(&self, is_blocked: bool) -> bool {
        self.is_blocked.store(is_blocked, Ordering::Relaxed);
        let is_fresh = self.last_asked.lock().elapsed() < PERMISSION_PERIOD;
        !self.stop.is_cancelled() && (is_fresh || self.may_commit())
    }

    /// Always asks. A no is final.
    pub(super) fn may_commit(&self) -> bool {
        *self.last_asked.lock() = Instant::now();
        let (question, answer) = mpsc::channel();
        if self.stop.is_cancelled() || self.questions.send(question).is_err() || answer.recv() != Ok(true) {
            self.stop.cancel();
        }
        !self.stop.is_cancelled()
    }
}
