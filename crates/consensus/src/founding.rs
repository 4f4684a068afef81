//! How empty servers become a cluster.
//!
//! Each asks the others who they are. When all are empty and agree, each derives the same founding from the same
//! ids, so nobody coordinates. One that is late takes the founding from a peer, provided that it names its own id.
//! Any other empty server that finds a cluster joins it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use openraft::errors::{InitializeError, RaftError};
use quoron_proto::internal::{GreetRequest, GreetResponse, RaftFounding, RaftPeer};

use crate::Error;
use crate::config::describe;
use crate::enlisting::Applicant;
use crate::network::{Lane, explain, within};
use crate::node::Node;

const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Returns once this server belongs to a cluster and a founder's log has the first entry.
pub async fn complete(node: &Node) -> Result<(), Error> {
    let founding = match node.store.founding() {
        Some(founding) => founding,
        None => {
            let founding = agree(node).await?;
            let (store, saved) = (node.store.clone(), founding.clone());
            tokio::task::spawn_blocking(move || store.save_founding(saved)).await.map_err(Error::stopped)??;
            if founding.servers.contains_key(&node.store.server_id()) {
                tracing::info!(cluster = founding.cluster_id, servers = founding.servers.len(), "founded the cluster");
            } else {
                tracing::info!(cluster = founding.cluster_id, "joined the cluster");
            }
            founding
        }
    };
    node.network.cluster_id.get_or_init(|| founding.cluster_id);
    let is_founder = founding.servers.contains_key(&node.store.server_id());
    if !is_founder || node.raft.is_initialized().await.map_err(Error::stopped)? {
        return Ok(());
    }
    match node.raft.initialize(founding.servers).await {
        // A peer was quicker, and sends the same first entry.
        Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
        Err(error) => Err(Error::stopped(error)),
    }
}

async fn agree(node: &Node) -> Result<RaftFounding, Error> {
    let (own_id, peers) = (node.store.server_id(), node.config.sorted_peers());
    let own = peers.iter().find(|peer| peer.name == node.config.name).cloned().unwrap_or_else(|| node.config.own());
    let (mut pause, mut logged, mut applicant) = (FIRST_PAUSE, Vec::new(), Applicant::default());
    loop {
        let mut members = node.config.contacts();
        if node.config.join.is_empty() {
            let others = peers.iter().filter(|peer| **peer != own);
            let answers = join_all(others.map(|peer| async move { (peer, greet(node, &peer.address).await) })).await;
            members = in_a_cluster(&answers);
            match decide((own_id, &own), &peers, answers) {
                Ok(founding) => return Ok(founding),
                Err(obstacles) if members.is_empty() => {
                    for obstacle in obstacles.iter().filter(|obstacle| !logged.contains(*obstacle)) {
                        tracing::warn!("waiting to found the cluster: {obstacle}");
                    }
                    logged = obstacles;
                }
                Err(_) => {}
            }
        }
        if let Some(founding) = applicant.join(node, members).await? {
            return Ok(founding);
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// The addresses of the peers that are who they should be, and belong to a cluster.
fn in_a_cluster(answers: &[(&RaftPeer, Result<GreetResponse, String>)]) -> BTreeSet<String> {
    let belongs = |peer: &RaftPeer, found: &GreetResponse| found.name == peer.name && found.founding.is_some();
    let members = answers.iter().filter(|(peer, answer)| answer.as_ref().is_ok_and(|found| belongs(peer, found)));
    members.map(|(peer, _)| peer.address.clone()).collect()
}

pub async fn greet(node: &Node, address: &str) -> Result<GreetResponse, String> {
    let request = node.network.request(GreetRequest {});
    let call = async { node.network.client(address, Lane::Entries)?.greet(request).await };
    within(GREETING_TIMEOUT, call).await.map(tonic::Response::into_inner).map_err(|status| explain(&status))
}

/// The founding, or all that stands in its way.
fn decide(
    (own_id, own): (u64, &RaftPeer),
    peers: &[RaftPeer],
    answers: Vec<(&RaftPeer, Result<GreetResponse, String>)>,
) -> Result<RaftFounding, Vec<String>> {
    let mut servers = BTreeMap::from([(own_id, own.clone())]);
    let mut obstacles = Vec::new();
    for (peer, answer) in answers {
        let obstacle = match answer {
            Err(cause) => cause,
            Ok(GreetResponse { founding: Some(founding), .. }) => {
                if founding.servers.contains_key(&own_id) {
                    return Ok(founding);
                }
                let cluster = founding.cluster_id;
                format!("it belongs to the cluster {cluster}, of which this server's data folder is not a member")
            }
            Ok(answer) if answer.name != peer.name => format!("the server there is named {}", answer.name),
            Ok(answer) if answer.peers != peers => format!("it was started with --peers {}", describe(&answer.peers)),
            Ok(answer) => match servers.insert(answer.server_id, peer.clone()) {
                Some(twin) => format!("its data folder is a copy of that of {}", twin.name),
                None => continue,
            },
        };
        obstacles.push(format!("{} at {}: {obstacle}", peer.name, peer.address));
    }
    if !obstacles.is_empty() {
        return Err(obstacles);
    }
    // The ids are random, so this is too, and it changes with any one of them.
    let cluster_id = format!("{:016x}", servers.keys().fold(0, |mixed, id| mixed ^ id).rotate_left(32));
    Ok(RaftFounding { cluster_id, servers })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers() -> Vec<RaftPeer> {
        ["a", "b", "c"].map(|name| RaftPeer { name: name.into(), address: format!("{name}:1") }).into()
    }

    fn empty(index: usize) -> GreetResponse {
        GreetResponse { name: peers()[index].name.clone(), server_id: 1 << index, peers: peers(), ..Default::default() }
    }

    /// What `a` decides when `b` is empty and `c` answers so.
    fn decide_for_a(own_id: u64, answer: Result<GreetResponse, String>) -> Result<RaftFounding, Vec<String>> {
        let peers = peers();
        decide((own_id, &peers[0]), &peers, vec![(&peers[1], Ok(empty(1))), (&peers[2], answer)])
    }

    #[test]
    fn every_founder_derives_the_same_founding() {
        let peers = peers();
        let by_b = decide((2, &peers[1]), &peers, vec![(&peers[0], Ok(empty(0))), (&peers[2], Ok(empty(2)))]);
        assert_eq!(by_b.as_ref().unwrap().servers.len(), 3);
        assert_eq!(decide_for_a(1, Ok(empty(2))), by_b);
    }

    #[test]
    fn a_late_founder_takes_the_founding_but_a_wiped_one_does_not() {
        let founding = decide_for_a(1, Ok(empty(2))).unwrap();
        let founded = GreetResponse { founding: Some(founding.clone()), ..empty(2) };
        assert_eq!(decide_for_a(1, Ok(founded.clone())), Ok(founding));
        assert!(decide_for_a(99, Ok(founded)).unwrap_err()[0].contains("not a member"));
    }

    #[test]
    fn each_obstacle_is_named() {
        for (answer, expected) in [
            (Err("connection refused".into()), "connection refused"),
            (Ok(GreetResponse { name: "d".into(), ..empty(2) }), "the server there is named d"),
            (Ok(GreetResponse { peers: peers()[1..].into(), ..empty(2) }), "it was started with --peers b=b:1,c=c:1"),
            (Ok(GreetResponse { server_id: 1, ..empty(2) }), "its data folder is a copy of that of a"),
        ] {
            assert_eq!(decide_for_a(1, answer), Err(vec![format!("c at c:1: {expected}")]));
        }
    }
}
