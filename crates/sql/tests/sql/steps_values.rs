//! Bound values, wherever users put them.

use parking_lot::Mutex;
use quoron_sql::End;
use quoron_template::Value;

use crate::support::Kind::{MariaDb, MySql, Postgres, Sqlite};
use crate::support::{ALL, Kind, SERVERS, Step, on_each, rows};

/// A task's params are always text, whatever they spell.
fn step(script: &str) -> Step {
    let params = [
        ("two", "2"),
        ("year", "2027"),
        ("half", "0.5"),
        ("word", "b"),
        ("day", "2027-03-01"),
        ("code", "007"),
        ("tenth", "0.1"),
        ("price", "1.50"),
        ("large", "9007199254740993"),
    ];
    let step =
        params.into_iter().fold(Step::new(script), |step, (name, text)| step.with(name, Value::Text(text.into())));
    step.with("run", Value::Integer(2))
        .with("scheduled_date", Value::Date("2027-03-01".into()))
        .with("scheduled_time", Value::Time("2027-03-01T12:00:00Z".parse().unwrap()))
        .with("last_success_time", Value::Null)
}

const TABLE: &str = "CREATE TABLE t (n int, s varchar(20), d date, ts timestamp NULL); INSERT INTO t VALUES \
    (1, 'a', '2027-02-28', '2027-03-01 11:00:00'), (2, 'b', '2027-03-01', '2027-03-01 12:00:00'), \
    (3, '2', '2027-03-02', '2027-03-01 13:00:00')";

