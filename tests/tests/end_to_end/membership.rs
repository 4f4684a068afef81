//! Servers join, leave, lose their disks and move, while tasks fire.

use std::fs;

use prost_types::Timestamp;
use quoron_proto::v1::{RunState, TransferLeadershipRequest};
use quoron_tests::{Cluster, Port, Server, wait_for};
use serde_json::json;

use crate::support::*;

const TASKS: usize = 5;
const TIMINGS: [(&str, &str); 3] =
    [("QUORON_RAFT_HEARTBEAT", "100ms"), ("QUORON_RAFT_ELECTION_TIMEOUT", "500ms"), ("QUORON_AGENT_LEASE", "4s")];

fn joining<'a>(cluster: &'a mut Cluster, name: &str, through: &str) -> &'a mut Server {
    cluster.place(name, Port::reserve(), &["--join", through], &TIMINGS)
}

fn names(cluster: &Cluster) -> Vec<String> {
    cluster.status().servers.into_iter().map(|server| server.name).collect()
}

/// Starts tasks that fire every second, and returns their first fire.
fn start_load(cluster: &Cluster) -> i64 {
    let script = r#"echo "$QUORON_TASK $QUORON_SCHEDULED_TIME" >> trace"#;
    let task =
        |index| with(scheduled_task(&format!("tick-{index}"), "* * * * * *", script), json!({"overlap": "queue"}));
    let applied = cluster.apply(&json!({"tasks": Vec::from_iter((0..TASKS).map(task))}).to_string());
    applied["changes"][0]["nextFireTime"].as_str().unwrap().parse::<Timestamp>().unwrap().seconds
}

/// Waits until all servers are voters, and steps have run since.
fn settle(cluster: &mut Cluster) {
    cluster.start();
    let steps = || cluster.sandbox.read("trace").lines().count();
    let goal = steps() + TASKS;
    wait_for("further steps", || steps() >= goal);
}

/// Every second from `first` until now has one successful run, whose step was executed once.
fn assert_each_fire_ran_once(cluster: &Cluster, first: i64) {
    let last = Timestamp::from(std::time::SystemTime::now()).seconds;
    let fires: Vec<_> = (first..=last).map(|seconds| Timestamp { seconds, nanos: 0 }).collect();
    for task in (0..TASKS).map(|index| format!("tick-{index}")) {
        let runs = || cluster.runs(&task).into_iter().rev().filter(|run| run.scheduled_time.unwrap().seconds <= last);
        wait_for("the last fire", || {
            runs().next_back().is_some_and(|run| run.scheduled_time == fires.last().copied() && run.end_time.is_some())
        });
        let recorded: Vec<_> = runs().map(|run| (run.scheduled_time.unwrap(), run.state())).collect();
        assert_eq!(recorded, Vec::from_iter(fires.iter().map(|fire| (*fire, RunState::Succeeded))), "{task}");
        let trace = cluster.sandbox.read("trace");
        let executed =
            trace.lines().filter_map(|line| line.strip_prefix(&format!("{task} "))?.parse::<Timestamp>().ok());
        assert_eq!(Vec::from_iter(executed.filter(|time| time.seconds <= last)), fires, "{task}");
    }
}

fn remove(cluster: &mut Cluster, name: &str) {
    assert_eq!(cluster.cli(&["cluster", "remove", name]).success().trim(), format!("Removed {name}"));
    let mut removed = cluster.set_aside(name);
    assert!(!removed.wait().success());
    assert_mentions(&removed.log(), &["this server was removed from the cluster"]);
}

fn wipe(cluster: &mut Cluster, name: &str) {
    let server = cluster.server_mut(name);
    assert!(server.terminate().success());
    fs::remove_dir_all(server.data_dir()).unwrap();
    let earlier = server.log().len();
    server.start();
    wait_for("the server to join again", || server.log()[earlier..].contains("ready"));
    settle(cluster);
}

#[test]
fn a_cluster_grows_shrinks_heals_and_moves_without_losing_or_doubling_a_fire() {
    let mut cluster = servers(1).env("QUORON_AGENT_LEASE", "4s").start();
    let (id, first) = (cluster.status().id, start_load(&cluster));
    for (pair, through) in [(["b", "c"], "a"), (["d", "e"], "b")] {
        let through = cluster.server(through).address();
        for name in pair {
            joining(&mut cluster, name, &through);
        }
        settle(&mut cluster);
    }
    assert_eq!(names(&cluster), ["a", "b", "c", "d", "e"]);

    assert_eq!(cluster.cli(&["cluster", "transfer", "a"]).success().trim(), "a leads");
    remove(&mut cluster, "a");
    remove(&mut cluster, "c");
    assert_eq!(names(&cluster), ["b", "d", "e"]);
    wipe(&mut cluster, "d");

    let places = ["b", "d", "e"].map(|name| (name, Port::reserve()));
    let peers = places.each_ref().map(|(name, port)| format!("{name}={}", port.address())).join(",");
    // Without a majority a result cannot be recorded, so the steps are let finish first.
    cluster.cli(&["pause"]).success();
    wait_for("the steps to end", || cluster.status().running == 0);
    for (name, port) in places {
        cluster.server_mut(name).kill();
        cluster.place(name, port, &["--peers", &peers], &TIMINGS);
    }
    cluster.start();
    cluster.cli(&["resume"]).success();
    wait_for("the new addresses", || cluster.status().servers.into_iter().map(|it| it.address).eq(cluster.addresses()));
    wipe(&mut cluster, "e");

    assert_eq!((cluster.status().id, names(&cluster).len()), (id, 3));
    assert_each_fire_ran_once(&cluster, first);
}

