//! The leader is lost while every server's agent is in the middle of a run.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::{join, join_all};
use quoron_client::Client;
use quoron_proto::v1::{GetClusterRequest, RunState, TransferLeadershipRequest};
use quoron_tests::{Builder, Cluster, Database, block_on, wait_for};
use serde_json::json;

use crate::scene::{LEASE, Scene};
use crate::support::*;

fn lose_the_leader(servers: Builder, fault: fn(&mut Cluster, &str), recovery: fn(&mut Cluster, &str)) {
    let database = Database::postgres();
    let mut cluster = servers.env("QUORON_AGENT_LEASE", LEASE).datasource("default", database.url()).start();
    wait_for_agents(&cluster);
    let scene = Scene::start(&cluster, &database);
    let leader = cluster.leader();
    fault(&mut cluster, &leader);
    scene.expect_handover(&cluster, &leader);

    recovery(&mut cluster, &leader);
    cluster.wait_until_healthy();
    wait_for_agents(&cluster);
    scene.assert_each_ran_once(&cluster, &leader);
    cluster.servers.iter_mut().for_each(|server| server.kill());
    wait_for("the watchdogs to end", || cluster.sandbox.pids().is_empty());
}

#[test]
fn killing_the_leader_moves_its_steps_and_leaves_the_others_alone() {
    lose_the_leader(servers(3), |cluster, name| cluster.server_mut(name).kill(), |cluster, _| cluster.start());
}

#[test]
fn a_dead_leader_is_replaced_without_an_election_timeout() {
    let mut cluster = servers_without_agents(3).start();
    cluster.cli(&["cluster", "transfer", "a"]).success();
    for name in ["b", "c"] {
        let server = cluster.server_mut(name);
        server.terminate();
        server.command().env("QUORON_RAFT_ELECTION_TIMEOUT", "60s");
        server.start();
    }
    cluster.wait_until_healthy();
    cluster.cli(&["cluster", "transfer", "a"]).success();
    // A follower can miss only a leader that has called it since its start.
    define(&cluster, [shell_task("replicated", "true")]);
    cluster.wait_until_healthy();
    cluster.server_mut("a").kill();
    assert_ne!(cluster.leader(), "a");
}

#[test]
fn a_frozen_leader_loses_its_steps_and_changes_nothing_when_it_wakes() {
    lose_the_leader(
        servers(3),
        |cluster, name| cluster.server(name).freeze(),
        |cluster, name| cluster.server(name).thaw(),
    );
}

#[test]
fn an_isolated_leader_stops_its_steps_before_they_start_elsewhere() {
    lose_the_leader(servers(3).relayed(), |cluster, name| cluster.isolate(name), |cluster, _| cluster.reunite());
}

#[test]
fn a_run_request_repeated_across_a_failover_starts_one_run() {
    let mut cluster = servers(3).start();
    define(&cluster, [shell_task("once", "echo $QUORON_RUN >> ran")]);
    let ask = |cluster: &Cluster, id: &str| {
        let reply =
            call_follower(cluster, "quoron.v1.RunService.RunTasks", &json!({"names": ["once"], "request_id": id}));
        reply["runs"][0]["number"].clone()
    };
    // Paused, so that the run is not on the server that dies.
    cluster.cli(&["pause"]).success();
    assert_eq!(ask(&cluster, "first"), "1");
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    assert_eq!(ask(&cluster, "first"), "1");

    cluster.cli(&["resume"]).success();
    cluster.wait_for_state("once", 1, RunState::Succeeded);
    assert_eq!(ask(&cluster, "first"), "1");
    assert_eq!(run_numbers(&cluster, "once"), [1]);
    assert_eq!(cluster.sandbox.read("ran"), "1\n");
    assert_eq!(ask(&cluster, "second"), "2");
}

/// Followers pass calls on to a winner before it has taken office, so they meet the very moment at which it does.
#[test]
fn reads_that_crowd_each_new_leader_are_all_answered() {
    const READERS_PER_SERVER: usize = 16;
    const CHANGES_OF_LEADER: usize = 50;
    let cluster = servers_without_agents(3).start();
    let is_over = AtomicBool::new(false);
    let read = async |client: Client| {
        let mut terms = BTreeSet::new();
        while !is_over.load(Ordering::Relaxed) {
            terms.insert(client.get_cluster(GetClusterRequest {}).await.unwrap().term);
        }
        terms
    };
    let client = cluster.client();
    let pass_the_lead = async {
        for _ in 0..CHANGES_OF_LEADER {
            // On a busy machine a successor may be too slow, which is a refusal.
            drop(client.transfer_leadership(TransferLeadershipRequest::default()).await);
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let clients = cluster.servers.iter().flat_map(|server| repeat_n(server.client(), READERS_PER_SERVER));
    let (terms, ()) = block_on(join(join_all(clients.map(read)), pass_the_lead));
    assert!(terms.iter().flatten().collect::<BTreeSet<_>>().len() > 1);
    cluster.wait_until_healthy();
}
