//! Diagnoses, leftovers, and leases that run out in mid-statement.

use std::assert_matches;
use std::sync::atomic::Ordering;

use quoron_sql::{End, Once};

use crate::pools_stopping::{endless_step, wait_until_running};
use crate::support::{ALL, Database, Kind, SERVERS, Step, agent, on_each};

/// Runs `step` on a pool that it fills, and cancels it after `meanwhile`.
async fn diagnosis(database: &Database, step: &Step, meanwhile: impl Future<Output = ()>) -> String {
    let full = agent(&database.url, 1);
    let (outcome, ()) = tokio::join!(step.run(&full), async {
        meanwhile.await;
        step.cancel.cancel();
    });
    assert_eq!(outcome.end, End::Stopped);
    outcome.diagnosis
}

fn diagnosed(mut step: Step) -> Step {
    step.diagnose = true;
    step
}

/// Diagnoses `script` while another step keeps a row of `t` locked.
async fn diagnose_blocked(database: &Database, script: &str, is_waiting: &str) -> (String, Step) {
    database.run("CREATE TABLE t (n int); INSERT INTO t VALUES (0)").await;
    let mut blocker = endless_step(database, "BEGIN; UPDATE t SET n = 1;");
    // In any statement, this breaks MySQL's `information_schema.processlist`.
    blocker.script += ", '🙂'";
    let (_, found) = tokio::join!(blocker.run(&database.agent), async {
        wait_until_running(database, &blocker).await;
        let found = diagnosis(database, &diagnosed(Step::new(script)), database.wait_for_rows(is_waiting, "1")).await;
        assert_eq!(database.rows(is_waiting).await, "0");
        blocker.cancel.cancel();
        found
    });
    (found, blocker)
}

#[tokio::test]
async fn the_holder_of_a_row_is_named() {
    on_each(SERVERS, async |database| {
        let is_waiting = match database.kind {
            Kind::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
                    .into()
            }
            _ => database.sessions("state = 'Updating'"),
        };
        let (found, blocker) = diagnose_blocked(database, "UPDATE t SET n = 2", &is_waiting).await;
        for expected in ["blocked by", "user quoron", &blocker.step_id, "state ", "sleep", "🙂"] {
            assert!(found.contains(expected), "{found}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_wait_for_a_metadata_lock_is_told() {
    // MariaDB lists such locks only if it is configured to.
    for (kind, expected) in [(Kind::MariaDb, "Waiting for table metadata lock"), (Kind::MySql, "blocked by session")] {
        let database = Database::new(kind).await;
        let (found, _) = diagnose_blocked(&database, "DROP TABLE t", &database.sessions("state LIKE 'Waiting%'")).await;
        assert!(found.contains(expected), "{found}");
    }
}

#[tokio::test]
async fn a_busy_statement_is_diagnosed_only_on_request() {
    on_each(ALL, async |database| {
        let step = diagnosed(endless_step(database, ""));
        let found = diagnosis(database, &step, wait_until_running(database, &step)).await;
        assert!(found.contains("running and not blocked"), "{found}");
        let step = endless_step(database, "");
        assert_eq!(diagnosis(database, &step, wait_until_running(database, &step)).await, "");
    })
    .await;
}

#[tokio::test]
async fn a_stopped_query_shows_no_empty_result() {
    on_each(ALL, async |database| {
        let step = endless_step(database, "");
        let (outcome, ()) = tokio::join!(step.run(&database.agent), async {
            wait_until_running(database, &step).await;
            step.cancel.cancel();
        });
        assert_eq!((outcome.end, outcome.statements[0].rows_returned), (End::Stopped, 1));
        assert!(outcome.statements.iter().all(|result| result.columns.is_empty() == (result.rows_returned == 0)));
    })
    .await;
}

#[tokio::test]
async fn a_stopped_once_step_leaves_nothing_behind() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int)").await;
        let mut step = endless_step(database, "INSERT INTO t VALUES (1);");
        step.once = Some(Once { run_id: "a", step: 1, scope: "load", number: 1, oldest_retryable_number: 0 });
        diagnosis(database, &step, wait_until_running(database, &step)).await;
        let mut retry = Step::new("INSERT INTO t VALUES (2)");
        retry.once = step.once;
        retry.succeeds(&database.agent).await;
        assert_eq!(database.rows("SELECT n FROM t").await, "2");
    })
    .await;
}

#[tokio::test]
async fn only_an_earlier_fence_is_a_leftover() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int)").await;
        let leftover = endless_step(database, "").locking("load", 5);
        let end_leftover = async |fence| {
            let mut step = Step::new("INSERT INTO t VALUES (1)").locking("load", fence);
            step.only_ends_leftover = true;
            step.run(&database.agent).await.end
        };
        let (ended, ()) = tokio::join!(leftover.run(&database.agent), async {
            wait_until_running(database, &leftover).await;
            assert!(leftover.began.load(Ordering::SeqCst));
            assert_matches!(end_leftover(4).await, End::Failed(message) if message.contains("later attempt"));
            assert_eq!(end_leftover(6).await, End::Succeeded);
        });
        assert_matches!(ended.end, End::Failed(_));
        assert_eq!(end_leftover(7).await, End::Succeeded);
        assert_eq!(database.rows("SELECT count(*) FROM t").await, "0");
    })
    .await;
}

#[tokio::test]
async fn sqlite_stops_a_statement_without_a_lease() {
    let database = Database::new(Kind::Sqlite).await;
    let step = endless_step(&database, "");
    let (outcome, ()) = tokio::join!(step.run(&database.agent), async {
        wait_until_running(&database, &step).await;
        step.permitted.store(false, Ordering::SeqCst);
    });
    assert_eq!(outcome.end, End::Stopped);
}

#[tokio::test]
async fn sqlite_commits_nothing_without_a_lease() {
    let database = Database::new(Kind::Sqlite).await;
    database.run("CREATE TABLE t (n int)").await;
    let mut step = Step::new("INSERT INTO t VALUES (1)");
    step.loses_lease = true;
    let outcome = step.run(&database.agent).await;
    assert_eq!((outcome.end, outcome.statements.len()), (End::Stopped, 1));
    assert_eq!(database.rows("SELECT count(*) FROM t").await, "0");
}
