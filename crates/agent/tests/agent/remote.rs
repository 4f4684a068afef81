//! Steps whose work is done by a database or a web server.

use std::env;

use libtest_mimic::Trial;
use quoron_proto::agent::Assignment;
use quoron_proto::v1::StepState::{Cancelled, Failed, Lost, Succeeded, TimedOut};
use quoron_proto::v1::{HttpRequest, Step};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::link::report_without_lease;
use crate::rig::{Leader, Rig, SHORT_LEASE, assignment, millis, sql};

pub fn all() -> Vec<Trial> {
    crate::trials![
        a_blocked_statement_times_out_and_names_its_blocker,
        waiting_for_a_connection_is_not_part_of_the_step,
        a_cleanup_ends_the_statement_of_a_lost_attempt,
        a_once_step_takes_effect_once_in_a_run,
        an_http_step_sends_its_values_and_masks_the_answer,
        an_http_call_ends_with_a_stop_a_timeout_or_the_lease,
    ]
}

fn on_postgres() -> Rig {
    let url = env::var("QUORON_TEST_POSTGRES").expect("run the tests through scripts/databases");
    Rig::new(|config| drop(config.datasources.insert("default".into(), url)))
}

/// Tests share the database, and so must not share locks.
fn locking(name: &str, assignment: Assignment) -> Assignment {
    Assignment { lock_name: format!("agent-{name}-{}", assignment.fence), ..assignment }
}

/// The ids of the sessions that are executing this statement.
async fn sessions(leader: &mut Leader, fences: &mut impl Iterator<Item = u64>, statement: &str) -> Vec<String> {
    let fence = fences.next().unwrap();
    let query = format!("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query = '{statement}'");
    leader.assign(locking(statement, assignment(fence, [sql(&query)])));
    let mut result = leader.finish(fence).await;
    result.statements.remove(0).rows.into_iter().flat_map(|row| row.values).collect()
}

async fn a_blocked_statement_times_out_and_names_its_blocker() {
    let (rig, mut fences) = (on_postgres(), 10..);
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let (lock, sleep) = ("SELECT pg_advisory_lock(70301)", "SELECT pg_sleep(51)");
    leader.assign(locking("blocked", assignment(1, [sql(&format!("{lock}; {sleep}"))])));
    let blocker = loop {
        if let Some(session) = sessions(&mut leader, &mut fences, sleep).await.pop() {
            break session;
        }
    };
    leader.assign(locking("blocked", assignment(2, [Step { timeout: millis(700), ..sql(lock) }])));
    let result = leader.finish(2).await;
    assert_eq!((result.state(), &*result.error), (TimedOut, "exceeded the step's timeout of 700ms"));
    assert!(result.diagnosis.contains(&blocker), "{result:?}");
    assert!(sessions(&mut leader, &mut fences, lock).await.is_empty());
    leader.stop(1);
    let result = leader.finish(1).await;
    assert_eq!((result.state(), &*result.diagnosis, result.start_time.is_some()), (Cancelled, "", true));
    agent.stop().await;
}

async fn waiting_for_a_connection_is_not_part_of_the_step() {
    let mut rig = on_postgres();
    rig.config.max_connections = 1;
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    leader.assign(locking("waiting", assignment(1, [sql("SELECT pg_sleep(52)")])));
    assert_eq!(leader.run(2, rig.shell("true")).await.state(), Succeeded);
    for fence in [3, 4] {
        let step = Step { timeout: millis(1000), idle_timeout: millis(1000), ..sql("SELECT 1") };
        leader.assign(locking("waiting", assignment(fence, [step])));
    }
    assert_eq!(leader.run(5, rig.shell("sleep 1.2")).await.state(), Succeeded);
    leader.stop(3);
    let result = leader.finish(3).await;
    assert_eq!((result.state(), result.start_time), (Cancelled, None));
    leader.stop(1);
    let mut states = [leader.any_report().await.state(), leader.any_report().await.state()];
    states.sort();
    assert_eq!(states, [Succeeded, Cancelled]);
    agent.stop().await;
}

