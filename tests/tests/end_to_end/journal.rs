//! Reading and truncating journals.

use quoron_proto::v1::RunState;
use quoron_tests::{Cluster, wait_for};
use serde_json::json;

use crate::support::*;

fn run_four_times(cluster: &Cluster, task: &str) {
    for _ in 0..4 {
        cluster.complete_run(task);
    }
}

#[test]
fn truncating_by_hand_spares_running_runs_numbers_and_counters() {
    let cluster = servers(1).start();
    define(&cluster, [shell_task("often", "true"), shell_task("held", HELD)]);
    run_four_times(&cluster, "often");
    cluster.start_run("held");
    wait_until_held(&cluster, "held.1.1");

    assert_eq!(cluster.cli_json(&["truncate", "--keep", "0", "--dry-run"])["removedRecords"], "4");
    cluster.cli(&["truncate", "often", "--keep", "2"]).success();
    assert_eq!(run_numbers(&cluster, "often"), [4, 3]);
    cluster.cli(&["truncate", "--keep", "0"]).success();
    assert_eq!(cluster.cli_json(&["runs", "often"]), json!({"runs": []}));

    assert_eq!(cluster.complete_run("often").number, 5);
    assert_eq!(cluster.task("often").status.unwrap().counts.unwrap().succeeded, 5);
    release(&cluster);
    cluster.wait_for_state("held", 1, RunState::Succeeded);
}

#[test]
fn journals_are_cut_by_themselves_also_those_of_inactive_tasks() {
    let builder = servers(1).env("QUORON_SCHEDULER_LOG_TRUNCATE_PERIOD", "200ms");
    let cluster = builder.env("QUORON_SCHEDULER_LOG_MAX_SIZE", "2").start();
    cluster.apply(
        "tasks:
          - {name: all, keep: 0, steps: [{shell: 'true'}]}
          - {name: three, keep: 3, steps: [{shell: 'true'}]}
          - {name: inactive, active: false, steps: [{shell: 'true'}]}",
    );
    for task in ["all", "three", "inactive"] {
        run_four_times(&cluster, task);
    }
    wait_for("the journal to be cut", || run_numbers(&cluster, "inactive") == [4, 3]);
    assert_eq!(run_numbers(&cluster, "three"), [4, 3, 2]);
    assert_eq!(run_numbers(&cluster, "all"), [4, 3, 2, 1]);
}

#[test]
fn following_the_output_of_a_running_run_ends_with_the_run() {
    let cluster = servers(1).start();
    define(
        &cluster,
        [json!({"name": "talk", "steps": [{"shell": "echo early"}, {"shell": format!("{HELD}; echo late")}]})],
    );
    cluster.start_run("talk");
    wait_until_held(&cluster, "talk.1.2");
    let mut command = cluster.quoron();
    command.args(["logs", "-f", "talk"]);
    let mut follower = cluster.sandbox.process("logs", command);
    follower.spawn();
    wait_for("the first step's output", || follower.log().contains("early\n"));
    release(&cluster);
    assert!(follower.wait().success());
    assert_eq!(follower.log().matches("early\n").count(), 1);
    assert_mentions(&follower.log(), &["late\n"]);
}
