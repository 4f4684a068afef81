//! Notices that the leader's process has died, and holds the election without waiting for the timeout.
//!
//! A host that outlives the process closes its connections and refuses new ones. A host that fails says nothing, and
//! is left to the timeout. A mistake deposes nobody, as the pre-vote needs a majority that has seen the same.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::raft::TransferLeaderRequest;
use quoron_store::types::{LogId, Types, Vote};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::node::Node;

/// Time for the other followers to notice too.
const MOMENT: Duration = Duration::from_millis(5);

/// Lives as long as a leader's call with entries or heartbeats.
pub struct HangUpGuard(pub Arc<Node>);

impl Drop for HangUpGuard {
    fn drop(&mut self) {
        self.0.leader_hung_up.notify_one();
    }
}

pub async fn keep(node: &Node) -> Result<!, Error> {
    let mut roles = node.raft.server_metrics();
    loop {
        node.leader_hung_up.notified().await;
        let (vote, members) = {
            let role = roles.borrow_watched();
            (role.vote, role.membership_config.clone())
        };
        let leader_id = vote.leader_id.voted_for;
        let heirs: Vec<u64> = members.voter_ids().filter(|id| *id != leader_id).collect();
        let rank = heirs.iter().position(|id| id == node.raft.node_id()).filter(|_| vote.committed);
        let Some((rank, leader)) = rank.zip(members.get_node(&leader_id)) else { continue };
        // One of them may be an address that the leader has left.
        let addresses = node.network.addresses.candidates(leader_id, leader);
        let is_gone = tokio::select! {
            refusals = join_all(addresses.iter().map(|address| refuses(node, address))) => !refusals.contains(&false),
            _ = roles.wait_until(|role| role.vote != vote) => false,
        };
        if !is_gone {
            continue;
        }
        tracing::warn!(leader = leader.name, "the leader's process is gone");
        // This is openraft's one way to end a follower's loyalty early. As it names the leader itself, it elects nobody.
        let release = TransferLeaderRequest::new(vote, leader_id, None);
        drop(node.raft.handle_transfer_leader(release).await.map_err(Error::stopped)?);
        // Being elected is not enough: a rival's late candidacy can still depose the winner.
        let mut log = node.raft.data_metrics();
        let is_newer = |id: &LogId| id.committed_leader_id().term > vote.leader_id.term;
        tokio::select! {
            ended = campaign(node, vote, rank as u32) => ended.map_err(Error::stopped)?,
            _ = log.wait_until(|log| log.local_committed.as_ref().is_some_and(is_newer)) => {}
        }
    }
}

/// By turns, so that the votes seldom split, and ever longer ones, so that a slow disk is not overtaken.
async fn campaign(node: &Node, mut vote: Vote, rank: u32) -> Result<(), Fatal<Types>> {
    let (mut turn, give_up) = (node.config.heartbeat / 2, Instant::now() + node.config.election_timeout);
    sleep(MOMENT + turn * rank).await;
    while Instant::now() < give_up {
        let earlier = std::mem::replace(&mut vote, node.raft.server_metrics().borrow_watched().vote);
        let backs_another = vote != earlier && vote.leader_id.voted_for != *node.raft.node_id();
        if !backs_another {
            node.raft.trigger().elect(true).await?;
        }
        turn *= 2;
        sleep(turn * (rank + 1)).await;
    }
    Ok(())
}

/// A dying process may close its port some time after its connections.
async fn refuses(node: &Node, address: &str) -> bool {
    let probing = async {
        let mut pause = MOMENT;
        while !TcpStream::connect(address).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            sleep(pause).await;
            pause *= 2;
        }
    };
    timeout(node.config.election_timeout, probing).await.is_ok()
}
