//! A server's side of membership. One request, repeated until all is well, serves to join, to be promoted, to tell
//! of a new address and to learn of a removal. So nothing has to be remembered over a failover or a restart.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use quoron_proto::internal::raft_service_client::RaftServiceClient;
use quoron_proto::internal::{EnlistRequest, EnlistResponse, RaftFounding, Standing};
use quoron_store::types::Membership;

use crate::addresses::is_wildcard;
use crate::founding::greet;
use crate::members::{Turn, answer, votes};
use crate::network::{Lane, explain, within};
use crate::node::Node;
use crate::{Error, Leadership, MemberError};

/// The leader may have to greet twice and commit twice before it answers.
const ENLIST_TIMEOUT: Duration = Duration::from_secs(10);
/// A leader stops calling a server that it has removed. After this many election timeouts, that server asks why.
const SILENT_TIMEOUTS: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Answers a request, or has the leader do so.
pub async fn respond(node: &Node, request: EnlistRequest) -> EnlistResponse {
    let (name, Some(founding)) = (&node.config.name, node.store.founding()) else {
        return answer(Standing::Waiting, "it belongs to no cluster yet");
    };
    if !request.cluster_id.is_empty() {
        if request.cluster_id != founding.cluster_id {
            return answer(Standing::Waiting, foreign(name, &founding.cluster_id, &request.cluster_id));
        }
        request.server.iter().for_each(|server| node.network.addresses.hear(request.server_id, &server.address));
    }
    let response = match node.leadership.now() {
        Leadership::Leader { term } => {
            let enlisted = node.while_leading(term, async { Turn::take(node, term).await?.enlist(&request).await });
            match enlisted.await.map_err(MemberError::from).flatten() {
                Ok(response) => EnlistResponse { term, leader: Some(node.config.own()), ..response },
                Err(MemberError::Refused(reason)) => answer(Standing::Refused, reason),
                Err(passing) => answer(Standing::Waiting, passing.to_string()),
            }
        }
        Leadership::Follower { channel, .. } if !request.relayed => {
            let request = node.network.request(EnlistRequest { relayed: true, ..request });
            let relayed = within(ENLIST_TIMEOUT, RaftServiceClient::new(channel).enlist(request)).await;
            let lost = |_| answer(Standing::Waiting, "it cannot reach its leader");
            relayed.map_or_else(lost, tonic::Response::into_inner)
        }
        _ => answer(Standing::Waiting, "it knows of no leader"),
    };
    // A follower's way to its leader may have come to lead to another cluster.
    if response.founding.as_ref().is_some_and(|other| other.cluster_id != founding.cluster_id) {
        return answer(Standing::Waiting, "it cannot reach its leader");
    }
    let addresses = node.network.addresses.heard().into_iter().collect();
    EnlistResponse { founding: Some(founding), addresses, ..response }
}

fn foreign(other: &str, theirs: &str, ours: &str) -> String {
    format!(
        "{other} belongs to the cluster {theirs}, and refuses this server, whose data folder belongs to another \
         cluster, {ours}; only a server with an empty data folder can join"
    )
}

/// Asks others for this server's place, and logs each obstacle once.
#[derive(Default)]
pub struct Applicant {
    logged: HashSet<String>,
}