const CASES: &[(&[Kind], &str, &str)] = &[
    (ALL, "SELECT {{word}}, {{ run }}, {{code}}, {{scheduled_date}}, {{last_success_time}}", "b|2|007|2027-03-01|NULL"),
    (ALL, "SELECT n FROM t WHERE n = {{two}} AND n = {{run}} AND s = {{word}}", "2"),
    (ALL, "SELECT n FROM t WHERE n = {{two}} OR s = {{two}} ORDER BY n", "2,3"),
    (ALL, "SELECT n FROM t WHERE n IN ({{two}}, 3) AND n BETWEEN {{run}} AND {{two}}", "2"),
    (ALL, "SELECT count(*) FROM t HAVING count(*) > {{two}}", "3"),
    (ALL, "SELECT n FROM t WHERE n * {{half}} = 1", "2"),
    (ALL, "SELECT count(*) FROM t HAVING avg(n) > {{price}}", "3"),
    (ALL, "SELECT n FROM t WHERE s = {{two}} AND n < {{two}} * {{two}}", "3"),
    (ALL, "SELECT {{code}} FROM t WHERE n - 1 < {{half}}", "007"),
    (ALL, "SELECT count(*) FROM t HAVING avg(n) >= {{price}} AND {{price}} <= avg(n)", "3"),
    (ALL, "SELECT n FROM t WHERE n * 1.0 BETWEEN 0 AND {{price}}", "1"),
    (ALL, "SELECT count(*) FROM t WHERE lower('1.50') <> {{price}}", "0"),
    (&[MariaDb, MySql], "SELECT 5--{{two}}", "7"),
    (ALL, "SELECT {{large}} + 1", "9007199254740994"),
    (ALL, "SELECT n FROM t WHERE n - 1 < {{half}}", "1"),
    (ALL, "SELECT {{run}} + {{run}}, {{two}} * {{two}}, -{{run}}", "4|4|-2"),
    (ALL, "SELECT n FROM t WHERE d = {{scheduled_date}} AND d = {{day}}", "2"),
    (ALL, "SELECT n FROM t WHERE ts < {{scheduled_time}}", "1"),
    (ALL, "SELECT n FROM t WHERE ts = {{scheduled_time}}", "2"),
    (ALL, "SELECT count(*) FROM t WHERE ts >= {{scheduled_date}}", "3"),
    (ALL, "SELECT count(*) FROM t WHERE {{last_success_time}} IS NULL OR ts > {{last_success_time}}", "3"),
    (ALL, "SELECT count(*) FROM t WHERE ts > coalesce({{last_success_time}}, '2000-01-01')", "3"),
    (ALL, "SELECT n FROM t WHERE {{word}} IS NULL OR s LIKE {{word}}", "2"),
    (ALL, "SELECT n FROM t ORDER BY n LIMIT {{two}}", "1,2"),
    (ALL, "SELECT n FROM t ORDER BY n LIMIT {{run}} OFFSET {{two}}", "3"),
    (ALL, "SELECT concat({{word}}, '-', {{run}}, '-', {{scheduled_date}})", "b-2-2027-03-01"),
    (ALL, "SELECT CASE WHEN {{run}} > 1 THEN {{word}} ELSE {{code}} END", "b"),
    (ALL, "SELECT '{{1,2}}', '{{other}}', '?', {{run}} -- {{word}}", "{{1,2}}|{{other}}|?|2"),
    (
        &[Postgres, MariaDb, Sqlite],
        "BEGIN; INSERT INTO t (n, s) SELECT {{two}} * {{two}}, {{code}}; COMMIT; DELETE FROM t WHERE n = 4 RETURNING s",
        "007",
    ),
    (&[MariaDb, MySql, Sqlite], "SELECT n FROM t ORDER BY n LIMIT {{two}}, {{two}}", "3"),
    (
        SERVERS,
        "CALL p({{two}}, {{word}}, {{scheduled_date}}, {{scheduled_time}})",
        "2|b|2027-03-01|2027-03-01 12:00:00",
    ),
    (SERVERS, "SELECT 3 * {{tenth}}", "0.3"),
    (SERVERS, "CALL p({{run}}, {{run}}, {{day}}, {{last_success_time}})", "2|2|2027-03-01|NULL"),
    (SERVERS, "SELECT n FROM t WHERE ts = {{scheduled_time}} - INTERVAL '1' HOUR", "1"),
    (&[Postgres, MariaDb], "SELECT n FROM t ORDER BY n OFFSET {{run}} ROWS FETCH FIRST {{two}} ROWS ONLY", "3"),
    (SERVERS, "SELECT extract(year FROM {{scheduled_time}})", "2027"),
    (&[Postgres], "SELECT {{scheduled_date}} - 1, {{day}}::date + {{run}}, 'r' || {{run}}", "2027-02-28|2027-03-03|r2"),
    (
        &[Postgres],
        "SELECT date_trunc('month', {{scheduled_time}})::date, {{two}} * interval '1 day'",
        "2027-03-01|2 days",
    ),
    (&[Postgres], "SELECT n FROM t WHERE d = {{scheduled_date}} - {{run}} + 1", "1"),
    (&[Postgres], "SELECT json_build_object('w', {{word}}, 'r', {{run}})::jsonb", "{\"r\": 2, \"w\": \"b\"}"),
    (&[Postgres], "SET TIME ZONE 'Asia/Tokyo'; SELECT {{scheduled_time}}::timestamp", "2027-03-01 21:00:00"),
    (&[MariaDb, MySql], "SET time_zone = '+09:00'; SELECT n FROM t WHERE ts = {{scheduled_time}}", "2"),
    (&[MariaDb, MySql], "SELECT n FROM t WHERE d = {{scheduled_date}} - INTERVAL {{two}} DAY + INTERVAL 1 DAY", "1"),
    (&[MariaDb, MySql], "SET @word = {{word}}; SELECT @word, @other := {{run}}", "b|2"),
    (&[Sqlite], "SELECT strftime('%Y', '2027-03-01') = {{year}}, {{year}} = strftime('%Y', '2027-03-01')", "1|1"),
    (&[Sqlite], "SELECT count(*) FROM t WHERE strftime('%Y', d) BETWEEN {{year}} AND {{year}}", "3"),
    (&[Sqlite], "SELECT count(*) FROM t WHERE strftime('%Y', d) > {{year}} OR substr(d, 1, 4) IS NOT {{year}}", "0"),
    (&[Sqlite], "SELECT count(*) FROM t WHERE substr(d, 1, 4) IN (1, {{year}}) AND length(s) + 1 IN ({{two}})", "3"),
    (
        &[Sqlite],
        "SELECT strftime('%Y', d) AS y, count(*) c FROM t GROUP BY y HAVING y = {{year}} AND c > {{two}}",
        "2027|3",
    ),
    (&[Sqlite], "SELECT n FROM t WHERE n || '' = {{run}} AND CASE trim(n) WHEN {{two}} THEN 1 END", "2"),
    (&[Sqlite], "SELECT n FROM t WHERE coalesce(s, '') = {{two}} AND coalesce(n, 0) > {{two}}", "3"),
    (&[Sqlite], "SELECT (SELECT trim(s) FROM t WHERE n = 3) = {{two}}, json_array('2') ->> 0 = {{two}}", "1|1"),
    (&[Sqlite], "SELECT trim('02') = {{two}}, trim('7') = {{code}}, trim('007') = {{code}}, '2' = {{two}}", "0|0|1|1"),
    (&[Sqlite], "SELECT length('ab') = {{two}}, length('ab') < {{code}}, length('12345678') > {{code}}", "1|1|1"),
    (&[Sqlite], "SELECT count(*) FROM t WHERE date(d) < {{year}}", "0"),
    (
        &[Sqlite],
        "SELECT max(d) < {{year}}, min(n) < {{two}}, max(count(*), {{two}}), min('10', {{two}}) FROM t",
        "0|1|3|10",
    ),
    (&[Sqlite], "SELECT n FROM t WHERE {{two}} BETWEEN n AND n", "2"),
    (&[Sqlite], "SELECT datetime({{scheduled_time}}, '-1 hour')", "2027-03-01 11:00:00"),
];

