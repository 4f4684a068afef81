//! Steps with `once`.

use futures::future::join_all;
use quoron_sql::{End, Once};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{ALL, Database, Kind, SERVERS, Step, agent, on_each};

const INCREMENT: &str = "UPDATE counter SET n = n + 1";
const MARKER: Once = Once { run_id: "007", step: 1, scope: "load", number: 1, oldest_retryable_number: 0 };

fn once(script: &str, marker: Once<'static>) -> Step {
    let mut step = Step::new(script);
    step.once = Some(marker);
    step
}

async fn add_counter(database: &Database) {
    database.run("CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)").await;
}

async fn assert_count(database: &Database, expected: &str) {
    assert_eq!(database.rows("SELECT n FROM counter").await, expected, "{:?}", database.kind);
}

#[tokio::test]
async fn a_repeat_does_nothing_and_gives_the_first_count() {
    on_each(ALL, async |database| {
        add_counter(database).await;
        let script = format!("{INCREMENT}; {INCREMENT}");
        assert_eq!(once(&script, MARKER).succeeds(&database.agent).await.changes, Some(2));
        let repeat = once(&script, MARKER);
        assert_eq!(repeat.succeeds(&database.agent).await.changes, Some(2));
        assert!(repeat.output().contains("(rows affected: 2), so it is not repeated"), "{}", repeat.output());
        assert_count(database, "2").await;
        for other in [Once { step: 2, ..MARKER }, Once { run_id: "7", ..MARKER }] {
            once(INCREMENT, other).succeeds(&database.agent).await;
        }
        assert_count(database, "4").await;
    })
    .await;
}

#[tokio::test]
async fn simultaneous_attempts_create_the_table_and_take_effect_once() {
    on_each(ALL, async |database| {
        add_counter(database).await;
        let attempts = (0..8).map(async |_| once(INCREMENT, MARKER).succeeds(&database.agent).await.changes);
        assert_eq!(join_all(attempts).await, [Some(1); 8]);
        assert_count(database, "1").await;
    })
    .await;
}

#[tokio::test]
async fn a_failure_leaves_neither_effect_nor_marker() {
    on_each(ALL, async |database| {
        add_counter(database).await;
        for (ending, cause) in [("DELETE FROM missing", "missing"), ("DELETE FROM quoron_once", "removed its marker")] {
            let message = once(&format!("{INCREMENT}; {ending}"), MARKER).fails(&database.agent).await;
            assert!(message.contains(cause), "{message}");
            assert_count(database, "0").await;
        }
        once(INCREMENT, MARKER).succeeds(&database.agent).await;
        assert_count(database, "1").await;
    })
    .await;
}

/// Relays one connection, and drops it on seeing the client's COMMIT, which the server may or may not get.
async fn cut_at_commit(listener: TcpListener, server: &str, delivers: bool) {
    let (mut client, mut server) = (listener.accept().await.unwrap().0, TcpStream::connect(server).await.unwrap());
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let until_commit = async {
        loop {
            let mut sent = Vec::with_capacity(4096);
            assert_ne!(from_client.read_buf(&mut sent).await.unwrap(), 0);
            if sent.windows(6).any(|word| word == b"COMMIT") {
                break sent;
            }
            to_server.write_all(&sent).await.unwrap();
        }
    };
    let commit = tokio::select! {
        commit = until_commit => commit,
        _ = copy(&mut from_server, &mut to_client) => panic!("the server left before COMMIT"),
    };
    if delivers {
        to_server.write_all(&commit).await.unwrap();
        from_server.read_u8().await.unwrap();
    }
}

#[tokio::test]
async fn a_connection_lost_at_commit_is_settled_by_the_retry() {
    on_each(SERVERS, async |database| {
        add_counter(database).await;
        let server = database.url.split(['@', '/']).nth(3).unwrap();
        let plain = if database.kind == Kind::Postgres { "sslmode=disable" } else { "ssl-mode=DISABLED" };
        for (step, delivers) in [(1, false), (2, true)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = database.url.replace(server, &listener.local_addr().unwrap().to_string());
            let (relayed, attempt) = (agent(&format!("{url}?{plain}"), 1), once(INCREMENT, Once { step, ..MARKER }));
            let (message, ()) = tokio::join!(attempt.fails(&relayed), cut_at_commit(listener, server, delivers));
            assert!(message.contains("COMMIT"), "{message}");
            let retry = once(INCREMENT, Once { step, ..MARKER });
            assert_eq!(retry.succeeds(&database.agent).await.changes, Some(1));
            assert_eq!(retry.output().contains("not repeated"), delivers);
            assert_count(database, &step.to_string()).await;
        }
    })
    .await;
}

