//! A clean stop on SIGTERM.

use quoron_proto::v1::RunState;
use quoron_proto::v1::StepState::{Lost, Succeeded};
use quoron_tests::{is_alive, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn a_lone_server_stops_its_step_and_resumes_there_at_the_next_start() {
    let mut cluster = servers(1).env("QUORON_AGENT_STOP_WAIT", "100ms").start();
    define(&cluster, [json!({"name": "long", "steps": [{"shell": "echo first >> trace"}, {"shell": HELD}]})]);
    cluster.start_run("long");
    let step = wait_until_held(&cluster, "long.1.2");

    assert!(cluster.servers[0].terminate().success());
    assert!(!is_alive(step));
    wait_for("the watchdog to end", || cluster.sandbox.pids().is_empty());

    release(&cluster);
    cluster.start();
    let run = cluster.wait_for_state("long", 1, RunState::Succeeded);
    assert_eq!(step_states(&run), [(1, Succeeded), (2, Lost), (2, Succeeded)]);
    assert_eq!(cluster.sandbox.read("trace"), "first\n");
    assert!(!cluster.servers[0].log().contains("rebuilding"), "the store was not closed cleanly");
}

#[test]
fn a_step_that_ends_within_the_wait_is_not_repeated() {
    let mut cluster = servers(1).env("QUORON_AGENT_STOP_WAIT", "1h").start();
    define(&cluster, [shell_task("short", HELD)]);
    cluster.start_run("short");
    wait_until_held(&cluster, "short.1.1");
    cluster.servers[0].begin_termination();
    wait_for("the stop to begin", || cluster.servers[0].log().contains("stopping"));
    release(&cluster);
    assert!(cluster.servers[0].wait().success());

    cluster.start();
    assert_eq!(step_states(&cluster.wait_for_state("short", 1, RunState::Succeeded)), [(1, Succeeded)]);
}

#[test]
fn a_stopped_server_hands_its_run_on_without_a_wait_for_the_lease() {
    let mut cluster = servers(3).env("QUORON_AGENT_LEASE", "1h").env("QUORON_AGENT_STOP_WAIT", "100ms").start();
    wait_for_agents(&cluster);
    define(&cluster, [shell_task("long", HELD)]);
    cluster.start_run("long");
    let step = wait_until_held(&cluster, "long.1.1");
    // An idle leader takes a run itself, so this stops the leader unless an election came between.
    let stopped = cluster.run("long", 1).agent;
    assert!(cluster.server_mut(&stopped).terminate().success());
    assert!(!is_alive(step));

    release(&cluster);
    let run = cluster.wait_for_state("long", 1, RunState::Succeeded);
    assert_eq!(step_states(&run), [(1, Lost), (1, Succeeded)]);
    assert_ne!(run.agent, stopped);
}

#[test]
fn a_server_without_a_quorum_still_stops() {
    let mut cluster = servers(3).prepare();
    cluster.servers[0].start();
    assert!(cluster.servers[0].terminate().success(), "before the cluster is founded");
    cluster.start();
    let leader = cluster.leader();
    cluster.servers.iter_mut().filter(|server| server.name() != leader).for_each(|server| server.kill());
    assert!(cluster.server_mut(&leader).terminate().success());
}
