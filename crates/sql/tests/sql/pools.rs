//! Connections: their limit, their loss and their encryption.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::Ordering;

use futures::future::join_all;
use futures::poll;
use quoron_sql::End;
use tokio::io::AsyncReadExt;
use tokio::join;
use tokio::net::{TcpListener, TcpSocket};

use crate::pools_stopping::{endless_step, wait_until_running};
use crate::support::Kind::{self, MariaDb, MySql, Postgres};
use crate::support::{ALL, PATIENCE, SERVERS, Step, agent, on_each, rows, setting};

fn own_session(kind: Kind) -> &'static str {
    if kind == Postgres { "SELECT pg_backend_pid()" } else { "SELECT connection_id()" }
}

#[tokio::test]
async fn a_burst_shares_no_more_connections_than_the_limit() {
    on_each(SERVERS, async |database| {
        let agent = agent(&database.url, 3);
        let run = async |_| rows(&Step::new(own_session(database.kind)).succeeds(&agent).await);
        let sessions = BTreeSet::from_iter(join_all((0..50).map(run)).await);
        assert!(sessions.len() <= 3, "{sessions:?}");
    })
    .await;
}

#[tokio::test]
async fn waiting_for_a_connection_is_no_failure_and_can_be_cancelled() {
    on_each(ALL, async |database| {
        database.run("CREATE TABLE t (n int)").await;
        let agent = agent(&database.url, 1);
        let holder = endless_step(database, "");
        let [patient, cancelled] = ["INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)"].map(Step::new);
        join!(holder.run(&agent), async {
            wait_until_running(database, &holder).await;
            let mut waiting = pin!(cancelled.run(&agent));
            assert!(poll!(&mut waiting).is_pending());
            join!(patient.succeeds(&agent), async {
                cancelled.cancel.cancel();
                assert_eq!(waiting.await.end, End::Stopped);
                assert_eq!(database.rows("SELECT count(*) FROM t").await, "0");
                assert!(!patient.began.load(Ordering::SeqCst));
                holder.cancel.cancel();
            });
        });
        assert_eq!(database.rows("SELECT n FROM t").await, "1");
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_died_while_idle_is_replaced() {
    on_each(SERVERS, async |database| {
        let agent = agent(&database.url, 1);
        // A failed step returns only when its session is idle again.
        let outcome = Step::new(&format!("BEGIN; {}", own_session(database.kind))).run(&agent).await;
        let session = rows(&outcome);
        let (kill, listed) = match database.kind {
            Postgres => (format!("SELECT pg_terminate_backend({session})"), "pg_stat_activity WHERE pid".into()),
            _ => (format!("KILL {session}"), format!("{} WHERE id", database.process_list())),
        };
        database.run(&kill).await;
        database.wait_for_rows(&format!("SELECT count(*) FROM {listed} = {session}"), "0").await;
        assert_ne!(rows(&Step::new(own_session(database.kind)).succeeds(&agent).await), session);
    })
    .await;
}

#[tokio::test]
async fn a_statement_that_loses_its_connection_is_not_repeated() {
    on_each(SERVERS, async |database| {
        let agent = agent(&database.url, 1);
        let kill = match database.kind {
            Postgres => "SELECT pg_terminate_backend(pg_backend_pid())",
            _ => "KILL connection_id()",
        };
        Step::new("CREATE TABLE t (n int)").succeeds(&agent).await;
        let message = Step::new(&format!("INSERT INTO t VALUES (1); {kill}")).fails(&agent).await;
        assert!(message.starts_with("statement 2"), "{message}");
        assert_eq!(rows(&Step::new("SELECT n FROM t").succeeds(&agent).await), "1");
    })
    .await;
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_keeps_no_slot() {
    // Bound but not listening, so it refuses and nobody else can take the port.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.local_addr().unwrap();
    on_each(SERVERS, async |database| {
        let (credentials, place) = database.url.split_once('@').unwrap();
        let (user, password) = credentials.rsplit_once(':').unwrap();
        let denied = if database.kind == Postgres { "password authentication failed" } else { "Access denied" };
        let cases = [
            (format!("{credentials}@{closed}/any"), format!("cannot connect to {closed}: Connection refused")),
            (format!("{user}:{password}wrong@{place}"), denied.into()),
            (format!("{}_missing", database.url), format!("{}_missing", database.name)),
        ];
        for (url, cause) in cases {
            let agent = agent(&url, 1);
            for _ in 0..2 {
                let step = Step::new("SELECT 1");
                let message = step.fails(&agent).await;
                assert!(message.starts_with("datasource default: ") && message.contains(&cause), "{message}");
                assert!(!message.contains(password) && !step.output().contains(password), "{message}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_silent_server_is_given_up_and_its_socket_closed() {
    join_all(["postgres", "mysql"].map(async |scheme| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let agent =
            agent(&format!("{scheme}://user:secret@{}/any?connect_timeout=1", listener.local_addr().unwrap()), 1);
        let message = Step::new("SELECT 1").fails(&agent).await;
        assert!(message.contains("no answer within 1 s") && !message.contains("secret"), "{message}");
        let (mut socket, _) = listener.accept().await.unwrap();
        let closed = tokio::time::timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "{scheme} left its socket open");
    }))
    .await;
}

#[tokio::test]
async fn an_unknown_datasource_is_named() {
    let mut step = Step::new("SELECT 1");
    step.datasource = "dwh".into();
    assert!(step.fails(&agent("sqlite::memory:", 1)).await.contains("--datasource dwh=URL"));
}

#[tokio::test]
async fn tls_follows_the_url() {
    /// The host and options, and whether the session is encrypted or why it is refused.
    const CASES: &[(Kind, &str, &str, Result<bool, &str>)] = &[
        (Postgres, "127.0.0.1", "", Ok(true)),
        (Postgres, "127.0.0.1", "sslmode=disable", Ok(false)),
        (Postgres, "127.0.0.1", "sslmode=require", Ok(true)),
        (Postgres, "127.0.0.1", "sslmode=verify-ca&sslrootcert=AUTHORITY", Ok(true)),
        (Postgres, "localhost", "sslmode=verify-full&sslrootcert=AUTHORITY", Ok(true)),
        (Postgres, "127.0.0.1", "sslmode=verify-full&sslrootcert=AUTHORITY", Err("not valid for name")),
        (Postgres, "localhost", "sslrootcert=system", Err("UnknownIssuer")),
        (MariaDb, "127.0.0.1", "", Ok(true)),
        (MariaDb, "127.0.0.1", "ssl-mode=disabled", Ok(false)),
        (MariaDb, "localhost", "ssl-ca=AUTHORITY", Ok(true)),
        (MariaDb, "127.0.0.1", "ssl-ca=AUTHORITY", Err("not valid for name")),
        (MariaDb, "localhost", "ssl-mode=VERIFY_IDENTITY", Err("UnknownIssuer")),
    ];
    on_each(SERVERS, async |database| {
        let step = Step::new(match database.kind {
            Postgres => "SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
            MySql => {
                "SELECT variable_value <> '' FROM performance_schema.session_status WHERE variable_name = 'ssl_cipher'"
            }
            _ => {
                "SELECT variable_value <> '' FROM information_schema.session_status WHERE variable_name = 'ssl_cipher'"
            }
        });
        let syntax = if database.kind == MySql { MariaDb } else { database.kind };
        for (_, host, options, expected) in CASES.iter().filter(|case| case.0 == syntax) {
            let options = options.replace("AUTHORITY", &setting("QUORON_TEST_CA"));
            let agent = agent(&format!("{}?{options}", database.url.replace("127.0.0.1", host)), 1);
            match expected {
                Ok(encrypted) => assert_eq!(rows(&step.succeeds(&agent).await) == "1", *encrypted, "{options}"),
                Err(cause) => {
                    let message = step.fails(&agent).await;
                    assert!(message.contains(cause), "{options}: {message}");
                }
            }
        }
    })
    .await;
}
