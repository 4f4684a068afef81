//! Notices that the leader's process has died, and holds the election without waiting for the timeout.
//!
//! A host that outlives the process closes its connections and refuses new ones. A host that fails says nothing, and
//! is left to the timeout. A mistake deposes nobody, as the pre-vote needs a majority that has seen the same.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::node::{Node, RETRY_PAUSE};

/// Lives as long as a leader's call with entries or heartbeats.
pub struct LeaderCall(pub Arc<Node>);

impl Drop for LeaderCall {
    fn drop(&mut self) {
        self.0.leader_hung_up.notify_one();
    }
}

pub async fn keep(node: &Node) -> Result<Infallible, Error> {
    let roles = node.raft.server_metrics();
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
        if !refuses(node, &node.network.addresses.current(leader_id, leader)).await {
            continue;
        }
        tracing::warn!(leader = leader.name, "the leader's process is gone");
        // This is openraft's one way to end a follower's loyalty early. As it names the leader itself, it elects nobody.
        let release = TransferLeaderRequest::new(vote, leader_id, None);
        drop(node.raft.handle_transfer_leader(release).await.map_err(Error::stopped)?);
        // By turns, so that the votes do not split.
        let (turn, give_up) = (node.config.heartbeat / 2, Instant::now() + node.config.election_timeout);
        sleep(RETRY_PAUSE + turn * rank as u32).await;
        while Instant::now() < give_up && roles.borrow_watched().vote == vote {
            node.raft.trigger().elect(true).await.map_err(Error::stopped)?;
            sleep(turn * heirs.len() as u32).await;
        }
    }
}

/// A dying process may close its port some time after its connections.
async fn refuses(node: &Node, address: &str) -> bool {
    let probing = async {
        let mut pause = RETRY_PAUSE;
        while !TcpStream::connect(address).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            sleep(pause).await;
            pause *= 2;
        }
    };
    timeout(node.config.election_timeout, probing).await.is_ok()
}