async fn a_cleanup_ends_the_statement_of_a_lost_attempt() {
    let (lost_rig, rig, mut fences) = (on_postgres(), on_postgres(), 10..);
    let (lost_agent, mut lost_leader) = (lost_rig.start().await, lost_rig.accept().await);
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let step = Step { on_stop: "echo stopped".into(), ..sql("SELECT pg_sleep(53)") };
    let attempt = locking("cleanup", assignment(1, [step.clone()]));
    lost_leader.assign(attempt.clone());
    while sessions(&mut leader, &mut fences, &step.sql).await.is_empty() {}

    leader.assign(Assignment { fence: 2, cleanup: true, ..attempt });
    let result = leader.finish(2).await;
    assert!(result.state() == Succeeded && result.output.ends_with("stopped\n"), "{result:?}");
    assert!(sessions(&mut leader, &mut fences, &step.sql).await.is_empty());
    assert_eq!(lost_leader.finish(1).await.state(), Failed);
    tokio::join!(agent.stop(), lost_agent.stop());
}

async fn a_once_step_takes_effect_once_in_a_run() {
    let mut rig = Rig::new(|_| ());
    rig.config.datasources.insert("default".into(), format!("sqlite://{}", rig.path("db").display()));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    leader.run(1, sql("CREATE TABLE counter AS SELECT 0 AS value")).await;
    for (fence, run_id) in [(2, "first"), (3, "first"), (4, "second")] {
        let attempt = assignment(fence, [Step { once: true, ..sql("UPDATE counter SET value = value + 1") }]);
        leader.assign(Assignment { run_id: run_id.into(), marker_scope: "scope".into(), ..attempt });
        let result = leader.finish(fence).await;
        assert_eq!((result.state(), result.changes), (Succeeded, Some(1)), "{result:?}");
    }
    assert_eq!(leader.run(5, sql("SELECT value FROM counter")).await.statements[0].rows[0].values, ["2"]);
    agent.stop().await;
}

fn get(server: &TcpListener, path: &str) -> Step {
    let http = HttpRequest { url: format!("http://{}{path}", server.local_addr().unwrap()), ..HttpRequest::default() };
    Step { http: Some(http.into()), ..Step::default() }
}

/// Returns the request's head.
async fn take_call(server: &TcpListener) -> (TcpStream, String) {
    let (mut connection, mut head) = (server.accept().await.unwrap().0, Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        head.push(connection.read_u8().await.unwrap());
    }
    (connection, String::from_utf8(head).unwrap())
}

async fn an_http_step_sends_its_values_and_masks_the_answer() {
    let rig = Rig::new(|config| drop(config.secrets.insert("token".into(), "t0k/\"en=".into())));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let step = Step { secrets: vec!["Token".into()], ..get(&server, "/{{run}}?key={{Token}}") };
    leader.assign(Assignment { run_id: "abc".into(), ..assignment(1, [step]) });

    let (mut connection, head) = take_call(&server).await;
    assert!(head.starts_with("GET /7?key=t0k%2F%22en%3D ") && head.contains("idempotency-key: abc-1\r\n"), "{head}");
    let answer = format!("HTTP/1.0 404 Not Found\r\n\r\n{} t0k/\"en= t0k/\\\"en=", head.split(' ').nth(1).unwrap());
    connection.write_all(answer.as_bytes()).await.unwrap();
    drop(connection);
    let result = leader.finish(1).await;
    assert_eq!((result.state(), result.http_status, &*result.output), (Failed, 404, "/7?key=*** *** ***"));

    let mut step = Step { secrets: vec!["token".into()], ..get(&server, "/") };
    let request = step.http.as_mut().unwrap();
    request.url = request.url.replace("//", "//u:{{token}}@");
    leader.assign(assignment(2, [step]));
    let (mut connection, head) = take_call(&server).await;
    let basic = head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap();
    connection.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{basic} t0k/&#34;en=").as_bytes()).await.unwrap();
    drop(connection);
    assert_eq!(leader.finish(2).await.output, "Basic *** ***");
    agent.stop().await;
}

async fn an_http_call_ends_with_a_stop_a_timeout_or_the_lease() {
    let rig = Rig::new(|config| config.lease = SHORT_LEASE);
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let is_closed = async |mut connection: TcpStream| connection.read_u8().await.is_err();

    leader.assign(assignment(1, [get(&server, "/")]));
    let (connection, _) = take_call(&server).await;
    leader.stop(1);
    assert_eq!((leader.finish(1).await.state(), is_closed(connection).await), (Cancelled, true));

    leader.assign(assignment(2, [Step { timeout: millis(1000), ..get(&server, "/") }]));
    let (connection, _) = take_call(&server).await;
    assert_eq!((leader.finish(2).await.state(), is_closed(connection).await), (TimedOut, true));

    leader.assign(assignment(3, [get(&server, "/")]));
    let (connection, _) = take_call(&server).await;
    drop(leader);
    assert_eq!((report_without_lease(&rig).await.state(), is_closed(connection).await), (Lost, true));
    agent.stop().await;
}
