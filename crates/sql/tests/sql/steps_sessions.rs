//! A step's session: clean at its start, named, and without a transaction at its end.

use futures::future::join_all;

use crate::support::Kind::{MariaDb, MySql, Postgres, Sqlite};
use crate::support::{ALL, Kind, SERVERS, Step, agent, on_each, rows};

#[tokio::test]
async fn statements_share_a_session_and_steps_do_not() {
    /// A change to the session, and a query that shows it.
    const CASES: &[(&[Kind], &str, &str)] = &[
        (ALL, "CREATE TEMPORARY TABLE t (n int)", "SELECT count(*) FROM t"),
        (&[Postgres], "SET search_path = pg_catalog", "SHOW search_path"),
        (&[Postgres], "SET TIME ZONE 'Asia/Tokyo'", "SHOW TIME ZONE"),
        (&[Postgres], "SET ROLE pg_monitor", "SELECT current_user"),
        (&[Postgres], "PREPARE p AS SELECT 1", "SELECT count(*) FROM pg_prepared_statements"),
        (&[Postgres], "LISTEN news", "SELECT count(*) FROM pg_listening_channels()"),
        (&[Postgres], "SELECT pg_advisory_lock(7), pg_advisory_lock(7)", "SELECT pg_advisory_unlock(7)"),
        (&[MariaDb, MySql], "SET @x = 1", "SELECT @x"),
        (&[MariaDb, MySql], "USE information_schema", "SELECT database()"),
        (&[MariaDb, MySql], "SET autocommit = 0", "SELECT @@autocommit"),
        (&[MariaDb, MySql], "SET NAMES latin1", "SELECT @@character_set_client"),
        (&[Sqlite], "PRAGMA query_only = 1", "PRAGMA query_only"),
        (&[Sqlite], "ATTACH ':memory:' AS other", "SELECT count(*) FROM pragma_database_list"),
    ];
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
        let agent = agent(&database.url, 1);
        let ask = async |script: &str| rows(&Step::new(script).succeeds(&agent).await);
        for (_, change, query) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            let clean = ask(query).await;
            assert_ne!(ask(&format!("{change}; {query}")).await, clean, "{change}");
            assert_eq!(ask(query).await, clean, "{change}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_open_transaction_is_rolled_back_and_fails() {
    const CASES: &[(&[Kind], &str, &str)] = &[
        (ALL, "BEGIN; INSERT INTO t VALUES (1)", "left a transaction open"),
        (ALL, "BEGIN; INSERT INTO t VALUES (1); SELECT * FROM t", "left a transaction open"),
        (ALL, "BEGIN; INSERT INTO t VALUES (1); SELECT * FROM missing; COMMIT", "missing"),
        (&[MariaDb, MySql], "SET autocommit = 0; INSERT INTO t VALUES (1)", "left a transaction open"),
        (
            &[MariaDb, MySql],
            "CREATE PROCEDURE p() BEGIN START TRANSACTION; INSERT INTO t VALUES (1); END; CALL p()",
            "open",
        ),
        (&[Sqlite], "SAVEPOINT s; INSERT INTO t VALUES (1)", "left a transaction open"),
    ];
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int PRIMARY KEY)").await;
        for (_, script, cause) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            let message = Step::new(script).fails(&database.agent).await;
            assert!(message.contains(cause), "{script}: {message}");
            // A transaction that committed or lived on would refuse or block this key.
            database.run("INSERT INTO t VALUES (1); DELETE FROM t").await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_session_is_named_after_the_step() {
    on_each(SERVERS, async |database| {
        let query = match database.kind {
            Postgres => "SELECT application_name FROM pg_stat_activity WHERE pid = pg_backend_pid()",
            _ => &format!(
                "SELECT substring_index(substr(info, 4), ' */', 1) FROM {} WHERE id = connection_id()",
                database.process_list()
            ),
        };
        let name_of = async |task: &str| {
            let mut step = Step::new(query);
            step.step_id = format!("{task}.12.3");
            rows(&step.succeeds(&database.agent).await)
        };
        assert_eq!(name_of("dwh/load-sales").await, "dwh/load-sales.12.3");
        let long = "x".repeat(100);
        for (one, other) in [(format!("{long}a"), format!("{long}b")), ("é */ a".into(), "ü */ a".into())] {
            let name = name_of(&one).await;
            assert!(name.len() <= 63 && name.ends_with(".12.3"), "{name}");
            assert_ne!(name, name_of(&other).await);
        }
    })
    .await;
}

#[tokio::test]
async fn concurrent_sqlite_steps_wait_for_each_other() {
    const SCRIPTS: [&str; 4] = [
        "UPDATE t SET n = n + 1",
        "BEGIN; SELECT n FROM t; UPDATE t SET n = n + 1; COMMIT",
        "SAVEPOINT s; SELECT n FROM t; UPDATE t SET n = n + 1; RELEASE s",
        "UPDATE t SET n = n + 1; VACUUM",
    ];
    for journal in ["DELETE", "WAL"] {
        on_each(&[Sqlite], async |database| {
            database.run(&format!("PRAGMA journal_mode = {journal}; CREATE TABLE t AS SELECT 0 AS n")).await;
            join_all(SCRIPTS.iter().cycle().take(32).map(|script| database.run(script))).await;
            assert_eq!(database.rows("SELECT n FROM t").await, "32");
        })
        .await;
    }
}
