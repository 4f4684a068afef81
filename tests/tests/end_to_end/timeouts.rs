//! Hung steps, and the clean-up after a step that was stopped.

use std::process::Command;

use quoron_proto::v1::StepState::{Cancelled, Lost, Succeeded, TimedOut};
use quoron_proto::v1::{CancelRunRequest, Run, RunState, StepState, WaitReason};
use quoron_tests::{Database, OwnedChild, is_alive, wait_for, wait_for_some};
use serde_json::json;

use crate::support::*;

#[test]
fn a_step_behind_a_postgresql_lock_is_cancelled_and_its_blocker_named() {
    let database = Database::postgres();
    database.query("CREATE TABLE stock (amount integer)");
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--command", "LOCK stock; SELECT pg_sleep(600)", database.url()]);
    let _blocker = OwnedChild::spawn(psql.env("PGAPPNAME", "stocktaking"));
    let blocker = wait_for_some("the lock", || database.query(POSTGRES_SLEEPERS).pop());

    let cluster = servers(1).datasource("default", database.url()).start();
    define(&cluster, [json!({"name": "blocked", "steps": [{"sql": "INSERT INTO stock VALUES (1)", "timeout": "2s"}]})]);
    let run = fail_run(&cluster, "blocked");
    assert_eq!(step_states(&run), [(1, TimedOut)]);
    assert_mentions(&run.steps[0].error, &["timeout", "2s"]);
    assert_mentions(&cluster.cli(&["runs", "blocked.1"]).success(), &[&blocker, "stocktaking", "LOCK stock"]);
    let waiting = "SELECT pid FROM pg_locks WHERE relation = 'stock'::regclass AND NOT granted";
    assert_eq!(database.query(waiting), [""; 0]);
    assert_eq!(database.query(POSTGRES_SLEEPERS), [blocker], "the blocker is not ours to end");
}

#[test]
fn a_process_that_ignores_term_is_killed_and_its_tree_recorded() {
    let cluster = servers(1).env("QUORON_AGENT_KILL_GRACE", "500ms").start();
    let script = "trap '' TERM; setsid sleep 617 & echo $$ $! > pids; wait";
    define(&cluster, [with(shell_task("deaf", script), json!({"timeout": "2s"}))]);
    let run = fail_run(&cluster, "deaf");
    assert_eq!(step_states(&run), [(1, TimedOut)]);
    assert_mentions(&run.steps[0].error, &["timeout"]);
    assert_mentions(&run.steps[0].diagnosis, &["sleep 617"]);
    let pids = cluster.sandbox.read("pids");
    assert_eq!(pids.split_whitespace().map(|pid| is_alive(pid.parse().unwrap())).collect::<Vec<_>>(), [false; 2]);
    assert_eq!(cluster.task("deaf").status.unwrap().counts.unwrap().timed_out, 1);
}

#[test]
fn idle_timeout_counts_from_the_last_output() {
    let cluster = servers(1).start();
    let script = "for tick in {1..25}; do echo $tick; sleep 0.1; done; echo silence; sleep 600";
    define(&cluster, [with(shell_task("fading", script), json!({"idle_timeout": "2s"}))]);
    let run = fail_run(&cluster, "fading");
    assert_eq!(step_states(&run), [(1, TimedOut)]);
    assert_mentions(&run.steps[0].error, &["idle_timeout"]);
    assert!(run.steps[0].output.ends_with("25\nsilence\n"), "{run:#?}");
}

/// Each result's state, and whether it is that of a clean-up.
fn history(run: &Run) -> Vec<(StepState, bool)> {
    run.steps.iter().map(|step| (step.state(), step.cleanup)).collect()
}

#[test]
fn on_stop_follows_a_timeout_and_a_lost_agent_but_no_ordinary_end() {
    let cluster = servers_without_agents(1).start();
    let mut agent = cluster.start_agent("only", &[], &[]);
    let task = |name, script: &str, timeout| {
        let script = format!("echo step >> $QUORON_TASK.trace; {script}");
        let step = json!({"shell": script, "timeout": timeout, "on_stop": "echo stop >> $QUORON_TASK.trace"});
        json!({"name": name, "steps": [step]})
    };
    define(&cluster, [task("hung", HELD, "2s"), task("lost", HELD, "1h"), task("broken", "false", "1h")]);
    assert_eq!(history(&fail_run(&cluster, "hung")), [(TimedOut, false), (Succeeded, true)]);
    fail_run(&cluster, "broken");

    cluster.start_run("lost");
    let step = wait_until_held(&cluster, "lost.1.1");
    agent.kill();
    wait_for("the step to die", || !is_alive(step));
    release(&cluster);
    cluster.attach(&mut agent);
    let run = cluster.wait_for_state("lost", 1, RunState::Succeeded);
    assert_eq!(history(&run), [(Lost, false), (Succeeded, true), (Succeeded, false)]);
    let traces = ["hung.trace", "broken.trace", "lost.trace"].map(|file| cluster.sandbox.read(file));
    assert_eq!(traces, ["step\nstop\n", "step\n", "step\nstop\nstep\n"]);
}

#[test]
fn no_successor_starts_until_on_stop_has_succeeded() {
    let cluster = servers(1).start();
    define(&cluster, [json!({"name": "remote", "steps": [{"shell": HELD, "on_stop": "test -e open"}]})]);
    cluster.start_run("remote");
    wait_until_held(&cluster, "remote.1.1");
    cluster.start_run("remote");
    let request = CancelRunRequest { task: "remote".to_owned(), number: 1, ..Default::default() };
    cluster.call(|client| client.cancel_run(request)).unwrap();
    wait_for("a failed clean-up", || cluster.run("remote", 1).message.contains("will be tried again"));
    assert_waits(&cluster, "remote", 2, WaitReason::Overlap);

    release(&cluster);
    let history = history(&cluster.wait_for_state("remote", 1, RunState::Cancelled));
    assert_eq!((history.first(), history.last()), (Some(&(Cancelled, false)), Some(&(Succeeded, true))));
    cluster.wait_for_state("remote", 2, RunState::Succeeded);
}
