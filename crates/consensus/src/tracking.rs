//! Turns openraft's metrics into the one fact that the server acts on: who leads.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use quoron_proto::internal::RaftPeer;

use crate::network::Lane;
use crate::node::Node;
use crate::{Error, Leadership};

/// After this many election timeouts without a quorum, or without a word from the leader, nobody is known to lead.
const PATIENCE_TIMEOUTS: u32 = 20;
/// Long enough for a follower's lease on its leader to end and its election timeout to pass.
const QUIET_TIMEOUTS: u32 = 5;

/// Keeps `node.leadership` true. It ends only when openraft does.
pub async fn track(node: &Node) -> Result<!, Error> {
    // These change less often than the full metrics, and on a leader not with each entry.
    let mut roles = node.raft.server_metrics();
    let patience = PATIENCE_TIMEOUTS * node.config.election_timeout;
    let mut followed = None;
    loop {
        let (state, vote, contact) = {
            let role = roles.borrow_and_update();
            (role.state, role.vote, role.last_leader_contact)
        };
        let term = vote.leader_id.term;
        if state == ServerState::Leader {
            node.leadership.publish(Leadership::Unknown);
            let deposed = async {
                while roles.changed().await.is_ok() {
                    let role = roles.borrow_and_update();
                    if (role.state, role.vote) != (state, vote) {
                        return Ok(());
                    }
                }
                Err(())
            };
            tokio::select! {
                deposed = deposed => if deposed.is_err() { return Err(cause_of_stop(node).await) },
                never = lead(node, term, patience) => match never {},
            }
            node.raft.runtime_config().heartbeat(true);
            continue;
        }
        let leader_id = vote.leader_id.voted_for;
        let leader = roles.borrow_watched().membership_config.get_node(&leader_id).cloned();
        let is_heard = vote.committed && contact.is_some_and(|contact| contact.elapsed() <= patience);
        let leader = leader.filter(|_| is_heard && leader_id != *node.raft.node_id()).map(|leader| (term, leader));
        if leader != followed || !matches!(node.leadership.now(), Leadership::Follower { .. }) {
            let following = match &leader {
                Some((_, leader)) => follow(node, term, leader_id, leader).await,
                None => None,
            };
            if followed.is_some_and(|(known, _)| known == term) {
                // The same leader, at another address.
                node.leadership.publish(Leadership::Unknown);
            }
            node.leadership.publish(following.unwrap_or(Leadership::Unknown));
            followed = leader;
        }
        if let Ok(Err(_)) = tokio::time::timeout(patience / 4, roles.changed()).await {
            return Err(cause_of_stop(node).await);
        }
    }
}

async fn follow(node: &Node, term: u64, id: u64, leader: &RaftPeer) -> Option<Leadership> {
    let mut candidates = node.network.addresses.candidates(id, leader);
    let address = if candidates.len() == 1 { candidates.pop()? } else { node.locate(id, candidates).await?.0 };
    let channel = node.network.channel(&address, Lane::Forwarding).ok()?;
    Some(Leadership::Follower { term, leader: leader.name.clone(), channel })
}

async fn cause_of_stop(node: &Node) -> Error {
    node.raft.is_initialized().await.map_or_else(Error::stopped, |_| Error::stopped("Raft ended"))
}

/// Reports this server as the leader whenever it has a quorum and has applied all that it ever proposed.
async fn lead(node: &Node, term: u64, patience: Duration) -> ! {
    let period = QUIET_TIMEOUTS * node.config.election_timeout;
    // An error means that openraft stopped, upon which this future is dropped.
    let first_entry = node.raft.wait(None);
    let applied =
        first_entry.metrics(|now| now.last_applied.is_some_and(|id| id.leader_id.term >= term), "first entry");
    if applied.await.is_err() {
        std::future::pending::<()>().await;
    }
    loop {
        node.leadership.publish(Leadership::Leader { term });
        loop {
            tokio::time::sleep(period).await;
            if silence(node) > patience {
                break;
            }
        }
        tracing::warn!(term, "no quorum has answered for {patience:?}");
        node.leadership.publish(Leadership::Unknown);
        // openraft's leader never steps down. Falling quiet by turns frees the followers that it still reaches to
        // elect another. `quorum_loss_probe_interval` would do so after one stall, turning load into elections.
        let take_turns = async {
            for speak in [false, true].into_iter().cycle() {
                node.raft.runtime_config().heartbeat(speak || silence(node) < period);
                tokio::time::sleep(period).await;
            }
        };
        tokio::select! {
            () = take_turns => {}
            () = settle(node, period) => {}
        }
        node.raft.runtime_config().heartbeat(true);
    }
}

/// How long ago a quorum last answered this leader.
fn silence(node: &Node) -> Duration {
    let metrics = node.raft.metrics();
    let metrics = metrics.borrow_watched();
    if metrics.membership_config.voter_ids().count() == 1 {
        return Duration::ZERO;
    }
    metrics.last_quorum_acked.map_or(Duration::MAX, |acked| acked.elapsed())
}

/// Waits until an entry behind all earlier proposals is applied, which decides their fate.
async fn settle(node: &Node, period: Duration) {
    let _no_proposal = node.proposing.lock().await;
    while node.raft.write_blank().await.is_err() {
        tokio::time::sleep(period / 8).await;
    }
}
