//! Which agent takes a run.

use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::wait_for;
use serde_json::json;

use crate::support::*;

#[test]
fn a_run_goes_to_an_agent_of_its_name_labels_and_step_kinds_or_says_what_it_lacks() {
    let cluster = servers_without_agents(1).start();
    let _plain = cluster.start_agent("plain", &[], &[]);
    let flags = ["--label", "zone=east", "--step-kinds", "sql", "--datasource", "default=sqlite:east.db"];
    let _east = cluster.start_agent("east", &flags, &[]);
    let east = json!({"agent_labels": {"zone": "east"}});
    define(
        &cluster,
        [
            shell_task("anywhere", "true"),
            with(json!({"name": "query", "steps": [{"sql": "SELECT 1"}]}), east.clone()),
            with(shell_task("script", "true"), east),
            with(shell_task("pinned", "true"), json!({"agent": "late"})),
        ],
    );
    assert_eq!(["anywhere", "query"].map(|task| cluster.complete_run(task).agent), ["plain", "east"]);
    for (task, lack) in [("script", "shell steps"), ("pinned", "named late")] {
        assert_waits(&cluster, task, cluster.start_run(task), WaitReason::Agent);
        assert_mentions(&cluster.run(task, 1).message, &[lack]);
    }
    assert_mentions(&cluster.cli(&["agents"]).success(), &["plain", "east", "zone=east"]);

    let _late = cluster.start_agent("late", &["--label", "zone=east"], &[]);
    for task in ["script", "pinned"] {
        assert_eq!(cluster.wait_for_state(task, 1, RunState::Succeeded).agent, "late");
    }
}

#[test]
fn a_dedicated_agent_takes_only_scheduled_work_that_is_addressed_to_it() {
    let cluster = servers_without_agents(1).start();
    let _agent = cluster.start_agent("reserved", &["--dedicated"], &[]);
    let addressed = |task| with(task, json!({"agent": "reserved"}));
    let ticking = |name| scheduled_task(name, "* * * * * *", "true");
    define(&cluster, [addressed(ticking("own")), ticking("foreign"), addressed(shell_task("manual", "true"))]);
    wait_for_successes(&cluster, "own", 2);
    assert!(cluster.runs("foreign").iter().all(|run| run.attempts == 0));

    assert_mentions(&cluster.cli(&["run", "manual"]).failure(), &["dedicated", "--force"]);
    cluster.cli(&["run", "--wait", "--force", "manual"]).success();
}

#[test]
fn a_drained_agent_finishes_its_run_and_takes_no_other_even_after_a_restart() {
    let cluster = servers_without_agents(1).start();
    let mut agent = cluster.start_agent("worker", &[], &[]);
    define(&cluster, [shell_task("long", HELD), shell_task("next", "true")]);
    cluster.start_run("long");
    wait_until_held(&cluster, "long.1.1");
    cluster.cli(&["drain", "worker"]).success();
    cluster.start_run("next");
    release(&cluster);
    assert_eq!(cluster.wait_for_state("long", 1, RunState::Succeeded).attempts, 1);

    assert!(agent.terminate().success());
    cluster.attach(&mut agent);
    assert_waits(&cluster, "next", 1, WaitReason::Agent);
    assert_mentions(&cluster.run("next", 1).message, &["worker is drained"]);
    cluster.cli(&["drain", "--undo", "worker"]).success();
    cluster.wait_for_state("next", 1, RunState::Succeeded);
}

#[test]
fn a_name_that_holds_a_lease_is_refused_to_an_agent_with_another_data_folder() {
    let cluster = servers_without_agents(1).start();
    let _first = cluster.start_agent("worker", &["--host", "north"], &[]);
    let mut command = cluster.quoron();
    command.args(["agent", "--name", "worker", "--data-dir", "twin-data", "--host", "south"]);
    let mut twin = cluster.sandbox.process("twin", command);
    twin.spawn();
    wait_for("the refusal", || twin.log().contains("give each agent a name of its own"));
    assert_eq!(Vec::from_iter(cluster.agents().into_iter().map(|agent| agent.host)), ["north"]);
}