#[tokio::test]
async fn nothing_may_commit_early() {
    on_each(SERVERS, async |database| {
        add_counter(database).await;
        let body = format!("BEGIN {INCREMENT}; COMMIT; END");
        let (procedure, hidden) = match database.kind {
            Kind::Postgres => (format!("LANGUAGE plpgsql AS $$ {body} $$"), format!("DO $$ {body} $$")),
            Kind::MySql => (body, "PREPARE s FROM 'CREATE TABLE other (n int)'; EXECUTE s".into()),
            _ => (body, "EXECUTE IMMEDIATE 'CREATE TABLE other (n int)'".into()),
        };
        database.run(&format!("CREATE PROCEDURE commits() {procedure}")).await;
        for statement in ["CALL commits()", &hidden, "COMMIT", "VACUUM"] {
            let message = once(&format!("{INCREMENT}; {statement}"), MARKER).fails(&database.agent).await;
            assert!(message.contains("`once`"), "{message}");
            assert_count(database, "0").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_script_that_moves_elsewhere_keeps_its_marker() {
    on_each(SERVERS, async |database| {
        add_counter(database).await;
        let moves = match database.kind {
            Kind::Postgres => format!(
                "CREATE SCHEMA other; SET search_path = other; ALTER DATABASE {} SET search_path = other; \
                 SET ROLE pg_monitor",
                database.name
            ),
            _ => "USE information_schema".into(),
        };
        let script = format!("{INCREMENT}; {moves}");
        let first = once(&script, MARKER).succeeds(&database.agent).await;
        let repeat = once(&script, MARKER);
        assert_eq!(repeat.succeeds(&agent(&database.url, 1)).await.changes, first.changes);
        assert!(repeat.output().contains("not repeated"));
    })
    .await;
}

#[tokio::test]
async fn an_administrator_can_create_the_table_from_the_message() {
    on_each(SERVERS, async |database| {
        add_counter(database).await;
        let (user, is_postgres) = (&database.name, database.kind == Kind::Postgres);
        let password = if is_postgres { "PASSWORD" } else { "IDENTIFIED BY" };
        let grant = |table| format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user}");
        database.run(&format!("CREATE USER {user} {password} 'limited'; {}", grant("counter"))).await;
        if is_postgres {
            database.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
        }
        let (scheme, address) = (database.url.split_once(':').unwrap().0, database.url.split_once('@').unwrap().1);
        let limited = agent(&format!("{scheme}://{user}:limited@{address}"), 1);
        let message = once(INCREMENT, MARKER).fails(&limited).await;
        let create = &message[message.find("CREATE TABLE").expect(&message)..];
        database.run(&format!("{create}; {}", grant("quoron_once"))).await;
        for _ in 0..2 {
            assert_eq!(once(INCREMENT, MARKER).run(&limited).await.end, End::Succeeded);
        }
        assert_count(database, "1").await;
    })
    .await;
}

#[tokio::test]
async fn only_markers_that_nothing_can_ask_for_are_trimmed() {
    on_each(ALL, async |database| {
        once("SELECT 1", Once { run_id: "other task", scope: "other", ..MARKER }).succeeds(&database.agent).await;
        let mut markers: Vec<_> =
            (1..=20).map(|run| format!("('{run}', 1, 'load', {run}, 0, CURRENT_TIMESTAMP)")).collect();
        markers.push("('ancient', 1, 'gone', 1, 0, '2001-01-01 00:00:00')".into());
        database.run(&format!("INSERT INTO quoron_once VALUES {}", markers.join(", "))).await;
        let latest = Once { run_id: "21", number: 21, oldest_retryable_number: 20, ..MARKER };
        once("SELECT 1", latest).succeeds(&database.agent).await;
        database.wait_for_rows("SELECT run_id FROM quoron_once ORDER BY run_id", "20,21,other task").await;
    })
    .await;
}
