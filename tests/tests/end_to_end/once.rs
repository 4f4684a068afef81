//! A `once` step increments a counter while its agent is killed before, during and after the commit.

use std::fs::File;

use quoron_proto::v1::RunState;
use quoron_proto::v1::StepState::{Lost, Succeeded};
use quoron_tests::{Cluster, Database, Process, Relay, Sandbox, wait_for};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde_json::json;

use crate::support::*;

const SCHEMA: &str = "CREATE TABLE counter (total integer); INSERT INTO counter VALUES (0)";
const INCREMENT: &str = "UPDATE counter SET total = total + 1";
const MYSQL_STALL: &str = "SELECT sleep(if({{attempt}} = 1, 600, 0))";

/// The victim is first by name, so it takes each run, and the spare keeps the run from being bound to it.
struct Rig<'a> {
    victim: Process,
    _spare: Process,
    link: Relay,
    cluster: Cluster,
    counter: &'a dyn Fn() -> u64,
}

impl<'a> Rig<'a> {
    /// `stall` is a statement that does not end in a first attempt.
    fn start(victim_url: &str, spare_url: &str, stall: &str, counter: &'a dyn Fn() -> u64) -> Self {
        let cluster = servers_without_agents(1).start();
        let link = Relay::to(&cluster.servers[0].address());
        let variables = [
            ("QUORON_DATASOURCES_DEFAULT", victim_url),
            ("QUORON_ADDR", &link.address()),
            ("QUORON_AGENT_LEASE", "4s"),
        ];
        let victim = cluster.start_agent("first", &[], &variables);
        let _spare = cluster.start_agent("second", &[], &[("QUORON_DATASOURCES_DEFAULT", spare_url)]);
        let task = |name, sql: &str| json!({"name": name, "steps": [{"sql": sql, "once": true}]});
        define(&cluster, [task("count", INCREMENT), task("stall", &format!("{INCREMENT}; {stall}"))]);
        // This also makes the table of markers, so that the next commit is a step's.
        cluster.complete_run("count");
        assert_eq!(counter(), 1);
        Self { victim, _spare, link, cluster, counter }
    }

    /// Kills the victim once `moment` has come in a new run, and starts it again after `aftermath`.
    #[track_caller]
    fn kill_at(&mut self, task: &str, total: u64, moment: impl FnMut() -> bool, aftermath: impl FnOnce()) {
        let number = self.cluster.start_run(task);
        wait_for("the moment to kill", moment);
        self.victim.kill();
        aftermath();
        self.cluster.attach(&mut self.victim);
        self.assert_counted_once(task, number, total);
    }

    /// The result never reaches the leader, and stays on a disk that no successor sees.
    fn kill_after_the_commit(&mut self, total: u64) {
        self.link.cut_before("UPDATE");
        let number = self.cluster.start_run("count");
        wait_for("the report", || self.link.is_cut());
        assert_eq!((self.counter)(), total);
        self.victim.kill();
        self.assert_counted_once("count", number, total);
    }

    #[track_caller]
    fn assert_counted_once(&self, task: &str, number: u64, total: u64) {
        let run = self.cluster.wait_for_state(task, number, RunState::Succeeded);
        assert_eq!(step_states(&run), [(1, Lost), (1, Succeeded)], "{run:#?}");
        assert_eq!(((self.counter)(), run.steps[1].changes), (total, Some(1)), "{run:#?}");
    }
}

fn assert_counts_once(database: &Database, stall: &str, sleepers: &str) {
    database.query(SCHEMA);
    let (wire, relayed_url) = database.relayed();
    let counter = || database.query("SELECT total FROM counter")[0].parse().unwrap();
    let mut rig = Rig::start(&relayed_url, database.url(), stall, &counter);

    rig.kill_at("stall", 2, || database.query(sleepers).len() == 1, || assert_eq!(counter(), 1));
    // The database commits, and the agent never hears of it.
    wire.cut_after("COMMIT");
    rig.kill_at("count", 3, || wire.is_cut() && counter() == 3, || wire.mend());
    // The commit arrives only when its sender is dead.
    wire.cut_before("COMMIT");
    rig.kill_at("count", 4, || wire.is_cut(), || wire.mend());
    rig.kill_after_the_commit(5);
}

#[test]
fn postgresql_counts_once() {
    let stall = "SELECT pg_sleep(CASE WHEN {{attempt}} = 1 THEN 600 ELSE 0 END)";
    assert_counts_once(&Database::postgres(), stall, POSTGRES_SLEEPERS);
}

#[test]
fn mariadb_counts_once() {
    assert_counts_once(&Database::mariadb(), MYSQL_STALL, MARIADB_SLEEPERS);
}

#[test]
fn mysql_counts_once() {
    let sleepers = MARIADB_SLEEPERS.replace("information_schema", "performance_schema");
    assert_counts_once(&Database::mysql(), MYSQL_STALL, &sleepers);
}

#[test]
fn sqlite_counts_once() {
    /// A writer locks this byte of the file when it begins to commit, and then waits for readers to leave.
    const PENDING_BYTE: u64 = 1 << 30;
    let folder = Sandbox::default();
    let path = folder.path("counter.db");
    let database = rusqlite::Connection::open(&path).unwrap();
    database.execute_batch(SCHEMA).unwrap();
    let counter = || database.query_row("SELECT total FROM counter", [], |row| row.get::<_, u32>(0)).unwrap().into();
    let stall = "WITH RECURSIVE forever (n) AS (SELECT 1 UNION ALL SELECT n FROM forever WHERE {{attempt}} = 1)
        SELECT count(*) FROM forever";
    let url = format!("sqlite:{}", path.display());
    let mut rig = Rig::start(&url, &url, stall, &counter);

    rig.kill_at("stall", 2, || folder.path("counter.db-journal").exists(), || assert_eq!(counter(), 1));

    let file = File::open(&path).unwrap();
    let pending = Flock { start: PENDING_BYTE, length: 1, ..FlockType::ReadLock.into() };
    let reader = database.unchecked_transaction().unwrap();
    assert_eq!(counter(), 2);
    rig.kill_at("count", 3, || fcntl_getlk(&file, &pending).unwrap().is_some(), || drop(reader));
    rig.kill_after_the_commit(4);
}
