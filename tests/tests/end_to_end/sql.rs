//! SQL steps on each kind of database. The drivers' details are tested in their own crate.

use quoron_proto::v1::StepState::Failed;
use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::{Cluster, Database, wait_for};
use serde_json::json;

use crate::support::*;

/// It must arrive as it is, and never be read as SQL.
const AWKWARD: &str = r#"O'Neil"); -- Ünï\ {{task}}"#;

/// Leaves one row in `notes`.
fn assert_scripts_work(cluster: &Cluster) {
    let script = "
        CREATE TABLE notes (run integer, note varchar(100));
        INSERT INTO notes VALUES ({{run}}, {{note}}), (0, 'a;b');
        DELETE FROM notes WHERE note = 'a;b'";
    let steps =
        json!([{"sql": script, "datasource": "main"}, {"sql": "SELECT run, note FROM notes", "datasource": "main"}]);
    let broken = json!([{"sql": "SELECT * FROM absent_table", "datasource": "main"}, {"shell": "true"}]);
    define(
        cluster,
        [
            json!({"name": "load", "params": {"note": "default"}, "steps": steps}),
            json!({"name": "broken", "steps": broken}),
        ],
    );

    cluster.cli(&["run", "--wait", "load", "--param", &format!("note={AWKWARD}")]).success();
    let run = cluster.run("load", 1);
    let affected: Vec<_> = run.steps[0].statements[1..].iter().map(|statement| statement.rows_affected).collect();
    assert_eq!(affected, [Some(2), Some(1)]);
    let result = &run.steps[1].statements[0];
    assert_eq!(result.columns, ["run", "note"]);
    assert_eq!(result.rows.iter().map(|row| row.values.clone()).collect::<Vec<_>>(), [["1", AWKWARD]]);

    let run = cluster.wait_for_state("broken", cluster.start_run("broken"), RunState::Failed);
    assert_eq!(step_states(&run), [(1, Failed)]);
    assert_mentions(&run.steps[0].error, &["absent_table"]);
}

/// `sleepers` lists the sessions that are executing `sleep`.
fn assert_database_works(database: &Database, sleep: &str, sleepers: &str) {
    let cluster = servers(1).datasource("main", database.url()).start();
    assert_scripts_work(&cluster);
    assert_eq!(database.query("SELECT note FROM notes"), [AWKWARD]);

    define(&cluster, [json!({"name": "slow", "steps": [{"sql": sleep, "datasource": "main"}]})]);
    cluster.start_run("slow");
    wait_for("the statement to start", || database.query(sleepers).len() == 1);
    cluster.cli(&["cancel", "slow"]).success();
    cluster.wait_for_state("slow", 1, RunState::Cancelled);
    assert_eq!(database.query(sleepers), [""; 0]);
}

#[test]
fn postgresql_runs_and_cancels_statements() {
    let sleepers = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'PgSleep' AND application_name LIKE '%slow.1.1%'";
    assert_database_works(&Database::postgres(), "SELECT pg_sleep(600)", sleepers);
}

#[test]
fn mariadb_runs_and_cancels_statements() {
    let sleepers = "SELECT id FROM information_schema.processlist WHERE db = database() AND state = 'User sleep'";
    assert_database_works(&Database::mysql(), "SELECT sleep(600)", sleepers);
}

#[test]
fn sqlite_runs_statements() {
    let cluster = servers(1).datasource("main", "sqlite:notes.db").start();
    assert_scripts_work(&cluster);
    assert!(cluster.sandbox.path("notes.db").exists());
}

#[test]
fn a_run_waits_for_an_agent_that_has_its_datasource() {
    let mut cluster = servers(1).start();
    define(&cluster, [json!({"name": "query", "steps": [{"sql": "SELECT 1"}]})]);
    assert_waits(&cluster, "query", cluster.start_run("query"), WaitReason::Agent);

    assert!(cluster.servers[0].terminate().success());
    cluster.servers[0].command().args(["--datasource", "default=sqlite:late.db"]);
    cluster.start();
    cluster.wait_for_state("query", 1, RunState::Succeeded);
}
