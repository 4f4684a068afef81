//! Whole output, which stays on the agent and is read through any server.

use std::fs::{self, File};

use quoron_proto::v1::RunState;
use quoron_tests::{Cluster, OwnedChild, wait_for};
use serde_json::json;

use crate::support::*;

/// `quoron logs` through a follower, into the file `read`.
fn read_logs(cluster: &Cluster, arguments: &[&str]) -> OwnedChild {
    let mut command = cluster.quoron();
    command.env("QUORON_ADDR", cluster.server(&cluster.follower()).address()).arg("logs").args(arguments);
    OwnedChild::spawn(command.stdout(File::create(cluster.sandbox.path("read")).unwrap()))
}

#[test]
fn large_output_and_bytes_that_are_no_text_are_read_back_whole() {
    let cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("remote", &[], &[]);
    let large = shell_task("large", "head --bytes 50000000 /dev/urandom | tee printed");
    define(&cluster, [large, shell_task("short", r"printf 'caf\xe9 \x00\xff\r\n' | tee printed")]);
    for (task, length) in [("large", 50_000_000), ("short", 9)] {
        let step = cluster.complete_run(task).steps.remove(0);
        assert!(step.output_bytes == length && step.output_cut && step.output.len() < 32 << 10, "{step:#?}");
        assert!(read_logs(&cluster, &[task]).wait("logs").success());
        let [printed, read] = ["printed", "read"].map(|name| fs::read(cluster.sandbox.path(name)).unwrap());
        assert!(printed == read, "{task} printed {} bytes, and {} other ones were read", printed.len(), read.len());
    }
}

#[test]
fn output_is_followed_live_through_a_follower_and_a_failover() {
    let mut cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("remote", &[], &[]);
    let steps = json!([{"shell": format!("echo early; {HELD}; echo late >&2")}, {"shell": "echo last"}]);
    define(&cluster, [json!({"name": "talk", "steps": steps})]);
    cluster.start_run("talk");
    let reader = read_logs(&cluster, &["-f", "talk.1"]);
    wait_for("the first line", || cluster.sandbox.read("read") == "early\n");
    assert_eq!(cluster.run("talk", 1).state(), RunState::Running);

    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    cluster.start();
    release(&cluster);
    assert!(reader.wait("logs -f").success());
    assert_eq!(cluster.sandbox.read("read"), "early\nlate\nlast\n");
}

#[test]
fn without_its_agent_the_head_and_tail_remain_and_the_gap_is_named() {
    let cluster = servers_without_agents(1).start();
    let mut agent = cluster.start_agent("remote", &[], &[]);
    define(&cluster, [shell_task("count", "seq 100000")]);
    cluster.complete_run("count");
    assert!(agent.terminate().success());
    let outcome = cluster.cli(&["logs", "count"]);
    assert_mentions(&outcome.stderr, &["remote"]);
    assert!(outcome.stdout.starts_with("1\n2\n") && outcome.stdout.ends_with("99999\n100000\n"), "{outcome}");

    cluster.attach(&mut agent);
    assert_eq!(cluster.cli(&["logs", "count"]).success().lines().count(), 100_000);
}