#[test]
fn a_rolling_restart_hands_over_the_lead_and_keeps_every_fire() {
    let mut cluster = servers(3).start();
    let first = start_load(&cluster);
    for name in ["a", "b", "c"] {
        cluster.cli(&["cluster", "transfer", name]).success();
        assert!(cluster.server_mut(name).terminate().success());
        let log = cluster.server(name).log();
        assert_mentions(log.rsplit("stopping").next().unwrap(), &["following"]);
        settle(&mut cluster);
    }
    assert_each_fire_ran_once(&cluster, first);
}

#[test]
fn a_server_of_another_cluster_or_with_a_name_in_use_is_refused() {
    let cluster = servers(1).start();
    let (id, address) = (cluster.status().id, cluster.server("a").address());
    let mut other = servers(1).start();
    let other_id = other.status().id;
    other.server_mut("a").terminate();
    let stranger = joining(&mut other, "a", &address);
    stranger.spawn();
    assert!(!stranger.wait().success());
    assert_mentions(
        &stranger.log(),
        &[&format!("a belongs to the cluster {id}"), &format!("another cluster, {other_id}")],
    );

    fs::remove_dir_all(stranger.data_dir()).unwrap();
    stranger.spawn();
    assert!(!stranger.wait().success());
    assert_mentions(&stranger.log(), &["a running server already has the name a"]);
    assert_eq!(Vec::from_iter(cluster.status().servers.into_iter().map(|server| server.address)), [address]);
    assert_mentions(&cluster.cli(&["cluster", "remove", "a"]).failure(), &["the last voting server"]);
    assert_mentions(&cluster.cli(&["cluster", "transfer"]).failure(), &["no other voting server"]);
}

#[test]
fn changes_are_checked_and_audited_and_their_repeats_do_nothing() {
    let mut cluster = servers_without_agents(3).start();
    let request = TransferLeadershipRequest { name: cluster.follower(), request_id: "once".into() };
    let transfer =
        |cluster: &Cluster| cluster.call(|client| client.transfer_leadership(request.clone())).unwrap().leader;
    assert_eq!(transfer(&cluster), request.name);
    let next = cluster.follower();
    cluster.cli(&["cluster", "transfer", &next]).success();
    assert_eq!(transfer(&cluster), next);

    cluster.cli(&["cluster", "transfer", "a"]).success();
    cluster.server_mut("c").kill();
    assert_mentions(&cluster.cli(&["cluster", "remove", "b"]).failure(), &["only 1 of the 2", "no majority"]);
    assert_mentions(&cluster.cli(&["cluster", "transfer", "c"]).failure(), &["c cannot be reached"]);
    assert_mentions(&cluster.cli(&["cluster", "remove", "x"]).failure(), &["the servers are a, b, c"]);
    cluster.cli(&["cluster", "remove", "c", "--dry-run"]).success();
    assert_eq!(names(&cluster), ["a", "b", "c"]);

    let removal = json!({"name": "c", "request_id": "gone"});
    let remove = |cluster: &Cluster| call_follower(cluster, "quoron.v1.MemberService.RemoveServer", &removal);
    assert_eq!(remove(&cluster)["servers"].as_array().unwrap().len(), 2);
    let removed = cluster.server_mut("c");
    removed.spawn();
    assert!(!removed.wait().success());
    assert_mentions(&removed.log(), &["was removed from the cluster"]);
    fs::remove_dir_all(removed.data_dir()).unwrap();
    cluster.start();
    assert_eq!(remove(&cluster)["servers"].as_array().unwrap().len(), 3);

    // grpcurl does not repeat a call, so the leader that is removed has to see it through.
    let leader = cluster.leader();
    let reply =
        cluster.server(&leader).grpcurl().call("quoron.v1.MemberService.RemoveServer", &json!({"name": leader}));
    assert_eq!(reply.json()["servers"].as_array().unwrap().len(), 2);
    cluster.set_aside(&leader).wait();
    let audit = cluster.call(|client| client.list_audit_entries(Default::default())).unwrap().entries;
    let count = |action: &str| audit.iter().filter(|entry| entry.action == action).count();
    assert_eq!((count("RemoveServer"), count("TransferLeadership")), (2, 3));
}

#[test]
fn a_leader_that_loses_its_majority_says_so() {
    let mut cluster = servers_without_agents(3).start();
    // It is tried again if another server took the lead just before it was killed.
    wait_for("a refusal that names the missing servers", || {
        cluster.start();
        let leader = cluster.leader();
        cluster.servers.iter_mut().filter(|server| server.name() != leader).for_each(|server| server.kill());
        let missing: Vec<_> = ["a", "b", "c"].into_iter().filter(|name| *name != leader).collect();
        // Unlike the command line, this client repeats nothing, so it shows the answer to a call that was under way.
        let call = cluster.server(&leader).grpcurl().call("quoron.v1.ClusterService.GetCluster", &json!({}));
        call.failure().contains(&format!("no majority of its servers answers; missing: {}", missing.join(", ")))
    });
}

#[test]
fn a_follower_of_a_leader_without_a_majority_gives_up_too() {
    let mut cluster = servers_without_agents(5).start();
    cluster.cli(&["cluster", "transfer", "a"]).success();
    ["c", "d", "e"].into_iter().for_each(|name| cluster.server_mut(name).kill());
    let call = cluster.server("b").grpcurl().call("quoron.v1.ClusterService.GetCluster", &json!({}));
    let refusal = call.failure();
    assert!(refusal.contains("NO_LEADER"), "{refusal}");
}
