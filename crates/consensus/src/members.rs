//! The leader's side of membership: admitting, promoting, replacing and removing servers, one change at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ChangeMembers;
use quoron_proto::internal::{EnlistRequest, EnlistResponse, RaftPeer, Standing};
use quoron_store::types::Membership;
use tokio::sync::MutexGuard;

use crate::addresses::is_wildcard;
use crate::founding::greet;
use crate::node::Node;
use crate::{Deposed, MemberError, status};

/// How long one request waits for a learner to catch up. The learner then asks again.
const CATCH_UP_WAIT: Duration = Duration::from_secs(1);

/// The sole right to change the members, who are committed and current. Use it within [`Node::while_leading`].
pub struct Turn<'a> {
    node: &'a Node,
    members: Membership,
    _lock: MutexGuard<'a, ()>,
}

pub fn answer(standing: Standing, reason: impl Into<String>) -> EnlistResponse {
    EnlistResponse { standing: standing.into(), reason: reason.into(), ..EnlistResponse::default() }
}

pub fn named(members: &Membership, name: &str) -> Result<u64, MemberError> {
    members.nodes().find(|(_, peer)| peer.name == name).map(|(id, _)| *id).ok_or_else(|| {
        let names: BTreeSet<_> = members.nodes().map(|(_, peer)| peer.name.clone()).collect();
        MemberError::NotFound { name: name.to_owned(), members: names.into_iter().collect() }
    })
}

/// Asks now: the last heartbeat may be from before a crash.
pub async fn answers(node: &Node, members: &Membership, id: u64) -> bool {
    let candidates = members.get_node(&id).map(|peer| node.network.addresses.candidates(id, peer));
    id == *node.raft.node_id() || node.locate(id, candidates.unwrap_or_default()).await.is_some()
}

pub fn votes(members: &Membership, id: u64) -> bool {
    members.voter_ids().any(|voter| voter == id)
}

/// Refuses a removal after which the cluster could not go on.
pub async fn check_removal(node: &Node, members: &Membership, id: u64) -> Result<(), MemberError> {
    let rest: Vec<u64> = members.voter_ids().filter(|voter| *voter != id).collect();
    let reachable =
        join_all(rest.iter().map(|voter| answers(node, members, *voter))).await.into_iter().filter(|up| *up).count();
    match rest.len() {
        0 => Err(MemberError::Refused("the last voting server cannot be removed".into())),
        left if 2 * reachable <= left => Err(MemberError::Refused(format!(
            "only {reachable} of the {left} servers that would remain can be reached, which is no majority; \
             first start or remove those that are unreachable"
        ))),
        _ => Ok(()),
    }
}

