use std::assert_matches;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quoron_template::Dialect::{self, MySql, Postgres, Sqlite};
use quoron_template::{BUILT_IN, Effect, Error, Place, check_sql, parse_sql};

fn is_known(name: &str) -> bool {
    BUILT_IN.contains(&name)
}

fn split(script: &str, dialect: Dialect) -> Vec<&str> {
    parse_sql(script, dialect, &is_known).unwrap().iter().map(|statement| statement.text).collect()
}

const WHOLE_STATEMENTS: &[(Dialect, &str)] = &[
    (Postgres, r#"SELECT 'a;''b', "c;", 'd\', E'e\';', a$b$, 1 # 2"#),
    (Postgres, "SELECT /* a /* b; */ c; */ 1 -- d;\n + 2"),
    (Postgres, "DO $body$ BEGIN PERFORM $$;$$; END $body$"),
    (Postgres, "CREATE FUNCTION f(begin int) RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END"),
    (Postgres, "CREATE PROCEDURE p() BEGIN ATOMIC END"),
    (Postgres, "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)"),
    (MySql, "SELECT 'a\\';', \"b\\\";\", `c;\\`, 1--1 # it's;\n + 2"),
    (MySql, "/*!40101 SET NAMES utf8mb4 */"),
    (MySql, "CREATE TABLE event (begin int, end int)"),
    (
        MySql,
        "CREATE DEFINER=`a`@`%` PROCEDURE p() l: BEGIN IF a THEN BEGIN SELECT begin, end FROM t; END; END IF; END l",
    ),
    (
        MySql,
        "CREATE PROCEDURE p() BEGIN DECLARE EXIT HANDLER FOR NOT FOUND BEGIN END; REPEAT DO 1; UNTIL a END REPEAT; END",
    ),
    (
        MySql,
        "CREATE PROCEDURE p() BEGIN CASE a WHEN 1 THEN DROP TABLE IF EXISTS t; END CASE; DO CASE WHEN a THEN 1 END; END",
    ),
    (
        MySql,
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW IF a THEN SET b = CASE WHEN c THEN IF(d, 1, 2) END; END IF",
    ),
    (MySql, "CREATE FUNCTION IF NOT EXISTS f() RETURNS int RETURN IF(a, 1, 2)"),
    (MySql, "BEGIN NOT ATOMIC SELECT 1; SELECT 2; END"),
    (MySql, "WHILE a DO IF b THEN SELECT 1; END IF; END WHILE"),
    (Sqlite, "SELECT [a;], `b;`, 'c\\'"),
    (
        Sqlite,
        "CREATE TEMP TRIGGER g AFTER UPDATE OF begin ON t BEGIN SELECT CASE WHEN 1 THEN 2 END; DELETE FROM u; END",
    ),
];

#[test]
fn semicolons_in_quotes_comments_and_bodies_do_not_split() {
    for (dialect, statement) in WHOLE_STATEMENTS {
        let script = format!("\u{feff}BEGIN;\r\n{statement};;\r\n{statement}; END -- done");
        assert_eq!(split(&script, *dialect), ["BEGIN", statement, statement, "END"]);
        assert_eq!(check_sql(statement, &is_known), Ok(()), "{statement}");
    }
}

#[test]
fn delimiter_lines_work_as_in_the_mysql_client() {
    let script = "delimiter $$\r\nCREATE PROCEDURE p() BEGIN DO 1; END$$\nDO 2; DO 3$$\nDELIMITER ;\nCALL p();";
    assert_eq!(split(script, MySql), ["CREATE PROCEDURE p() BEGIN DO 1; END", "DO 2", "DO 3", "CALL p()"]);
}

#[test]
fn only_placeholders_in_code_are_bound() {
    let script = "select '{{1,2}}', '{{other}}', {{ run }} + 1, /* {{task}} */ {{run}} LIMIT{{attempt}} -- {{what}}";
    let statement = parse_sql(script, Postgres, &is_known).unwrap().remove(0);
    assert_eq!(statement.command, "SELECT");
    assert_eq!(
        statement.render(|index| format!("${}", index + 1)),
        "select '{{1,2}}', '{{other}}',  $1  + 1, /* {{task}} */  $2  LIMIT $3 "
    );
    let found: Vec<_> = statement.parameters.iter().map(|parameter| (parameter.name, parameter.place)).collect();
    assert_eq!(found, [("run", Place::Operand), ("run", Place::Other), ("attempt", Place::RowCount)]);
}

#[test]
fn what_is_wrong_in_every_dialect_is_refused_with_advice() {
    for (script, advice) in [
        (" ; -- nothing", "no statement"),
        ("# nothing", "no statement"),
        ("begin;", "nothing but BEGIN"),
        ("SET search_path = a; START TRANSACTION", "nothing but SET"),
        ("SELECT 1;\nSELECT 'on {{scheduled_date}}'", "line 2: {{scheduled_date}} is inside quotes"),
        ("SELECT `{{task}}`", "inside quotes"),
        ("DO $$ BEGIN PERFORM 1; INSERT INTO t VALUES ({{run}}); END $$", "in a DO statement"),
        ("CREATE TABLE t (n int DEFAULT {{run}})", "in a CREATE statement"),
        ("DELIMITER //\nCREATE PROCEDURE p() BEGIN DO 1; SELECT {{run}}; END//", "in a CREATE statement"),
        ("SELECT {{rum}}", "{{rum}} is not known"),
        ("SELECT 'a", "never closed"),
    ] {
        let message = check_sql(script, &is_known).expect_err(script).to_string();
        assert!(message.contains(advice), "{script}: {message}");
    }
}

#[test]
fn what_one_dialect_accepts_waits_for_the_real_one() {
    for (script, refusing) in [
        ("SELECT 'it\\'s', {{run}}, 'a\\'b'", Postgres),
        ("SELECT ARRAY[{{run}}]", Sqlite),
        ("SET @run = {{run}}; SELECT @run", Postgres),
        ("SET GLOBAL max_connections = 10", Postgres),
    ] {
        assert_eq!(check_sql(script, &is_known), Ok(()), "{script}");
        assert!(parse_sql(script, refusing, &is_known).is_err(), "{script}");
    }
    assert_matches!(parse_sql("SELECT $1, {{run}}", Postgres, &is_known), Err(Error::NativeMarker { .. }));
}

#[test]
fn effects_err_towards_unknown() {
    for (script, effect) in [
        ("SELECT count(*) FROM t WHERE a IN (1) FOR UPDATE", Effect::Nothing),
        ("WITH a(n) AS (SELECT replace(b, 'c', 'd') FROM t FOR UPDATE) SELECT * FROM a", Effect::Nothing),
        ("VACUUM (ANALYZE) t", Effect::Nothing),
        ("COPY t TO STDOUT", Effect::Nothing),
        ("INSERT INTO s.t (a) VALUES (now()) ON CONFLICT (a) DO NOTHING", Effect::Counted),
        ("WITH a AS (SELECT 1) DELETE FROM t", Effect::Counted),
        ("INSERT INTO t SELECT load()", Effect::PartlyCounted),
        ("SELECT load()", Effect::Unknown),
        ("SELECT mine.count(1)", Effect::Unknown),
        ("SELECT * FROM \"Load\"(1)", Effect::Unknown),
        ("SELECT 1 INTO t", Effect::Unknown),
        ("WITH a AS (DELETE FROM t RETURNING n) INSERT INTO u SELECT n FROM a", Effect::Unknown),
        ("EXPLAIN ANALYZE DELETE FROM t", Effect::Unknown),
        ("CALL p()", Effect::Unknown),
        ("TRUNCATE t", Effect::Unknown),
    ] {
        assert_eq!(parse_sql(script, Postgres, &is_known).unwrap()[0].effect, effect, "{script}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_statement_of_any_script_is_one_statement_alone(
        script in r#"('|"|`|\\|\$|\$a\$|;|--|/\*|\*/|#|\n| |é|E|\(|\)|\[|\{\{|\{\{run\}\}|SELECT |CREATE TRIGGER |BEGIN |END |IF ){0,14}"#
    ) {
        for dialect in [Postgres, MySql, Sqlite] {
            for statement in parse_sql(&script, dialect, &is_known).unwrap_or_default() {
                let again = format!("SELECT 1;{}", statement.text);
                // Two minus signs become a MySQL comment when nothing follows them.
                if !again.ends_with("--") {
                    prop_assert_eq!(&parse_sql(&again, dialect, &is_known).unwrap()[1..], &[statement]);
                }
            }
        }
    }
}
