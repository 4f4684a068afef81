//! Whether this server can do useful work now. It is found out when asked, by trying.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quoron_consensus::Leadership;
use quoron_proto::v1::cluster_service_client::ClusterServiceClient;
use quoron_proto::v1::{Cluster, GetClusterRequest};
use tokio::time::timeout;

use crate::core::Core;

/// A round of the leader's loop, with its commit, that takes longer is a stall.
const STALL: Duration = Duration::from_secs(10);
/// How many log entries a ready follower may have yet to apply.
const MAX_LAG_ENTRIES: u64 = 5000;
const ANSWER_WAIT: Duration = Duration::from_secs(2);
/// Probes need no token, so however many come, they share the calls to other servers.
const ANSWER_KEPT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unready {
    Stopping,
    NoQuorum,
    Behind,
    Stalled,
}

impl Unready {
    pub fn words(self) -> &'static str {
        match self {
            Self::Stopping => "the server is stopping",
            Self::NoQuorum => "no leader with a quorum answers",
            Self::Behind => "the server is far behind its leader",
            Self::Stalled => "the leader's loop is stalled",
        }
    }
}

type Verdict = Result<(), Unready>;

/// When the leader's loop began the work that it is doing, if any.
#[derive(Default)]
pub struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(Instant::now());
        let outcome = work();
        *self.0.lock() = None;
        outcome
    }

    fn verdict(&self, now: Instant) -> Verdict {
        if self.0.lock().is_some_and(|since| now - since > STALL) { Err(Unready::Stalled) } else { Ok(()) }
    }
}

pub struct Readiness {
    core: Arc<Core>,
    pub pulse: Pulse,
    stopping: AtomicBool,
    last_answer: tokio::sync::Mutex<Option<(Instant, Verdict)>>,
}

impl Readiness {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self { core, pulse: Pulse::default(), stopping: AtomicBool::new(false), last_answer: Default::default() }
    }

    pub fn begin_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub(super) async fn check(&self) -> Verdict {
        if self.stopping.load(Ordering::Relaxed) {
            return Err(Unready::Stopping);
        }
        self.pulse.verdict(Instant::now())?;
        timeout(ANSWER_WAIT, self.shared_answer()).await.unwrap_or(Err(Unready::NoQuorum))
    }

    async fn shared_answer(&self) -> Verdict {
        let mut last = self.last_answer.lock().await;
        if let Some((_, verdict)) = last.filter(|(at, _)| at.elapsed() < ANSWER_KEPT) {
            return verdict;
        }
        let verdict = self.ask_cluster().await;
        *last = Some((Instant::now(), verdict));
        verdict
    }

    async fn ask_cluster(&self) -> Verdict {
        let core = &self.core;
        match core.leadership.now() {
            Leadership::Unknown => Err(Unready::NoQuorum),
            Leadership::Leader { term } => core.consensus.confirm(term).await.map_err(|_| Unready::NoQuorum),
            // The leader answers only once a quorum has confirmed it.
            Leadership::Follower { channel, .. } => {
                let request = core.secret.authorized(GetClusterRequest {});
                let reply = ClusterServiceClient::new(channel).get_cluster(request).await;
                keeps_up(reply.map_err(|_| Unready::NoQuorum)?.get_ref(), core.consensus.status().applied_index)
            }
        }
    }
}

fn keeps_up(leader: &Cluster, applied_index: u64) -> Verdict {
    if leader.applied_index.saturating_sub(applied_index) > MAX_LAG_ENTRIES { Err(Unready::Behind) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_work_that_is_still_going_on_is_a_stall() {
        let pulse = Pulse::default();
        let before = Instant::now();
        pulse.during(|| {
            assert_eq!(pulse.verdict(before + STALL), Ok(()));
            assert_eq!(pulse.verdict(Instant::now() + 2 * STALL), Err(Unready::Stalled));
        });
        assert_eq!(pulse.verdict(Instant::now() + 2 * STALL), Ok(()));
    }

    #[test]
    fn a_follower_may_lag_up_to_the_limit() {
        let leader = Cluster { applied_index: MAX_LAG_ENTRIES + 7, ..Cluster::default() };
        assert_eq!(keeps_up(&leader, 6), Err(Unready::Behind));
        assert_eq!(keeps_up(&leader, 7), Ok(()));
        assert_eq!(keeps_up(&leader, leader.applied_index + 1), Ok(()));
    }
}