impl<'a> Turn<'a> {
    pub async fn take(node: &'a Node, term: u64) -> Result<Turn<'a>, Deposed> {
        let lock = node.changing_members.lock().await;
        let waiting = node.raft.wait(None);
        let settled = waiting.metrics(|now| now.last_applied >= *now.membership_config.log_id(), "the members");
        settled.await.map_err(|_| Deposed)?;
        node.confirm(term).await?;
        let mut turn = Turn { node, members: node.members().await.map_err(|_| Deposed)?, _lock: lock };
        if turn.members.get_joint_config().len() > 1 {
            // An earlier leader got only halfway.
            turn.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await?;
        }
        Ok(turn)
    }

    async fn change(&mut self, change: ChangeMembers<u64, RaftPeer>) -> Result<(), Deposed> {
        let _between_proposals = self.node.proposing.lock().await;
        let written = self.node.raft.change_membership(change, false).await.map_err(|error| {
            tracing::warn!(%error, "a change of members did not go through");
            Deposed
        })?;
        self.members = written.membership.ok_or(Deposed)?;
        Ok(())
    }

    /// Adds a learner, or changes what is stored about a member.
    pub async fn record(&mut self, id: u64, peer: &RaftPeer) -> Result<(), Deposed> {
        if self.members.get_node(&id) != Some(peer) {
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, peer.clone())]))).await?;
            tracing::info!(server = peer.name, address = peer.address, "recorded a server's address");
        }
        Ok(())
    }

    pub async fn remove(&mut self, id: u64) -> Result<(), MemberError> {
        let Some(peer) = self.members.get_node(&id).cloned() else { return Ok(()) };
        check_removal(self.node, &self.members, id).await?;
        let change = if votes(&self.members, id) { ChangeMembers::RemoveVoters } else { ChangeMembers::RemoveNodes };
        self.change(change(BTreeSet::from([id]))).await?;
        tracing::info!(server = peer.name, "removed a server");
        Ok(())
    }

    /// Takes a server one step towards being a voter at its present address.
    pub async fn enlist(mut self, request: &EnlistRequest) -> Result<EnlistResponse, MemberError> {
        let (id, peer) = (request.server_id, request.server.clone().unwrap_or_default());
        let stored = self.members.get_node(&id).cloned();
        match &stored {
            // A server learns the cluster's id only once it is a member.
            None if !request.cluster_id.is_empty() => return Ok(answer(Standing::Removed, "")),
            Some(stored) if stored.name != peer.name => {
                return Err(MemberError::Refused(format!("its data folder belongs to the server {}", stored.name)));
            }
            Some(stored) if stored.address == peer.address || is_wildcard(&peer.address) => {}
            _ => {
                if let Some(obstacle) = self.make_room(id, &peer).await? {
                    return Ok(answer(Standing::Waiting, obstacle));
                }
                self.record(id, &peer).await?;
            }
        }
        if !votes(&self.members, id) {
            if request.cluster_id.is_empty() || !self.catches_up(id).await {
                return Ok(answer(Standing::Learner, ""));
            }
            self.change(ChangeMembers::AddVoterIds(BTreeSet::from([id]))).await?;
            tracing::info!(server = peer.name, "a server has caught up, and now votes");
        }
        Ok(answer(Standing::Voter, ""))
    }

    /// Checks a new address, and removes a former server of the same name. Returns what must be waited for.
    async fn make_room(&mut self, id: u64, peer: &RaftPeer) -> Result<Option<String>, MemberError> {
        let (node, RaftPeer { name, address }) = (self.node, peer);
        if let Some((_, hidden)) = self.members.nodes().find(|(_, member)| is_wildcard(&member.address)) {
            let RaftPeer { name, address } = hidden;
            let advice = format!("the address of {name} is {address}; first restart {name} with --advertise HOST:PORT");
            return Err(MemberError::Refused(advice));
        }
        match greet(node, address).await {
            Ok(found) if found.server_id == id => {}
            Ok(found) => return Ok(Some(format!("the leader finds {} at {address}; see --advertise", found.name))),
            Err(cause) => return Ok(Some(format!("the leader cannot reach {address} ({cause}); see --advertise"))),
        }
        let Some((&holder, stored)) = self.members.nodes().find(|(_, member)| member.name == *name) else {
            return Ok(None);
        };
        let mut elsewhere = node.network.addresses.candidates(holder, stored);
        elsewhere.retain(|candidate| candidate != address);
        if holder == id {
            // A copy of a folder must not take the place of the original.
            let twin = node.locate(id, vec![stored.address.clone()]).await.filter(|found| found.1.address != *address);
            return Ok(twin.map(|(at, _)| format!("a server with a copy of this data folder runs at {at}")));
        }
        if holder == *node.raft.node_id() || node.locate(holder, elsewhere.clone()).await.is_some() {
            let advice = format!("a running server already has the name {name}; give this one another --name");
            return Err(MemberError::Refused(advice));
        }
        if !elsewhere.is_empty() && status::is_reachable(node, holder) {
            return Ok(Some(format!("another server named {name} answered a moment ago")));
        }
        tracing::warn!(server = name, "replacing a server that has come back with an empty data folder");
        match self.remove(holder).await {
            Err(MemberError::Refused(obstacle)) => Ok(Some(obstacle)),
            removed => removed.map(|()| None),
        }
    }

    async fn catches_up(&self, id: u64) -> bool {
        let goal = self.node.raft.metrics().borrow_watched().last_applied;
        let waiting = self.node.raft.wait(Some(CATCH_UP_WAIT));
        let caught_up = waiting.metrics(
            |now| now.replication.as_ref().and_then(|matched| matched.get(&id)).is_some_and(|at| *at >= goal),
            "a learner",
        );
        caught_up.await.is_ok()
    }
}
