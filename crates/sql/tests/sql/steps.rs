//! What scripts do and report.

use prost::Message;
use quoron_sql::End;
use quoron_template::Value;

use crate::support::Kind::{MariaDb, MySql, Postgres, Sqlite};
use crate::support::{ALL, Kind, SERVERS, Step, on_each, rows};

#[tokio::test]
async fn each_statement_has_a_result() {
    on_each(ALL, async |database| {
        let step = Step::new(
            "\u{feff}-- a comment; with a semicolon\r\nCREATE TABLE t (n int, s text);\r\n\r\n\
             insert into t values (1, 'a;b'), (2, NULL), (3, 'c');; /* ; */ UPDATE t SET n = n + 10 WHERE n > 1;\n\
             DELETE FROM t WHERE n = 13; DELETE FROM t WHERE n = 99; SELECT n, s FROM t ORDER BY n; -- done",
        );
        let outcome = step.succeeds(&database.agent).await;
        let results = outcome.statements.iter();
        let results: Vec<_> =
            results.map(|result| (result.statement, &*result.command, result.rows_affected)).collect();
        let expected = [
            (1, "CREATE", None),
            (2, "INSERT", Some(3)),
            (3, "UPDATE", Some(2)),
            (4, "DELETE", Some(1)),
            (5, "DELETE", Some(0)),
            (6, "SELECT", None),
        ];
        assert_eq!(results, expected);
        assert_eq!(outcome.statements[5].columns, ["n", "s"]);
        assert_eq!(rows(&outcome), "1|a;b,12|NULL");
        assert!(step.output().contains("INSERT: 3 rows affected\n"), "{}", step.output());
        assert!(step.output().ends_with("SELECT: 2 rows\n  n | s\n  1 | a;b\n  12 | NULL\n"), "{}", step.output());
    })
    .await;
}

#[tokio::test]
async fn statements_commit_one_by_one_until_one_fails() {
    on_each(ALL, async |database| {
        let script = "CREATE TABLE t (n int); INSERT INTO t VALUES (1); SELECT * FROM missing; DELETE FROM t";
        let outcome = Step::new(script).run(&database.agent).await;
        let End::Failed(message) = &outcome.end else { panic!("{outcome:?}") };
        assert!(message.starts_with("statement 3 (SELECT): ") && message.contains("missing"), "{message}");
        assert_eq!((outcome.statements.len(), outcome.changes), (3, None));
        assert_eq!(database.rows("SELECT n FROM t").await, "1");
    })
    .await;
}

#[tokio::test]
async fn changes_are_counted_or_unknown() {
    const CASES: &[(&[Kind], &str, Option<u64>)] = &[
        (ALL, "CREATE TABLE t (n int)", None),
        (ALL, "INSERT INTO t VALUES (1), (2); UPDATE t SET n = 3 WHERE n = 2", Some(3)),
        (ALL, "SELECT count(*) FROM t", Some(0)),
        (ALL, "DELETE FROM t WHERE n = 99", Some(0)),
        (&[Postgres, MariaDb, Sqlite], "INSERT INTO t VALUES (4), (5) RETURNING n", Some(2)),
        (&[MySql], "INSERT INTO t VALUES (4), (5)", Some(2)),
        (ALL, "BEGIN; DELETE FROM t WHERE n > 3; COMMIT", Some(2)),
        (ALL, "INSERT INTO t VALUES (6); CREATE INDEX i ON t (n)", None),
        (&[Postgres, Sqlite], "WITH s AS (SELECT 7 AS n) INSERT INTO t SELECT n FROM s", Some(1)),
        (&[Postgres, Sqlite], "VACUUM", Some(0)),
        (&[Postgres], "CREATE INDEX CONCURRENTLY j ON t (n)", None),
        (&[Postgres], "WITH gone AS (DELETE FROM t WHERE n = 7 RETURNING n) SELECT count(*) FROM gone", None),
        (&[Postgres], "DO $$ BEGIN INSERT INTO t VALUES (8); COMMIT; END $$", None),
        (&[Postgres], "CREATE PROCEDURE p() BEGIN ATOMIC INSERT INTO t VALUES (9); END", None),
        (&[Postgres], "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (9) RETURNING 1'", None),
        (&[MariaDb, MySql], "CREATE PROCEDURE p() BEGIN INSERT INTO t VALUES (9); END", None),
        (&[MariaDb, MySql], "CREATE FUNCTION f() RETURNS int BEGIN INSERT INTO t VALUES (9); RETURN 1; END", None),
        (&[MariaDb], "BEGIN NOT ATOMIC INSERT INTO t VALUES (8); END", None),
        (&[MariaDb, MySql], "OPTIMIZE TABLE t", None),
        (SERVERS, "CALL p()", None),
        (SERVERS, "SELECT f()", None),
        (SERVERS, "TRUNCATE t", None),
    ];
    on_each(ALL, async |database| {
        for (_, script, changes) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            assert_eq!(database.run(script).await.changes, *changes, "{:?}: {script}", database.kind);
        }
    })
    .await;
}