#[tokio::test]
async fn values_work_wherever_they_stand() {
    let faults = Mutex::new(Vec::new());
    on_each(ALL, async |database| {
        let setup = match database.kind {
            Postgres => {
                "CREATE PROCEDURE p(INOUT n int, INOUT s text, INOUT d date, INOUT ts timestamp) \
                 LANGUAGE plpgsql AS 'BEGIN END'"
            }
            MariaDb | MySql => "CREATE PROCEDURE p(n int, s text, d date, ts datetime) SELECT n, s, d, ts",
            Sqlite => "",
        };
        let in_utc = match database.kind {
            Postgres => "SET TIME ZONE 'UTC'",
            MariaDb | MySql => "SET time_zone = '+00:00'",
            Sqlite => "",
        };
        database.run(&format!("{in_utc}; {TABLE}; {setup}")).await;
        for (_, script, expected) in CASES.iter().filter(|case| case.0.contains(&database.kind)) {
            let outcome = step(&format!("{in_utc}; {script}")).run(&database.agent).await;
            if outcome.end != End::Succeeded || rows(&outcome) != *expected {
                let (kind, found) = (database.kind, rows(&outcome));
                faults.lock().push(format!("{kind:?}: {script} gave {found:?}, not {expected:?}: {:?}", outcome.end));
            }
        }
    })
    .await;
    let faults = faults.into_inner();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn in_sqlite_digits_take_the_type_of_what_they_are_compared_with() {
    // One row has 2027 as text and one as a number. Comparing only as text, or only as numbers, takes in another.
    const SETUP: &str = "CREATE TABLE u (n int, y); INSERT INTO u VALUES (1, '2027'), (2, 2027), (3, '02027'), (4, 30); \
        CREATE TABLE typed (n int, y text); CREATE VIEW v AS SELECT n, coalesce(y, 0) AS y FROM u; \
        CREATE TABLE anything (n int, y ANY) STRICT; INSERT INTO anything SELECT * FROM u; \
        CREATE VIEW mixed AS SELECT * FROM typed UNION ALL SELECT * FROM u";
    const FIND_TWO: &[&str] = &[
        "SELECT n FROM u WHERE y = {{year}}",
        "SELECT n FROM v WHERE {{year}} == main.v.y COLLATE NOCASE",
        "SELECT n FROM anything WHERE y >= {{year}}",
        "SELECT n FROM mixed WHERE y IS NOT DISTINCT FROM ({{year}})",
        "SELECT n FROM u WHERE NOT y NOT BETWEEN {{year}} AND {{year}}",
        "SELECT n FROM u WHERE (1, y) = (1, {{year}})",
        "SELECT n FROM u WHERE (y, 1) IN (({{year}}, 1), (0, 0))",
        "SELECT n FROM u WHERE y IN (0, {{year}}) AND {{year}} IN (y)",
        "SELECT n FROM u WHERE nullif(y, {{year}}) IS NULL AND nullif({{year}}, y) ISNULL",
        "SELECT n FROM u WHERE y = coalesce({{year}}, y) AND y = CASE WHEN n > 0 THEN {{year}} END",
        "SELECT n FROM u WHERE CASE y WHEN {{word}} THEN 0 WHEN {{year}} THEN 1 END",
        "SELECT n FROM u GROUP BY n HAVING max(y) FILTER (WHERE n > 0) = {{year}}",
        "SELECT n FROM (SELECT n, max(y) OVER (PARTITION BY n) = {{year}} found FROM u) WHERE found",
        "SELECT n FROM u o WHERE (SELECT y FROM u WHERE n = o.n AND n <> {{large}}) = {{year}}",
        "SELECT n FROM u, json_each(json_array(y)) WHERE value = {{year}}",
        "WITH c(n, z) AS (SELECT n, y FROM u) SELECT n FROM c WHERE z = {{year}}",
        "WITH c(m, n) AS (SELECT n, y FROM u) SELECT m FROM c WHERE n = {{year}}",
        "SELECT m FROM (SELECT n m, y n FROM u) WHERE n = {{year}}",
        "SELECT n FROM u WHERE y = {{year}} AND {{year}} IN ('all', '2027') AND {{code}} < {{year}}",
        "UPDATE u SET n = n, y = iif(y = {{year}}, y, {{two}}) WHERE y = {{year}} RETURNING n",
        "SELECT n FROM u WHERE n <= {{two}} AND CAST({{year}} AS TEXT) IN (SELECT y FROM v)",
    ];
    const UNCLEAR: &[&str] = &[
        "SELECT 1 WHERE {{year}} IN (SELECT y FROM u)",
        "SELECT 1 FROM u WHERE {{year}} BETWEEN y AND n",
        "SELECT 1 FROM u WHERE (n, y) IN (VALUES (1, {{year}}))",
        "SELECT 1 FROM u WHERE (1, {{year}}) = (SELECT n, y FROM u)",
        "WITH c(z) AS (SELECT {{year}}) SELECT n FROM u, c WHERE y = z",
    ];
    on_each(&[Sqlite], async |database| {
        database.run(SETUP).await;
        for script in FIND_TWO {
            assert_eq!(rows(&step(script).succeeds(&database.agent).await), "1,2", "{script}");
        }
        for script in UNCLEAR {
            let message = step(script).fails(&database.agent).await;
            assert!(message.contains("CAST({{year}} AS TEXT)"), "{script}: {message}");
        }
    })
    .await;
}

#[tokio::test]
async fn any_text_arrives_unchanged() {
    const TEXTS: &[&str] = &[
        "it's \"quoted\" `too` $(date) ${HOME}; SELECT 1; -- \\ \\' \\n\nnext\r\n\ttab",
        "{{x}} $1 ? :x %s /* é 🙂",
        " padded ",
        "",
        "007",
        "1.10",
        "1e3",
        "-0",
        "0.5",
        "12345678901234567890",
    ];
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (s text)").await;
        for text in TEXTS {
            let script = "DELETE FROM t; INSERT INTO t VALUES ({{x}}); SELECT s, {{x}} FROM t WHERE s = {{x}}";
            let outcome = Step::new(script).with("x", Value::Text((*text).into())).succeeds(&database.agent).await;
            assert_eq!(rows(&outcome), format!("{text}|{text}"), "{:?}", database.kind);
        }
    })
    .await;
}

#[tokio::test]
async fn an_unfit_value_fails_the_step_and_is_named() {
    on_each(SERVERS, async |database| {
        database.run(TABLE).await;
        let step = Step::new("INSERT INTO t (n) VALUES ({{x}})").with("x", Value::Text("several".into()));
        let message = step.fails(&database.agent).await;
        assert!(message.contains("several"), "{message}");
    })
    .await;
}
