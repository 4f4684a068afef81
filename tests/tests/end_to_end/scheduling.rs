//! When runs start, and when they do not.

use quoron_proto::time::date_time;
use quoron_proto::v1::{DropReason, Run, RunState, WaitReason};
use quoron_tests::{Cluster, wait_for, wait_for_some};

use crate::support::*;

const PERIOD_MILLISECONDS: i64 = 200;

fn ticking(name: &str, script: &str) -> serde_json::Value {
    scheduled_task(name, &format!("@every {PERIOD_MILLISECONDS}ms"), script)
}

/// Every fire between the journal's first and last is in exactly one record, and none started early.
#[track_caller]
fn assert_every_fire_is_accounted_for(runs: &[Run]) {
    let milliseconds = |time: Option<_>| date_time(time.unwrap()).unwrap().timestamp_millis();
    let mut fires = Vec::new();
    for run in runs {
        let (first, count) = run.dropped.map_or((run.scheduled_time, 1), |fires| (fires.first_time, fires.count));
        fires.extend((0..count as i64).map(|index| milliseconds(first) + index * PERIOD_MILLISECONDS));
        assert!(run.start_time.is_none() || milliseconds(run.start_time) >= milliseconds(first), "{run:#?}");
    }
    fires.sort_unstable();
    assert!(fires.windows(2).all(|pair| pair[1] - pair[0] == PERIOD_MILLISECONDS), "{fires:?} in {runs:#?}");
}

fn dropped(cluster: &Cluster, task: &str, reason: DropReason) -> u64 {
    let fires = cluster.runs(task).into_iter().filter_map(|run| run.dropped);
    fires.filter(|fires| fires.reason() == reason).map(|fires| fires.count).sum()
}

#[test]
fn fires_that_find_a_task_busy_become_one_run_and_a_dropped_record() {
    let cluster = servers(1).start();
    wait_for_agents(&cluster);
    define(&cluster, [ticking("slow", HELD)]);
    wait_for("fires to be coalesced", || dropped(&cluster, "slow", DropReason::Coalesced) >= 3);
    let runs = cluster.runs("slow");
    let in_state = |state| runs.iter().filter(|run| run.state() == state).count();
    assert_eq!((in_state(RunState::Running), in_state(RunState::Queued)), (1, 1), "{runs:#?}");
    assert_mentions(&cluster.cli(&["runs", "slow"]).success(), &["dropped", "coalesced"]);

    release(&cluster);
    wait_for_successes(&cluster, "slow", 2);
    cluster.cli(&["deactivate", "slow"]).success();
    assert_every_fire_is_accounted_for(&cluster.runs("slow"));
    let counts = cluster.task("slow").status.unwrap().counts.unwrap();
    assert_eq!(counts.dropped_coalesced, dropped(&cluster, "slow", DropReason::Coalesced));
}

#[test]
fn no_fire_is_lost_or_taken_twice_across_a_failover() {
    let mut cluster = servers(3).env("QUORON_AGENT_LEASE", "3s").start();
    wait_for_agents(&cluster);
    define(&cluster, [ticking("tick", "true")]);
    wait_for_successes(&cluster, "tick", 2);
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    wait_for_successes(&cluster, "tick", wait_for_successes(&cluster, "tick", 2).len() + 2);
    cluster.cli(&["deactivate", "tick"]).success();
    assert_every_fire_is_accounted_for(&cluster.runs("tick"));
}

#[test]
fn the_concurrency_limit_holds_across_servers_and_changes_live() {
    let cluster = servers(3).start();
    let names = ["one", "two", "three", "four"];
    define(&cluster, names.map(|name| shell_task(name, HELD)));
    cluster.cli(&["cluster", "settings", "concurrent=2"]).success();
    for name in names {
        cluster.start_run(name);
    }
    wait_until_held(&cluster, "one.1.1");
    wait_until_held(&cluster, "two.1.1");
    assert_waits(&cluster, "three", 1, WaitReason::Concurrency);

    cluster.cli(&["cluster", "settings", "concurrent=3"]).success();
    wait_until_held(&cluster, "three.1.1");
    assert_waits(&cluster, "four", 1, WaitReason::Concurrency);
    let status = cluster.cli_json(&["cluster", "status"]);
    assert_eq!([&status["running"], &status["queued"]], ["3", "1"]);
    release(&cluster);
    for name in names {
        cluster.wait_for_state(name, 1, RunState::Succeeded);
    }
}

#[test]
fn a_pause_lets_running_work_finish_and_starts_nothing() {
    let cluster = servers(1).start();
    define(&cluster, [shell_task("held", HELD), shell_task("asked", "true")]);
    cluster.start_run("held");
    wait_until_held(&cluster, "held.1.1");
    cluster.cli(&["pause"]).success();
    define(&cluster, [ticking("tick", "true")]);
    cluster.start_run("asked");
    release(&cluster);
    cluster.wait_for_state("held", 1, RunState::Succeeded);

    let due = wait_for_some("the first fire", || cluster.task("tick").status?.next_fire_time);
    let due = std::time::SystemTime::try_from(due).unwrap();
    wait_for("two fires to pass", || due.elapsed().is_ok_and(|late| late.as_millis() > PERIOD_MILLISECONDS as u128));
    assert_waits(&cluster, "asked", 1, WaitReason::Paused);
    assert_eq!(cluster.runs("tick"), []);

    cluster.cli(&["resume"]).success();
    cluster.wait_for_state("asked", 1, RunState::Succeeded);
    wait_for_successes(&cluster, "tick", 1);
    assert!(dropped(&cluster, "tick", DropReason::Missed) >= 1);
}

#[test]
fn pausing_one_task_leaves_the_others_running() {
    let cluster = servers(1).start();
    define(&cluster, [shell_task("paused", "true"), shell_task("other", "true")]);
    cluster.cli(&["pause", "paused"]).success();
    cluster.start_run("paused");
    cluster.complete_run("other");
    assert_waits(&cluster, "paused", 1, WaitReason::Paused);
    cluster.cli(&["resume", "paused"]).success();
    cluster.wait_for_state("paused", 1, RunState::Succeeded);
}
