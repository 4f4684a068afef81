//! Runs that people ask for, and stop.

use quoron_proto::v1::StepState::{Cancelled, Failed, Succeeded};
use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::{is_alive, wait_for};
use serde_json::json;

use crate::support::*;

#[test]
fn steps_run_in_order_until_one_fails() {
    let cluster = servers(1).start();
    let steps = json!([
        {"exec": ["echo", "$no shell"]},
        {"shell": "echo complaint >&2; (exit 3) | cat; echo unreached"},
        {"shell": "echo unreached"},
    ]);
    define(&cluster, [json!({"name": "faulty", "steps": steps})]);
    cluster.cli(&["run", "--wait", "faulty"]).failure();

    let run = cluster.run("faulty", 1);
    assert_eq!(step_states(&run), [(1, Succeeded), (2, Failed)]);
    assert_eq!((run.steps[1].id.as_str(), run.steps[1].exit_code), ("faulty.1.2", Some(3)));
    assert_eq!(cluster.cli(&["logs", "faulty"]).success(), "$no shell\ncomplaint\n");
    assert_eq!(cluster.cli_json(&["runs", "faulty"])["runs"][0]["state"], "RUN_STATE_FAILED");
}

#[test]
fn params_have_defaults_and_reach_a_script_as_text() {
    let cluster = servers(1).start();
    let script = r#"echo "$QUORON_STEP_ID $QUORON_PARAM_WHO $QUORON_PARAM_WHERE""#;
    let params = json!({"who": "all", "where": "here"});
    define(&cluster, [json!({"name": "greet", "params": params, "steps": [{"shell": script}]})]);
    cluster.cli(&["run", "--wait", "greet", "--param", "who=$(echo no); 'you'"]).success();
    assert_eq!(cluster.run("greet", 1).steps[0].output, "greet.1.1 $(echo no); 'you' here\n");
    assert_eq!(cluster.complete_run("greet").steps[0].output, "greet.2.1 all here\n");

    assert_mentions(&cluster.cli(&["run", "greet", "--param", "whom=x"]).failure(), &["whom"]);
    assert_eq!(run_numbers(&cluster, "greet"), [2, 1]);
}

#[test]
fn a_run_keeps_its_definition_and_is_recorded_after_a_deactivation() {
    let cluster = servers(1).start();
    let version = |text| json!({"name": "edited", "steps": [{"shell": HELD}, {"exec": ["printf", text]}]});
    define(&cluster, [version("old")]);
    cluster.start_run("edited");
    wait_until_held(&cluster, "edited.1.1");
    define(&cluster, [version("new")]);
    cluster.cli(&["deactivate", "edited"]).success();
    release(&cluster);
    assert_eq!(cluster.wait_for_state("edited", 1, RunState::Succeeded).steps[1].output, "old");
    assert_eq!(cluster.complete_run("edited").steps[1].output, "new");
}

#[test]
fn cancel_withdraws_a_queued_run_and_kills_a_running_one() {
    let cluster = servers(1).env("QUORON_AGENT_KILL_GRACE", "200ms").start();
    let stubborn = format!("trap '' TERM; sleep 600 & echo $! > child.pid; {HELD}");
    define(&cluster, [json!({"name": "long", "steps": [{"shell": stubborn}, {"shell": "true"}]})]);
    cluster.start_run("long");
    let pids = [wait_until_held(&cluster, "long.1.1"), wait_until_held(&cluster, "child")];
    assert_waits(&cluster, "long", cluster.start_run("long"), WaitReason::Overlap);

    cluster.cli(&["cancel", "long.2"]).success();
    assert_eq!(cluster.wait_for_state("long", 2, RunState::Cancelled).steps, []);
    assert_eq!(pids.map(is_alive), [true, true]);
    cluster.cli(&["cancel", "long"]).success();
    assert_eq!(step_states(&cluster.wait_for_state("long", 1, RunState::Cancelled)), [(1, Cancelled)]);
    assert_eq!(pids.map(is_alive), [false, false]);
}

#[test]
fn a_task_made_anew_waits_for_the_deleted_ones_run_and_inherits_nothing() {
    let cluster = servers(1).env("QUORON_AGENT_KILL_GRACE", "1h").start();
    define(&cluster, [shell_task("twice", "true")]);
    cluster.complete_run("twice");
    define(&cluster, [shell_task("twice", &format!("trap 'touch told' TERM; set +e; {HELD}; echo old >> trace"))]);
    cluster.start_run("twice");
    wait_until_held(&cluster, "twice.2.1");

    cluster.cli(&["delete", "twice"]).success();
    assert_mentions(&cluster.cli(&["runs", "twice"]).failure(), &["twice"]);
    wait_for("the old run to get TERM", || cluster.sandbox.path("told").exists());
    define(&cluster, [shell_task("twice", "echo new >> trace")]);
    assert_waits(&cluster, "twice", cluster.start_run("twice"), WaitReason::Predecessor);

    release(&cluster);
    cluster.wait_for_state("twice", 1, RunState::Succeeded);
    assert_eq!(cluster.sandbox.read("trace"), "old\nnew\n");
    assert_eq!(run_numbers(&cluster, "twice"), [1]);
    let counts = cluster.task("twice").status.unwrap().counts.unwrap();
    assert_eq!((counts.succeeded, counts.cancelled), (1, 0));
}
