//! Sessions for one datasource. Every idle session is clean.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::driver::{Driver, Failure, Session, within};
use crate::once::Trims;

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Logging in costs as much as dozens of short steps. So a burst opens only a few connections at a time, and its other
/// steps hope for a returned one, but no longer than `CONNECT_PATIENCE`.
const EAGER_CONNECTS: usize = 2;
const CONNECT_PATIENCE: Duration = Duration::from_millis(200);

/// The locks that finished steps still hold while their sessions are reset. Shared by an agent's pools, as two
/// datasources may name one database.
pub(crate) type Resets = Arc<Mutex<HashMap<u64, CancellationToken>>>;

pub(crate) struct Pool<D: Driver> {
    pub driver: D,
    pub trims: Trims,
    /// A session is opened only by the holder of a slot who finds none idle, so they never outnumber the slots.
    slots: Arc<Semaphore>,
    connects: Semaphore,
    idle: Mutex<Idle<D::Session>>,
    returned: Notify,
    resets: Resets,
}

struct Idle<S> {
    /// With the time at which each expires, the soonest first.
    sessions: VecDeque<(S, Instant)>,
    has_reaper: bool,
}

pub(crate) struct Loan<S> {
    pub session: S,
    /// It lay idle, so it may have died unnoticed.
    pub is_reused: bool,
    slot: OwnedSemaphorePermit,
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D, max_connections: usize, resets: &Resets) -> Arc<Self> {
        Arc::new(Pool {
            driver,
            trims: Trims::default(),
            slots: Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))),
            connects: Semaphore::new(EAGER_CONNECTS),
            idle: Mutex::new(Idle { sessions: VecDeque::new(), has_reaper: false }),
            returned: Notify::new(),
            resets: resets.clone(),
        })
    }

    /// Waits for a session, and until this agent's previous step has let go of the lock `key`.
    pub async fn borrow(&self, key: u64) -> Result<Loan<D::Session>, Failure> {
        let previous = self.resets.lock().get(&key).cloned();
        if let Some(reset) = previous {
            reset.cancelled().await;
        }
        let slot = self.slots.clone().acquire_owned().await?;
        let patience = Instant::now() + CONNECT_PATIENCE;
        let mut turn = None;
        loop {
            if let Some((session, _)) = self.idle.lock().sessions.pop_back() {
                return Ok(Loan { session, is_reused: true, slot });
            }
            if turn.is_some() {
                return Ok(Loan { session: self.connect().await?, is_reused: false, slot });
            }
            tokio::select! {
                () = self.returned.notified() => {}
                permit = self.connects.acquire() => turn = Some(permit.ok()),
                () = sleep_until(patience) => turn = Some(None),
            }
        }
    }

    /// Swaps a dead session for a new one. The other idle ones probably died with it, so they go too.
    pub async fn replace(&self, loan: Loan<D::Session>) -> Result<Loan<D::Session>, Failure> {
        drop(loan.session);
        self.idle.lock().sessions.clear();
        Ok(Loan { session: self.connect().await?, is_reused: false, slot: loan.slot })
    }

    async fn connect(&self) -> Result<D::Session, Failure> {
        let connected = within(self.driver.connect_timeout(), self.driver.connect()).await;
        connected.map_err(|error| format!("cannot connect to {}: {error}", self.driver.address()).into())
    }

    /// Resets the session in the background and makes it idle. The token fires when that is over.
    pub fn give_back(self: &Arc<Self>, mut loan: Loan<D::Session>, key: u64) -> CancellationToken {
        let done = CancellationToken::new();
        self.resets.lock().insert(key, done.clone());
        let (pool, signal) = (self.clone(), done.clone().drop_guard());
        tokio::spawn(async move {
            match within(pool.driver.connect_timeout(), loan.session.reset()).await {
                Ok(()) => pool.make_idle(loan.session),
                Err(error) => tracing::debug!(%error, "dropping a database session that could not be reset"),
            }
            drop((loan.slot, signal));
            let mut resets = pool.resets.lock();
            if resets.get(&key).is_some_and(CancellationToken::is_cancelled) {
                resets.remove(&key);
            }
        });
        done
    }

    fn make_idle(self: &Arc<Self>, session: D::Session) {
        let mut idle = self.idle.lock();
        idle.sessions.push_back((session, Instant::now() + IDLE_TIMEOUT));
        self.returned.notify_one();
        if !std::mem::replace(&mut idle.has_reaper, true) {
            tokio::spawn(Self::reap(Arc::downgrade(self)));
        }
    }

    /// Closes sessions as they expire, and ends when none is idle.
    async fn reap(pool: Weak<Self>) {
        while let Some(pool) = pool.upgrade() {
            let (expired, next) = {
                let mut idle = pool.idle.lock();
                let expired = idle.sessions.pop_front_if(|(_, expiry)| *expiry <= Instant::now());
                let next = idle.sessions.front().map(|(_, expiry)| *expiry);
                idle.has_reaper = next.is_some();
                (expired, next)
            };
            if let Some((session, _)) = expired {
                tokio::spawn(tokio::time::timeout(pool.driver.connect_timeout(), session.close()));
            }
            drop(pool);
            let Some(next) = next else { return };
            sleep_until(next).await;
        }
    }
}