#[tokio::test]
async fn routines_run_and_results_of_any_type_are_shown() {
    const CASES: &[(&[Kind], &str, &str)] = &[
        (
            &[Postgres],
            "CREATE PROCEDURE p(INOUT n int) LANGUAGE plpgsql AS $$ BEGIN COMMIT; n := n + 1; END $$; CALL p(1)",
            "2",
        ),
        (
            &[MariaDb, MySql],
            "DELIMITER //\nCREATE PROCEDURE p(OUT n int) BEGIN IF true THEN SET n = 2; END IF; END//\nDELIMITER ;\n\
             CALL p(@n); SELECT @n",
            "2",
        ),
        (
            &[Sqlite],
            "CREATE TABLE t (n); CREATE TRIGGER r AFTER INSERT ON t BEGIN UPDATE t SET n = n + 1; END;\
             INSERT INTO t VALUES (1); SELECT n FROM t",
            "2",
        ),
        (
            &[Postgres],
            "CREATE TYPE mood AS ENUM ('calm'); SELECT 1.50, true, 'calm'::mood, ARRAY[1, 2], '{\"a\": 1}'::jsonb, \
             '\\x00ff'::bytea, date '2027-03-01', interval '1 day', point(1, 2), ROW(1, 'é'), pg_sleep(0), NULL",
            "1.50|t|calm|{1,2}|{\"a\": 1}|\\x00ff|2027-03-01|1 day|(1,2)|(1,é)||NULL",
        ),
        (&[Postgres], "COPY (SELECT 1, 'a') TO STDOUT", "1\ta"),
        (&[Sqlite], "SELECT 1, 1.5, 2.0, 'é', x'00ff', NULL", "1|1.5|2.0|é|\\x00ff|NULL"),
    ];
    on_each(ALL, async |database| {
        for (_, script, expected) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            assert_eq!(database.rows(script).await, *expected);
        }
    })
    .await;
}

/// These servers answer in text, but in binary when a statement has a bound value.
#[tokio::test]
async fn mariadb_and_mysql_show_a_row_alike_with_and_without_values() {
    on_each(&[MariaDb, MySql], async |database| {
        let script = "CREATE TABLE t (a bigint unsigned, b decimal(4, 2), c float, d date, e datetime, f datetime(3), \
                      g time, h bit(8), i blob, j enum('calm'), k json, l year, m text, n int);\
                      INSERT INTO t VALUES (18446744073709551615, 1.5, 0.1, '2027-03-01', '2027-03-01', \
                      '2027-03-01 01:02:03.400', '-26:00:01', 65, x'00ff', 'calm', '[1]', 2027, '🙂', NULL)";
        database.run(script).await;
        let expected = "18446744073709551615|1.50|0.1|2027-03-01|2027-03-01 00:00:00|2027-03-01 01:02:03.400|\
                        -26:00:01|\\x41|\\x00ff|calm|[1]|2027|🙂|NULL";
        for query in ["SELECT * FROM t", "SELECT * FROM t LIMIT {{run}}"] {
            let step = Step::new(query).with("run", Value::Integer(1));
            assert_eq!(rows(&step.succeeds(&database.agent).await), expected, "{query}");
        }
    })
    .await;
}

