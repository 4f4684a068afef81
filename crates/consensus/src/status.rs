use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, LogIdOptionExt};
use quoron_proto::v1::Server;

use crate::Leadership;
use crate::node::Node;

/// A server counts as reachable for this many election timeouts after its last answer.
const REACHABLE_TIMEOUTS: u32 = 6;

/// The cluster as one server sees it. Only the leader knows the lag and reachability of all servers.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// Empty until the cluster is founded.
    pub cluster_id: String,
    pub term: u64,
    pub applied_index: u64,
    pub leader: Option<String>,
    /// By name.
    pub servers: Vec<Server>,
}

pub(crate) fn status(node: &Node) -> Status {
    let leader = match node.leadership.now() {
        Leadership::Unknown => None,
        Leadership::Leader { .. } => Some(node.config.name.clone()),
        Leadership::Follower { leader, .. } => Some(leader),
    };
    let metrics = node.raft.metrics().borrow_watched().clone();
    let membership = &metrics.membership_config;
    let alone = node.config.own();
    let entries = metrics.last_log_index.map_or(0, |index| index + 1);
    let servers = membership.nodes().map(|(id, peer)| {
        let peer = if membership.nodes().count() == 1 { &alone } else { peer };
        let matched = metrics.replication.as_ref().and_then(|matched| matched.get(id));
        Server {
            name: peer.name.clone(),
            address: peer.address.clone(),
            // Halfway through a change, the cluster cannot yet rely on a newcomer.
            voter: membership.membership().get_joint_config().iter().all(|voters| voters.contains(id)),
            reachable: *id == metrics.id || leader.as_ref() == Some(&peer.name) || answers(node, &metrics, *id),
            lag: matched
                .filter(|_| *id != metrics.id)
                .map_or(0, |matched| entries.saturating_sub(matched.next_index())),
        }
    });
    let mut servers: Vec<_> = servers.collect();
    servers.sort_by(|left, right| left.name.cmp(&right.name));
    Status {
        cluster_id: node.network.cluster_id.get().cloned().unwrap_or_default(),
        term: metrics.current_term,
        applied_index: metrics.last_applied.map_or(0, |id| id.index),
        leader,
        servers,
    }
}

type Metrics = openraft::RaftMetrics<quoron_store::types::Types>;

fn answers(node: &Node, metrics: &Metrics, id: u64) -> bool {
    let answered = metrics.heartbeat.as_ref().and_then(|answered| *answered.get(&id)?);
    answered.is_some_and(|at| at.elapsed() < REACHABLE_TIMEOUTS * node.config.election_timeout)
}

pub(crate) fn missing_majority(node: &Node) -> Option<Vec<String>> {
    // Only the server that was elected last sends heartbeats, and so knows who answers.
    node.raft.metrics().borrow_watched().heartbeat.as_ref()?;
    let voters = status(node).servers.into_iter().filter(|server| server.voter);
    let (answering, silent): (Vec<_>, Vec<_>) = voters.partition(|server| server.reachable);
    (answering.len() <= silent.len()).then(|| silent.into_iter().map(|server| server.name).collect())
}

/// Only the leader knows.
pub(crate) fn is_reachable(node: &Node, id: u64) -> bool {
    id == *node.raft.node_id() || answers(node, &node.raft.metrics().borrow_watched(), id)
}

/// The voter best placed to take over, if this server leads: the one with most entries, then the last to answer.
pub(crate) fn successor(node: &Node) -> Option<u64> {
    let metrics = node.raft.metrics().borrow_watched().clone();
    let (matched, answered) = (metrics.replication.as_ref()?, metrics.heartbeat.as_ref()?);
    let others = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id && answers(node, &metrics, *id));
    others.max_by_key(|id| (matched.get(id), answered.get(id).copied().flatten().map(|at| *at)))
}
