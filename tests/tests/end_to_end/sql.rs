//! SQL steps on each kind of database. The drivers' details are tested in their own crate.

use std::fs;
use std::net::TcpListener;

use quoron_proto::v1::StepState::Failed;
use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::{Cluster, Database, Port, wait_for};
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
    let sleepers = format!("{POSTGRES_SLEEPERS} AND application_name LIKE '%slow.1.1%'");
    assert_database_works(&Database::postgres(), "SELECT pg_sleep(600)", &sleepers);
}

#[test]
fn mariadb_runs_and_cancels_statements() {
    assert_database_works(&Database::mariadb(), "SELECT sleep(600)", MARIADB_SLEEPERS);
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

#[test]
fn a_database_that_is_down_fails_the_step_and_costs_no_password_or_connection() {
    const PASSWORD: &str = "open-sesame";
    let cluster = servers_without_agents(1).start();
    let (closed, mute) = (Port::reserve(), Port::reserve());
    // It never accepts, so a connection opens and then hears nothing.
    let _listener = TcpListener::bind(mute.address()).unwrap();
    let sources = [("postgres", &closed), ("mysql", &closed), ("postgres", &mute), ("mysql", &mute)];
    let names = ["closed-postgres", "closed-mysql", "mute-postgres", "mute-mysql"];
    let mut agent = cluster.agent("worker", &[]);
    for (name, (scheme, port)) in names.iter().zip(sources) {
        let url = format!("{scheme}://loader:{PASSWORD}@{}/shop?connect_timeout=1", port.address());
        agent.command().args(["--datasource", &format!("{name}={url}")]);
    }
    // With one place in each pool, a place that leaked would block the retry.
    agent.command().env("QUORON_AGENT_MAX_CONNECTIONS", "1");
    cluster.attach(&mut agent);
    let sockets = || {
        let files = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        files
            .flat_map(|file| fs::read_link(file.path()))
            .filter(|to| to.to_string_lossy().starts_with("socket:"))
            .count()
    };
    let before = sockets();

    let steps = |name| json!([{"sql": "SELECT 1", "datasource": name}]);
    define(&cluster, names.map(|name| json!({"name": name, "retries": 1, "retry_delay": "1ms", "steps": steps(name)})));
    for (name, number) in names.map(|name| (name, cluster.start_run(name))) {
        let run = cluster.wait_for_state(name, number, RunState::Failed);
        assert_eq!(step_states(&run), [(1, Failed); 2]);
        assert_mentions(&run.message, &[name, "connect"]);
        assert!(!format!("{run:?}{}", agent.log()).contains(PASSWORD), "{run:#?}");
    }
    wait_for("the connections to close", || sockets() <= before);
}