#[tokio::test]
async fn every_result_set_of_a_procedure_is_read() {
    on_each(&[MariaDb, MySql], async |database| {
        let script = "CREATE PROCEDURE p(fail int) BEGIN SELECT 1 AS a; SELECT 2 AS b, 3 AS c UNION SELECT 4, 5; \
                      IF fail THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'late trouble'; END IF; END";
        database.run(script).await;
        for zero in ["0", "{{n}}"] {
            let step = |script: String| Step::new(&script).with("n", Value::Integer(0));
            let outcome = step(format!("CALL p({zero}); SELECT 'next'")).succeeds(&database.agent).await;
            let call = &outcome.statements[0];
            assert_eq!((&call.columns, call.rows.len(), call.rows_returned), (&vec!["a".into()], 1, 3));
            assert_eq!(rows(&outcome), "next");
            let message = step(format!("CALL p({zero} + 1)")).fails(&database.agent).await;
            assert!(message.contains("late trouble"), "{message}");
        }
    })
    .await;
}

#[tokio::test]
async fn notices_are_recorded_and_printed() {
    on_each(SERVERS, async |database| {
        let (script, notice) = match database.kind {
            Postgres => ("DO $$ BEGIN RAISE NOTICE 'half way'; END $$; SELECT 1", "NOTICE: half way"),
            _ => ("SIGNAL SQLSTATE '01000' SET MESSAGE_TEXT = 'half way'; SELECT 1", "Warning: half way"),
        };
        let step = Step::new(script);
        let results = step.succeeds(&database.agent).await.statements;
        assert_eq!(results[0].notices, [notice]);
        assert!(results[1].notices.is_empty());
        assert!(step.output().contains(notice));
    })
    .await;
}

#[tokio::test]
async fn huge_results_and_long_scripts_leave_a_small_record() {
    on_each(ALL, async |database| {
        let wide = "é".repeat(100_000);
        let cases = [
            (
                "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 300) SELECT * FROM s a, s b"
                    .into(),
                (1, 90_000, 10),
            ),
            (format!("SELECT '{wide}' AS wide"), (1, 1, 1)),
            ("SELECT 'one of many';".repeat(1000), (1000, 1, 1)),
        ];
        for (script, expected) in cases {
            let step = Step::new(&script);
            let results = step.succeeds(&database.agent).await.statements;
            let last = results.last().unwrap();
            assert_eq!((last.statement, last.rows_returned, last.rows.len()), expected);
            assert!(results.iter().map(Message::encoded_len).sum::<usize>() <= 8192);
            assert!(step.output().len() < 1000 * last.statement as usize);
        }
    })
    .await;
}

#[tokio::test]
async fn hopeless_scripts_are_refused_with_advice_before_anything_runs() {
    const CASES: &[(&[Kind], &str, &str)] = &[
        (ALL, "BEGIN", "put it in the same step"),
        (SERVERS, "set a = 1; START TRANSACTION;", "put it in the same step"),
        (ALL, "-- nothing\n;", "has no statement"),
        (ALL, "DELETE FROM t;\nSELECT 'run {{run}}'", "line 2: {{run}} is inside quotes"),
        (ALL, "DELETE FROM t; CREATE TABLE u (n int DEFAULT {{run}})", "pass it to a procedure"),
        (ALL, "DELETE FROM t; SELECT {{rnu}}", "declare it in the task's params"),
        (ALL, "DELETE FROM t; SELECT 'open", "line 1"),
        (ALL, "BEGIN\nDELETE FROM t; COMMIT", "syntax"),
        (&[Postgres], "DELETE FROM t; DO $$ BEGIN PERFORM {{run}}; END $$", "pass it to a procedure"),
        (&[Postgres], "DELETE FROM t; SELECT $1", "write a {{name}} placeholder"),
        (&[Postgres], "COPY t FROM STDIN", "run psql in a shell step"),
    ];
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
        for (_, script, advice) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            let message = Step::new(script).with("run", Value::Integer(1)).fails(&database.agent).await;
            assert!(message.contains(advice), "{script}: {message}");
        }
        assert_eq!(database.rows("SELECT n FROM t").await, "1");
    })
    .await;
}
