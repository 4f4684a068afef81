//! The real session without a runtime or a disk, on a clock that the caller moves.

use std::cell::Cell;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use quoron_proto::agent::Profile;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::Connector;
pub use crate::clock::Moment;
pub use crate::machine::Machine;
use crate::outbox::Outbox;
use crate::session::Session;
use crate::spool::{Batches, Change, Spool, announce};
pub use crate::step::{Guard, Interruption, Job};

thread_local! {
    static NOW: Cell<Option<Moment>> = const { Cell::new(None) };
    static ALARM: Cell<Moment> = const { Cell::new(Moment::NEVER) };
}

pub(crate) fn now() -> Option<Moment> {
    NOW.get()
}

pub(crate) fn reached(moment: Moment) -> impl Future<Output = ()> {
    std::future::poll_fn(move |_| {
        if moment.has_come() {
            return Poll::Ready(());
        }
        ALARM.set(ALARM.get().min(moment));
        Poll::Pending
    })
}

/// Polls futures with the clock at `now`, and returns the first moment that any of them waits for. Nothing wakes
/// them then: the caller polls them again.
pub fn poll_at(now: Moment, poll: impl FnOnce()) -> Moment {
    NOW.set(Some(now));
    poll();
    NOW.set(None);
    ALARM.replace(Moment::NEVER)
}

/// The reports in an agent's data folder, which outlast its sessions.
#[derive(Default)]
pub struct SavedReports {
    batches: Batches,
    unwritten: Option<mpsc::Receiver<Change>>,
}

impl SavedReports {
    /// Writes what the session has handed over. The rest is lost when the next session begins.
    pub fn write(&mut self) {
        for change in self.unwritten.iter().flat_map(mpsc::Receiver::try_iter) {
            match change {
                Change::Save(batch, reports, waiting) => {
                    announce(waiting);
                    self.batches.insert(batch, reports)
                }
                Change::Remove(batch) => self.batches.remove(&batch),
            };
        }
    }
}

/// One life of an agent's process. It ends after `shutdown`.
pub fn session(
    profile: Profile,
    stop_wait: Duration,
    machine: Arc<impl Machine>,
    connector: impl Connector,
    saved: &mut SavedReports,
    shutdown: CancellationToken,
) -> BoxFuture<'static, ()> {
    let ((changes, unwritten), (finish, finished)) = (mpsc::channel(), oneshot::channel());
    saved.unwritten = Some(unwritten);
    let _ = finish.send(Ok(()));
    let (spool, batches) = (Spool::new(&saved.batches, changes, finished), saved.batches.clone());
    Box::pin(async move {
        let (handlers, outbox) = (watch::Sender::default(), Outbox::new(spool, batches));
        let session = Session::new(profile, stop_wait, handlers.subscribe(), machine, outbox, Arc::new(connector));
        session.run(shutdown).await.expect("only a disk can fail");
    })
}
