//! Parameters arrive as data, and secrets stay on the agent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread::{self, JoinHandle};

use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::{Database, Port, run};
use serde_json::{Value, json};
use url::Url;

use crate::support::*;

const AWKWARD: &str = "it's \"so\"; $(touch spliced) `touch spliced`\n-- &a=b#%41+\\ {{task}} Ünï\r\n";

/// Answers one request with its own body, and returns the request's head and body.
fn echo_once(port: &Port) -> JoinHandle<(String, String)> {
    let listener = TcpListener::bind(port.address()).unwrap();
    thread::spawn(move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let (mut head, mut body) = (String::new(), String::new());
        while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let length: u64 = length.unwrap_or(0);
        stream.by_ref().take(length).read_to_string(&mut body).unwrap();
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{body}").unwrap();
        (head, body)
    })
}

#[test]
fn an_awkward_parameter_arrives_unchanged_in_every_kind_of_step() {
    let (postgres, mariadb, port) = (Database::postgres(), Database::mariadb(), Port::reserve());
    let cluster = (servers(1).datasource("postgres", postgres.url()))
        .datasource("mariadb", mariadb.url())
        .datasource("sqlite", "sqlite:notes.db")
        .start();
    let service = echo_once(&port);
    let sql = |datasource| {
        let script = "CREATE TABLE notes (note text); INSERT INTO notes VALUES ({{note}}); SELECT note FROM notes";
        json!({"sql": script, "datasource": datasource})
    };
    let url = format!("http://{}/notes?note={{{{note}}}}", port.address());
    let http = json!({"http": {"url": url, "body": r#"{"note": "{{note}}"}"#}});
    let shell = json!({"shell": r#"printf %s "$QUORON_PARAM_NOTE" > note"#});
    let steps = json!([sql("postgres"), sql("mariadb"), sql("sqlite"), shell, http]);
    define(&cluster, [json!({"name": "carry", "params": {"note": "plain"}, "steps": steps})]);
    cluster.cli(&["run", "--wait", "carry", "--param", &format!("note={AWKWARD}")]).success();

    let run = cluster.run("carry", 1);
    for step in &run.steps[..3] {
        assert_eq!(step.statements[2].rows[0].values, [AWKWARD], "step {}", step.step);
    }
    assert_eq!(cluster.sandbox.read("note"), AWKWARD);
    assert!(!cluster.sandbox.path("spliced").exists());
    let (head, body) = service.join().unwrap();
    let target = Url::parse(&url).unwrap().join(head.split(' ').nth(1).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(target.query_pairs()), [("note".into(), AWKWARD.into())]);
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), json!({"note": AWKWARD}));
    assert_mentions(&head.to_lowercase(), &["idempotency-key: "]);
    assert_eq!(run.steps[4].http_status, 200);
}

#[test]
fn a_secret_reaches_only_the_steps_that_name_it_and_is_never_shown_or_stored() {
    const VALUE: &str = "correct-horse-battery";
    let (cluster, port) = (servers(1).start(), Port::reserve());
    let service = echo_once(&port);
    let url = format!("http://{}/", port.address());
    // Written in two pieces, and in the part of the output that only the agent keeps.
    let script = r#"printf %s "$API_KEY" > given; seq 5000; printf %s "${API_KEY:0:9}"; sleep 0.1; echo "${API_KEY:9}"; seq 5000"#;
    let steps = json!([
        {"shell": script, "secrets": ["API_KEY"]},
        {"sql": "SELECT {{api_key}}", "secrets": ["api_key"]},
        {"http": {"url": url, "body": r#"{"key": "{{api_key}}"}"#}, "secrets": ["api_key"]},
        {"shell": "env > inherited"},
    ]);
    define(&cluster, [json!({"name": "call", "steps": steps})]);
    assert_waits(&cluster, "call", cluster.start_run("call"), WaitReason::Agent);
    let agent =
        cluster.start_agent("keeper", &["--datasource", "default=sqlite:any.db"], &[("QUORON_SECRETS_API_KEY", VALUE)]);
    let record = cluster.wait_for_state("call", 1, RunState::Succeeded);

    assert_eq!(cluster.sandbox.read("given"), VALUE);
    assert_mentions(&service.join().unwrap().1, &[VALUE]);
    let logs = cluster.cli(&["logs", "call"]).success();
    assert_mentions(&logs, &["5000\n***\n1\n"]);
    let agents = cluster.cli_json(&["agents"]).to_string();
    for text in [logs, format!("{record:?}"), agents, agent.log(), cluster.sandbox.read("inherited")] {
        assert!(!text.contains(VALUE), "{text}");
    }
    let folders = [cluster.servers[0].data_dir(), &cluster.sandbox.path("keeper-data")];
    let search = run(Command::new("grep").args(["--recursive", "--files-with-matches", VALUE]).args(folders));
    assert_eq!(search.status.code(), Some(1), "{search}");
}
