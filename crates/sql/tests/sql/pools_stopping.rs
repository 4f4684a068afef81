//! Stopping a statement: by a cancel, by a lost lease, or by a later attempt.

use std::sync::atomic::Ordering;
use std::time::Duration;

use quoron_sql::End;
use tokio::join;

use crate::support::Kind::{MariaDb, MySql, Postgres, Sqlite};
use crate::support::{ALL, Database, PATIENCE, SERVERS, Step, agent, on_each, rows};

/// Runs `before`, and then a statement that outlasts any test.
pub fn endless_step(database: &Database, before: &str) -> Step {
    let endless = match database.kind {
        Postgres => "SELECT pg_sleep(100)",
        MariaDb | MySql => "SELECT sleep(100)",
        Sqlite => "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n FROM s) SELECT count(*) FROM s",
    };
    Step::new(&format!("{before}; SELECT 'started'; {endless}"))
}

/// A query for the number of sleeping statements. SQLite has no list of them.
fn sleepers(database: &Database) -> Option<String> {
    match database.kind {
        Postgres => Some(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
                .into(),
        ),
        MariaDb | MySql => Some(database.sessions("state = 'User sleep'")),
        Sqlite => None,
    }
}

pub async fn wait_until_running(database: &Database, step: &Step) {
    match sleepers(database) {
        Some(query) => database.wait_for_rows(&query, "1").await,
        None => wait_for_start(step).await,
    }
}

async fn wait_for_start(step: &Step) {
    let started = async {
        while !step.output().contains("started") {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, started).await.unwrap();
}

async fn assert_sleepers(database: &Database, expected: &str) {
    if let Some(query) = sleepers(database) {
        assert_eq!(database.rows(&query).await, expected, "{:?}", database.kind);
    }
}

/// Runs `step` until `meanwhile` is over, and then cancels it. It must have lasted that long.
async fn cancel_after(database: &Database, step: &Step, meanwhile: impl Future<Output = ()>) {
    let (end, ()) = join!(async { (step.run(&database.agent).await.end, step.cancel.is_cancelled()) }, async {
        wait_until_running(database, step).await;
        meanwhile.await;
        step.cancel.cancel();
    });
    assert_eq!(end, (End::Stopped, true), "{:?}", database.kind);
    assert_sleepers(database, "0").await;
}

#[tokio::test]
async fn a_cancel_stops_the_statement_and_rolls_back() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int PRIMARY KEY)").await;
        let mut step = endless_step(database, "BEGIN; INSERT INTO t VALUES (1)");
        step.script += "; COMMIT";
        cancel_after(database, &step, async {}).await;
        database.run("INSERT INTO t VALUES (1)").await;
    })
    .await;
}

#[tokio::test]
async fn a_cancel_stops_a_routine_that_catches_it() {
    on_each(SERVERS, async |database| {
        let step = Step::new(match database.kind {
            Postgres => {
                "DO $$ BEGIN FOR i IN 1..50 LOOP \
                 BEGIN PERFORM pg_sleep(2); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$"
            }
            _ => {
                "CREATE PROCEDURE p() BEGIN DECLARE i int DEFAULT 0; DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; \
                 WHILE i < 50 DO SET i = i + 1; DO sleep(2); END WHILE; END; CALL p()"
            }
        });
        cancel_after(database, &step, async {}).await;
    })
    .await;
}

#[tokio::test]
async fn a_step_that_waits_for_a_row_can_be_cancelled() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
        let holder = endless_step(database, "BEGIN; UPDATE t SET n = 2");
        let waiter = Step::new("SELECT 'started'; UPDATE t SET n = 3");
        cancel_after(database, &holder, async {
            let (outcome, ()) = join!(waiter.run(&database.agent), async {
                wait_for_start(&waiter).await;
                waiter.cancel.cancel();
            });
            assert_eq!(outcome.end, End::Stopped);
        })
        .await;
        assert_eq!(database.rows("SELECT n FROM t").await, "1");
    })
    .await;
}

#[tokio::test]
async fn an_earlier_attempt_is_ended_before_the_first_statement() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int PRIMARY KEY)").await;
        for (earlier, later) in [(1, 2), (0xffff_ffff, 0x1_0000_0000), (u64::MAX - 1, u64::MAX)] {
            let leftover = endless_step(database, "BEGIN; INSERT INTO t VALUES (1)").locking("task", earlier);
            let script =
                format!("{}; INSERT INTO t VALUES (1); DELETE FROM t", sleepers(database).unwrap_or("SELECT 0".into()));
            let successor = Step::new(&script).locking("task", later);
            // SQLite's sessions end with their agent, so only the same agent can meet one.
            let other_agent = agent(&database.url, 1);
            let agent = if database.kind == Sqlite { &database.agent } else { &other_agent };
            let (_, outcome) = join!(leftover.fails(&database.agent), async {
                wait_until_running(database, &leftover).await;
                successor.succeeds(agent).await
            });
            assert_eq!(outcome.statements[0].rows[0].values, ["0"]);
            assert!(successor.output().starts_with("ending session"), "{}", successor.output());
        }
    })
    .await;
}

#[tokio::test]
async fn a_later_attempt_is_never_ended() {
    on_each(ALL, async |database| {
        for (earlier, later) in [(1, 2), (0xffff_ffff, 0x1_0000_0000), (1, 1 << 63)] {
            cancel_after(database, &endless_step(database, "").locking("task", later), async {
                let stale = Step::new("SELECT 1").locking("task", earlier);
                let message = stale.fails(&database.agent).await;
                assert!(message.contains("a later attempt"), "{message}");
                assert_eq!(stale.output(), "");
                assert_sleepers(database, "1").await;
            })
            .await;
        }
    })
    .await;
}

#[tokio::test]
async fn other_tasks_and_other_databases_are_left_alone() {
    on_each(ALL, async |database| {
        let elsewhere = Database::new(database.kind).await;
        cancel_after(database, &endless_step(database, "").locking("task", 1), async {
            Step::new("SELECT 1").locking("other task", 2).succeeds(&database.agent).await;
            Step::new("SELECT 1").locking("task", 2).succeeds(&elsewhere.agent).await;
            assert_sleepers(database, "1").await;
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn without_a_lease_nothing_runs_and_nobody_is_ended() {
    on_each(ALL, async |database| {
        cancel_after(database, &endless_step(database, "").locking("task", 1), async {
            for lock in ["task", "other task"] {
                let step = Step::new("SELECT 1").locking(lock, 2);
                step.permitted.store(false, Ordering::SeqCst);
                let outcome = step.run(&database.agent).await;
                assert_eq!((rows(&outcome).as_str(), outcome.end), ("", End::Stopped));
            }
            assert_sleepers(database, "1").await;
        })
        .await;
    })
    .await;
}
