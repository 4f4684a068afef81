//! Every agent is in the second of three steps, once with a script and once with a statement. Both take a lock
//! without waiting, so a successor fails if anything of its predecessor is still there.

use std::collections::BTreeSet;

use quoron_proto::v1::StepState::{Lost, Succeeded};
use quoron_proto::v1::{Run, RunState};
use quoron_tests::{Cluster, Database, is_alive, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::support::*;

/// Long enough for the survivors to renew theirs across an election on a loaded machine.
pub const LEASE: &str = "6s";
/// Of each kind. More than one for each agent, as an election may make the leader pass an agent over.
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

/// The runs as they stood before the fault.
pub struct Scene<'a> {
    database: &'a Database,
    scripts: Vec<Run>,
    statements: Vec<Run>,
    sessions: Vec<String>,
}

fn note(event: &str) -> Value {
    json!({"sql": format!("INSERT INTO trace (task, event) VALUES ({{{{task}}}}, '{event}')")})
}

fn occupy_every_agent(cluster: &Cluster, kind: &str, middle: &str) -> Vec<Run> {
    let names: Vec<String> = (0..TASKS).map(|index| format!("{kind}-{index}")).collect();
    let steps = json!([note("first"), {kind: middle}, note("third")]);
    define(cluster, names.iter().map(|name| json!({"name": name, "steps": steps})));
    let agents = cluster.agents().len();
    let mut runs: Vec<Run> = Vec::new();
    while runs.iter().map(|run| &run.agent).collect::<BTreeSet<_>>().len() < agents {
        let name = &names[runs.len()];
        runs.push(cluster.wait_for_state(name, cluster.start_run(name), RunState::Running));
    }
    runs
}

fn pids(cluster: &Cluster, run: &Run) -> Vec<u32> {
    let text = cluster.sandbox.read(&format!("{}.pids", run.task));
    text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

impl<'a> Scene<'a> {
    /// All agents are attached, and have `database` as their default datasource.
    pub fn start(cluster: &Cluster, database: &'a Database) -> Self {
        database.query(SCHEMA);
        let scripts = occupy_every_agent(cluster, "shell", SCRIPT);
        let statements = occupy_every_agent(cluster, "sql", "SELECT pass_gate({{task}})");
        wait_for("the scripts", || scripts.iter().all(|run| pids(cluster, run).len() == 2));
        let sessions = wait_for_some("the statements", || {
            Some(database.query(SESSIONS_AT_GATE)).filter(|sessions| sessions.len() == statements.len())
        });
        Self { database, scripts, statements, sessions }
    }

    /// Waits until the lost agent's steps run elsewhere, then lets all finish.
    pub fn expect_handover(&self, cluster: &Cluster, lost: &str) {
        for run in self.scripts.iter().filter(|run| run.agent == lost) {
            let pids = wait_for_some("the script to resume", || {
                assert_not_ended(cluster, run);
                Some(pids(cluster, run)).filter(|pids| pids.len() == 4)
            });
            assert_eq!(pids.into_iter().map(is_alive).collect::<Vec<_>>(), [false, false, true, true]);
        }
        let moved = self.statements.iter().filter(|run| run.agent == lost).count();
        wait_for("new sessions in place of the lost agent's", || {
            self.statements.iter().for_each(|run| assert_not_ended(cluster, run));
            let now = self.database.query(SESSIONS_AT_GATE);
            now.len() == self.sessions.len() && now.iter().filter(|pid| !self.sessions.contains(pid)).count() == moved
        });
        release(cluster);
        self.database.query("INSERT INTO gate DEFAULT VALUES");
        self.assert_each_ran_once(cluster, lost);
    }

    pub fn assert_each_ran_once(&self, cluster: &Cluster, lost: &str) {
        for run in &self.scripts {
            self.assert_ran_once(cluster, run, lost, &["first", "third"]);
            assert_eq!(cluster.sandbox.read(&format!("{}.passed", run.task)), "passed\n");
            assert!(!pids(cluster, run).into_iter().any(is_alive), "{} left a process behind", run.task);
        }
        for run in &self.statements {
            self.assert_ran_once(cluster, run, lost, &["first", "passed", "third"]);
        }
    }

    fn assert_ran_once(&self, cluster: &Cluster, before: &Run, lost: &str, events: &[&str]) {
        let run = cluster.wait_for_state(&before.task, 1, RunState::Succeeded);
        if before.agent == lost {
            assert_eq!(step_states(&run), [(1, Succeeded), (2, Lost), (2, Succeeded), (3, Succeeded)], "{run:#?}");
            assert!(run.attempts == 2 && run.agent != lost, "{run:#?}");
        } else {
            assert_eq!(step_states(&run), [(1, Succeeded), (2, Succeeded), (3, Succeeded)], "{run:#?}");
            assert_eq!((run.attempts, &run.agent), (1, &before.agent));
        }
        assert_eq!(run_numbers(cluster, &run.task), [1]);
        let trace = format!("SELECT event FROM trace WHERE task = '{}' ORDER BY id", run.task);
        assert_eq!(self.database.query(&trace), events);
    }
}

#[track_caller]
fn assert_not_ended(cluster: &Cluster, run: &Run) {
    let run = cluster.run(&run.task, run.number);
    assert!(run.end_time.is_none(), "{run:#?}");
}
