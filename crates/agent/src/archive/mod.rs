//! The whole output of steps: live while they run, and on disk afterwards if the journal cannot hold it.
//!
//! A step writes to a `recording`. Once that outgrows memory it goes through the queue of `disk` to the thread that
//! owns the `shelf` of `files`. Reads take the same queue, so they see every earlier write.

mod disk;
mod files;
mod recording;
mod shelf;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quoron_proto::agent::{OutputPiece, OutputRequest};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use disk::Disk;
pub use files::Key;
use recording::Live;
pub use recording::Recording;

const LONG_POLL: Duration = Duration::from_secs(2);
/// How many ended steps are told apart from steps that have yet to start.
const REMEMBERED_STEPS: usize = 4096;

#[derive(Clone)]
pub struct Archive {
    disk: Arc<Disk>,
    steps: watch::Sender<Steps>,
}

#[derive(Default)]
struct Steps {
    running: HashMap<Key, watch::Receiver<Live>>,
    ended: VecDeque<Key>,
}

impl Archive {
    /// The folder is made when it is first needed.
    pub fn open(folder: PathBuf, budget_bytes: u64) -> io::Result<Self> {
        Ok(Self { disk: Arc::new(Disk::start(folder, budget_bytes)?), steps: watch::Sender::default() })
    }

    pub fn record(&self, key: Key) -> Recording {
        let live = watch::Sender::default();
        self.steps.send_modify(|steps| drop(steps.running.insert(key, live.subscribe())));
        Recording::new(self.clone(), key, live)
    }

    fn note_end(&self, key: Key) {
        self.steps.send_modify(|steps| {
            steps.running.remove(&key);
            steps.ended.truncate(REMEMBERED_STEPS - 1);
            steps.ended.push_front(key);
        });
    }

    /// `is_assigned` says that the agent holds the attempt, so that a step which is not known is still to come.
    pub async fn answer(self, asked: OutputRequest, is_assigned: bool) -> OutputPiece {
        let key = Key::new(&asked.run_id, asked.fence, asked.step);
        let nothing = OutputPiece { offset: asked.offset, last: true, ..OutputPiece::default() };
        let deadline = Instant::now() + LONG_POLL;
        let mut steps = self.steps.subscribe();
        loop {
            let (mut live, has_ended) = {
                let steps = steps.borrow();
                (steps.running.get(&key).cloned(), steps.ended.contains(&key))
            };
            let in_memory = live.as_mut().and_then(|live| live.borrow_and_update().read(asked.offset));
            let found = match in_memory {
                Some(piece) => Some(piece),
                None => self.disk.read(key, asked.offset).await,
            };
            let is_awaited = live.is_some() || (found.is_none() && !has_ended);
            let mut piece = OutputPiece { request: asked.request, ..found.unwrap_or_else(|| nothing.clone()) };
            piece.last &= live.is_none() && !(is_awaited && is_assigned);
            if !asked.wait || !is_awaited || !piece.data.is_empty() {
                return piece;
            }
            let news = async {
                match &mut live {
                    Some(live) => drop(live.changed().await),
                    None => drop(steps.wait_for(|steps| steps.knows(&key)).await),
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return piece,
                () = news => {}
            }
        }
    }

    /// Waits a short while for what is still on its way to the disk.
    pub async fn close(&self) {
        self.disk.flush().await;
    }
}

impl Steps {
    fn knows(&self, key: &Key) -> bool {
        self.running.contains_key(key) || self.ended.contains(key)
    }
}