impl Applicant {
    /// The leader's answer, by way of whichever server gets it first.
    async fn ask(&mut self, node: &Node, addresses: BTreeSet<String>) -> Result<Option<EnlistResponse>, Error> {
        let request = &EnlistRequest {
            cluster_id: node.network.cluster_id.get().cloned().unwrap_or_default(),
            server_id: node.store.server_id(),
            server: Some(node.config.own()),
            relayed: false,
        };
        let call = |address: String| async move {
            let request = node.network.request(request.clone());
            let call = async { node.network.client(&address, Lane::Entries)?.enlist(request).await };
            (within(ENLIST_TIMEOUT, call).await, address)
        };
        let others = addresses.into_iter().filter(|address| *address != node.config.own().address);
        let mut calls: FuturesUnordered<_> = others.map(call).collect();
        let mut obstacles = Vec::new();
        while let Some((outcome, address)) = calls.next().await {
            let response =
                outcome.map_or_else(|status| answer(Standing::Waiting, explain(&status)), |it| it.into_inner());
            if !request.cluster_id.is_empty() {
                node.network.addresses.hear_of(response.addresses.clone());
            }
            match response.standing() {
                Standing::Waiting | Standing::Unspecified => obstacles.push(format!("{address}: {}", response.reason)),
                Standing::Refused if request.cluster_id.is_empty() => {
                    return Err(Error::Membership(format!("the cluster refuses this server: {}", response.reason)));
                }
                Standing::Refused => obstacles.push(format!("{address}: {}", response.reason)),
                Standing::Learner | Standing::Voter | Standing::Removed => return Ok(Some(response)),
            }
        }
        for obstacle in obstacles.into_iter().filter(|obstacle| self.logged.insert(obstacle.clone())) {
            tracing::warn!("waiting for the cluster: {obstacle}");
        }
        Ok(None)
    }

    /// Tries once to become a learner.
    pub async fn join(&mut self, node: &Node, addresses: BTreeSet<String>) -> Result<Option<RaftFounding>, Error> {
        Ok(self.ask(node, addresses).await?.and_then(|response| response.founding))
    }
}

/// Refuses to run a cluster of one beside the working cluster that the configuration points to.
pub async fn check_not_foreign(node: &Node, members: &Membership) -> Result<(), Error> {
    let Some(ours) = node.network.cluster_id.get().filter(|_| members.nodes().count() == 1) else { return Ok(()) };
    let mut contacts = node.config.contacts();
    contacts.remove(&node.config.own().address);
    for found in join_all(contacts.iter().map(|address| greet(node, address))).await.into_iter().flatten() {
        if let Some(theirs) = found.founding.filter(|theirs| found.has_leader && theirs.cluster_id != *ours) {
            return Err(Error::Membership(foreign(&found.name, &theirs.cluster_id, ours)));
        }
    }
    Ok(())
}

/// Keeps this server a voter under its present address. If it is removed, returns the leader that said so.
pub async fn keep_place(node: &Node) -> Result<Leadership, Error> {
    let (id, own) = (node.store.server_id(), node.config.own());
    let mut applicant = Applicant::default();
    loop {
        tokio::time::sleep(LONGEST_PAUSE.min(node.config.election_timeout)).await;
        let role = node.raft.server_metrics().borrow_watched().clone();
        let members = role.membership_config.membership();
        let names: BTreeSet<_> = members.nodes().map(|(_, peer)| peer.name.clone()).collect();
        node.names.send_if_modified(|known| std::mem::replace(known, names.clone()) != names);
        // Others go on using the last address that they could call.
        let keeps_address = is_wildcard(&own.address) && names.len() > 1;
        let is_recorded = keeps_address || members.get_node(&id) == Some(&own);
        if let Some(term) = node.leadership.now().own_term() {
            if !is_recorded || members.get_joint_config().len() > 1 {
                let record = async {
                    let mut turn = Turn::take(node, term).await?;
                    if is_recorded { Ok(()) } else { turn.record(id, &own).await }
                };
                // After a failure, the next round tries again or tells the next leader.
                let _ = node.while_leading(term, record).await;
            }
            continue;
        }
        let silence = SILENT_TIMEOUTS * node.config.election_timeout;
        if is_recorded && votes(members, id) && role.last_leader_contact.is_some_and(|at| at.elapsed() < silence) {
            applicant.logged.clear();
            continue;
        }
        let mut addresses = node.config.contacts();
        let others = members.nodes().filter(|(other, _)| **other != id);
        addresses.extend(others.flat_map(|(other, peer)| node.network.addresses.candidates(*other, peer)));
        let response = applicant.ask(node, addresses).await?;
        if let Some(removal) = response.filter(|response| response.standing() == Standing::Removed) {
            let (term, leader) = (removal.term, removal.leader.unwrap_or_default());
            let channel = node.network.channel(&leader.address, Lane::Forwarding);
            return Ok(channel.map_or(Leadership::Unknown, |channel| Leadership::Follower {
                term,
                leader: leader.name,
                channel,
            }));
        }
    }
}
