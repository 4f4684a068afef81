//! The leader is lost while every server's agent is in the second step of a three-step task.

use std::collections::BTreeSet;

use quoron_proto::v1::StepState::{Lost, Succeeded};
use quoron_proto::v1::{Run, RunState};
use quoron_tests::{Cluster, Database, is_alive, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::support::*;

/// Long enough for the survivors to renew theirs across an election on a loaded machine.
const LEASE: &str = "6s";
/// More than one for each agent, as an election may make the leader pass an agent over.
const TASKS: usize = 9;

const SCHEMA: &str = "
    CREATE TABLE trace (id serial, task text, event text);
    CREATE TABLE gate ();
    CREATE FUNCTION pass_gate(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        IF NOT pg_try_advisory_xact_lock(7, hashtext(name)) THEN RAISE 'two instances of %', name; END IF;
        WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP;
        INSERT INTO trace (task, event) VALUES (name, 'passed');
    END $$";
const SESSIONS_AT_GATE: &str = "SELECT pid FROM pg_locks JOIN pg_database ON database = pg_database.oid
    WHERE locktype = 'advisory' AND classid = 7 AND objsubid = 2 AND datname = current_database()";

/// The child leaves the process group and holds the lock too, so a successor fails if either is still there.
const SCRIPT: &str = r#"
    exec 9> "$QUORON_TASK.lock"
    flock --nonblock 9
    setsid sleep 600 &
    echo $$ $! >> "$QUORON_TASK.pids"
    until [ -e open ]; do sleep 0.1; done
    echo passed >> "$QUORON_TASK.passed"
"#;

struct Scene {
    cluster: Cluster,
    database: Database,
    /// As they stood before the fault.
    runs: Vec<Run>,
}

fn note(event: &str) -> Value {
    json!({"sql": format!("INSERT INTO trace (task, event) VALUES ({{{{task}}}}, '{event}')")})
}

impl Scene {
    /// Starts runs until each agent has one, so that both cases are met whichever server leads.
    fn start(middle: Value) -> Self {
        let database = Database::postgres();
        database.query(SCHEMA);
        let cluster = servers(3).env("QUORON_AGENT_LEASE", LEASE).datasource("default", database.url()).start();
        let names: Vec<String> = (0..TASKS).map(|index| format!("load-{index}")).collect();
        define(
            &cluster,
            names.iter().map(|name| json!({"name": name, "steps": [note("first"), middle, note("third")]})),
        );
        wait_for_agents(&cluster);
        let mut runs: Vec<Run> = Vec::new();
        while runs.iter().map(|run| &run.agent).collect::<BTreeSet<_>>().len() < 3 {
            let name = &names[runs.len()];
            runs.push(cluster.wait_for_state(name, cluster.start_run(name), RunState::Running));
        }
        Self { cluster, database, runs }
    }

    fn with_processes() -> Self {
        let scene = Self::start(json!({"shell": SCRIPT}));
        wait_for("the second steps", || scene.runs.iter().all(|run| scene.pids(run).len() == 2));
        scene
    }

    fn pids(&self, run: &Run) -> Vec<u32> {
        let text = self.cluster.sandbox.read(&format!("{}.pids", run.task));
        text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Waits until the lost server's scripts run elsewhere, then lets all finish.
    fn finish_processes(&self, lost: &str) {
        for run in self.runs.iter().filter(|run| run.agent == lost) {
            let pids = wait_for_some("the step to resume", || Some(self.pids(run)).filter(|pids| pids.len() == 4));
            assert_eq!(pids.into_iter().map(is_alive).collect::<Vec<_>>(), [false, false, true, true]);
        }
        release(&self.cluster);
        self.assert_each_ran_once(lost, &["first", "third"]);
        for run in &self.runs {
            assert_eq!(self.cluster.sandbox.read(&format!("{}.passed", run.task)), "passed\n");
            assert!(!self.pids(run).into_iter().any(is_alive), "{} left a process behind", run.task);
        }
    }

    fn assert_each_ran_once(&self, lost: &str, events: &[&str]) {
        for before in &self.runs {
            let run = self.cluster.wait_for_state(&before.task, 1, RunState::Succeeded);
            if before.agent == lost {
                assert_eq!(step_states(&run), [(1, Succeeded), (2, Lost), (2, Succeeded), (3, Succeeded)]);
                assert!(run.attempts == 2 && run.agent != lost, "{run:#?}");
            } else {
                assert_eq!(step_states(&run), [(1, Succeeded), (2, Succeeded), (3, Succeeded)]);
                assert_eq!((run.attempts, &run.agent), (1, &before.agent));
            }
            assert_eq!(run_numbers(&self.cluster, &run.task), [1]);
            let trace = format!("SELECT event FROM trace WHERE task = '{}' ORDER BY id", run.task);
            assert_eq!(self.database.query(&trace), events);
        }
    }

    fn kill_all_and_expect_no_process(&mut self) {
        for server in &mut self.cluster.servers {
            if server.is_running() {
                server.kill();
            }
        }
        wait_for("the watchdogs to end", || self.cluster.sandbox.pids().is_empty());
    }
}

#[test]
fn killing_the_leader_moves_its_script_and_leaves_the_others_alone() {
    let mut scene = Scene::with_processes();
    let leader = scene.cluster.leader();
    scene.cluster.server_mut(&leader).kill();
    scene.finish_processes(&leader);
    scene.kill_all_and_expect_no_process();
}

#[test]
fn a_frozen_leader_loses_its_script_and_changes_nothing_when_it_wakes() {
    let mut scene = Scene::with_processes();
    let leader = scene.cluster.leader();
    scene.cluster.server(&leader).freeze();
    scene.finish_processes(&leader);

    scene.cluster.server(&leader).thaw();
    scene.cluster.wait_until_healthy();
    wait_for_agents(&scene.cluster);
    scene.assert_each_ran_once(&leader, &["first", "third"]);
    scene.kill_all_and_expect_no_process();
}

#[test]
fn killing_the_leader_ends_its_statement_before_the_successor_starts() {
    let mut scene = Scene::start(json!({"sql": "SELECT pass_gate({{task}})"}));
    let at_gate =
        |scene: &Scene| Some(scene.database.query(SESSIONS_AT_GATE)).filter(|at| at.len() == scene.runs.len());
    let before = wait_for_some("the second steps", || at_gate(&scene));
    let leader = scene.cluster.leader();
    scene.cluster.server_mut(&leader).kill();

    let moved = scene.runs.iter().filter(|run| run.agent == leader).count();
    wait_for("new sessions in place of the lost server's", || {
        at_gate(&scene).is_some_and(|now| now.iter().filter(|pid| !before.contains(pid)).count() == moved)
    });
    scene.database.query("INSERT INTO gate DEFAULT VALUES");
    scene.assert_each_ran_once(&leader, &["first", "passed", "third"]);
    scene.kill_all_and_expect_no_process();
}

#[test]
fn a_run_request_repeated_across_a_failover_starts_one_run() {
    let mut cluster = servers(3).start();
    define(&cluster, [shell_task("once", "echo $QUORON_RUN >> ran")]);
    let ask = |cluster: &Cluster, id: &str| {
        let reply =
            call_follower(cluster, "quoron.v1.RunService.RunTasks", &json!({"names": ["once"], "request_id": id}));
        reply["runs"][0]["number"].clone()
    };
    // Paused, so that the run is not on the server that dies.
    cluster.cli(&["pause"]).success();
    assert_eq!(ask(&cluster, "first"), "1");
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    assert_eq!(ask(&cluster, "first"), "1");

    cluster.cli(&["resume"]).success();
    cluster.wait_for_state("once", 1, RunState::Succeeded);
    assert_eq!(ask(&cluster, "first"), "1");
    assert_eq!(run_numbers(&cluster, "once"), [1]);
    assert_eq!(cluster.sandbox.read("ran"), "1\n");
    assert_eq!(ask(&cluster, "second"), "2");
}
