//! `why`, `check`, `simulate` and notifications.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use quoron_proto::v1::RunState;
use quoron_tests::{Port, Sandbox, run, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_documented_simulation_prints_the_known_totals() {
    let docs = std::fs::read_to_string(in_repository("docs/insight.md")).unwrap();
    let command = docs
        .lines()
        .find_map(|line| line.strip_prefix("$ quoron ").filter(|line| line.ends_with("--compare")))
        .unwrap();
    let sandbox = Sandbox::default();
    let printed = run(sandbox.quoron().current_dir(in_repository("")).args(command.split(' '))).success();
    let rows: Vec<Vec<&str>> = printed.lines().map(|line| line.split_whitespace().collect()).collect();
    for expected in [
        ["skip", "38", "0", "10", "0", "0ms"],
        ["queue", "48", "0", "0", "0", "16m"],
        ["allow", "48", "20", "0", "0", "0ms"],
    ] {
        assert!(rows.iter().any(|row| *row == expected), "{expected:?} is not in\n{printed}");
    }
    assert!(printed.lines().take(6).all(|line| docs.contains(line)), "the page shows another table than\n{printed}");
}

#[test]
fn a_graph_is_simulated_in_the_order_in_which_it_really_runs() {
    let cluster = servers(1).start();
    let task = |name: &str, after: &[&str], seconds: f64| {
        let fields = json!({"after": after, "resources": {"turn": "1"}});
        with(shell_task(name, &format!("echo {name} >> order; sleep {seconds}")), fields)
    };
    let tasks = [
        task("a", &[], 0.0),
        task("b", &["a"], 0.3),
        task("c", &["a"], 0.0),
        task("d", &["c"], 0.9),
        task("e", &["b", "d"], 0.0),
    ];
    cluster.apply(&json!({"pools": {"turn": "1"}, "tasks": tasks}).to_string());
    // The first run teaches the durations.
    cluster.cli(&["run", "--wait", "a"]).success();
    cluster.sandbox.write("order", "");
    cluster.cli(&["run", "--wait", "a"]).success();

    let simulated = cluster.cli_json(&["simulate", "--run", "a"]);
    let order: Vec<&str> =
        simulated["runs"].as_array().unwrap().iter().map(|run| run["task"].as_str().unwrap()).collect();
    assert_eq!(order, cluster.sandbox.read("order").lines().collect::<Vec<_>>());
    assert_eq!(order, ["a", "c", "d", "b", "e"]);
    assert_mentions(&cluster.cli(&["show", "d"]).success(), &["median", "p95"]);
}

#[test]
fn why_and_check_name_the_cause() {
    let cluster = servers(1).start();
    let slow = with(scheduled_task("slow", "@every 200ms", "sleep 0.5"), json!({"overlap": "skip"}));
    let fetch = with(shell_task("fetch", "true"), json!({"agent": "far"}));
    define(&cluster, [slow, fetch, with(shell_task("parse", "true"), json!({"after": ["fetch"]}))]);
    cluster.start_run("fetch");
    assert_eq!(
        cluster.cli(&["why", "parse"]).success(),
        "parse.1 waits for fetch.\nfetch.1 waits for an agent named far.\n"
    );

    wait_for_successes(&cluster, "slow", 2);
    let runs = cluster.cli_json(&["runs", "slow"]);
    let dropped = runs["runs"].as_array().unwrap().iter().find_map(|run| run["dropped"]["firstTime"].as_str()).unwrap();
    assert_mentions(
        &cluster.cli(&["why", "slow", "--at", dropped]).success(),
        &["skipped, as the task was still busy", "was running"],
    );
    assert_mentions(
        &cluster.cli(&["check"]).success(),
        &["it fires every 200ms", "WITH OVERLAP", "named far", "no `timeout`"],
    );
}

/// Answers one whole request, and returns its body. A new leader cuts off the deliveries of the old one.
fn receive(listener: &TcpListener) -> Value {
    wait_for_some("a notification", || {
        let (stream, _) = listener.accept().ok()?;
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(&stream);
        let headers: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = headers.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().unwrap();
        let body = serde_json::from_reader(reader.take(length)).ok()?;
        (&stream).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok()?;
        Some(body)
    })
}

#[test]
fn a_notification_raised_just_before_the_leader_is_killed_still_arrives() {
    let (mut cluster, port) = (servers(3).start(), Port::reserve());
    let notify = json!({"notify": [{"webhook": format!("http://{}/hook", port.address())}, {"command": "echo \"$QUORON_PARAM_EVENT\" >> told"}]});
    define(&cluster, [with(shell_task("nightly", "test -e mended"), notify)]);
    cluster.wait_for_state("nightly", cluster.start_run("nightly"), RunState::Failed);
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();

    // Only now is there a target, so the old leader cannot have delivered it.
    let listener = TcpListener::bind(port.address()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let told = receive(&listener);
    assert_eq!([&told["event"], &told["task"], &told["run"]], [&json!("failure"), &json!("nightly"), &json!(1)]);
    assert_eq!(told["count"], 1);
    assert_eq!(told["message"], "nightly.1 failed: step 1: exit code 1");

    cluster.sandbox.write("mended", "");
    cluster.complete_run("nightly");
    wait_for("the recovery at the webhook", || receive(&listener)["event"] == "recovery");
    wait_for("both events at the command", || cluster.sandbox.read("told").ends_with("failure\nrecovery\n"));
}
