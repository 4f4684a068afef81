//! What follows a failure, and runs of past fires. The rules are tested in the engine.

use quoron_proto::v1::StepState::{Failed, Succeeded};
use quoron_proto::v1::{DropReason, RunCause, RunState, WaitReason};
use quoron_tests::{wait_for, wait_for_some};
use serde_json::json;

use crate::support::*;

#[test]
fn a_pending_retry_survives_the_leader_and_resumes_at_the_failed_step() {
    let mut cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("worker", &[], &[]);
    let steps = json!([{"shell": "echo first >> trace"}, {"shell": "test $QUORON_ATTEMPT = 2"}]);
    define(&cluster, [json!({"name": "flaky", "retries": 1, "retry_delay": "5s", "steps": steps})]);
    cluster.start_run("flaky");
    let due = wait_for_some("the first failure", || cluster.run("flaky", 1).retry_time);
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();

    let run = cluster.wait_for_state("flaky", 1, RunState::Succeeded);
    assert_eq!(step_states(&run), [(1, Succeeded), (2, Failed), (2, Succeeded)]);
    let start = run.steps[2].start_time.unwrap();
    assert!((start.seconds, start.nanos) >= (due.seconds, due.nanos), "due at {due}: {run:#?}");
    assert_eq!(cluster.sandbox.read("trace"), "first\n");
}

#[test]
fn a_task_is_held_when_its_retries_are_used_up_until_retry_releases_it() {
    let cluster = servers(1).start();
    let fields = json!({"retries": 2, "retry_delay": "10ms", "hold_on_failure": true});
    define(&cluster, [with(scheduled_task("fragile", "* * * * * *", "test -e open"), fields)]);
    let held_by = || cluster.task("fragile").status.unwrap().held_by_run;
    let number = wait_for_some("the hold", || Some(held_by()).filter(|number| *number != 0));
    assert_eq!(step_states(&cluster.run("fragile", number)), [(1, Failed); 3]);
    wait_for("a dropped fire", || {
        cluster.runs("fragile").iter().flat_map(|run| &run.dropped).any(|fires| fires.reason() == DropReason::Held)
    });

    release(&cluster);
    cluster.cli(&["retry", &format!("fragile.{number}")]).success();
    assert_eq!(cluster.wait_for_state("fragile", number, RunState::Succeeded).attempts, 4);
    assert_eq!(held_by(), 0);
    wait_for_successes(&cluster, "fragile", 2);
}

#[test]
fn backfill_runs_each_past_fire_in_order_with_its_own_date() {
    let cluster = servers(1).start();
    let task = scheduled_task("monthly", "0 0 1 * *", "echo $QUORON_SCHEDULED_DATE $QUORON_SCHEDULED_TIME >> trace");
    define(&cluster, [with(task, json!({"timezone": "Europe/Berlin", "active": false}))]);
    cluster.cli(&["pause"]).success();
    cluster.cli(&["backfill", "monthly", "--from", "2020-03-01", "--to", "2020-05-01"]).success();
    assert_waits(&cluster, "monthly", 1, WaitReason::Paused);
    cluster.cli(&["resume"]).success();

    assert!(wait_for_successes(&cluster, "monthly", 3).iter().all(|run| run.cause() == RunCause::Backfill));
    let expected =
        "2020-03-01 2020-02-29T23:00:00Z\n2020-04-01 2020-03-31T22:00:00Z\n2020-05-01 2020-04-30T22:00:00Z\n";
    assert_eq!(cluster.sandbox.read("trace"), expected);
}
