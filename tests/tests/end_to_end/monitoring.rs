//! Metrics and probes, as Prometheus and a kubelet ask for them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use quoron_proto::v1::RunState;
use quoron_tests::{Grpcurl, PATIENCE, SECRET, Server, block_on, wait_for};
use serde_json::json;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

/// The status and the body, over HTTP/1.1.
fn get(server: &Server, path: &str, token: Option<&str>) -> (u16, String) {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let token = token.map_or_default(|token| format!("Authorization: Bearer {token}\r\n"));
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{token}\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

struct Scrape(String);

impl Scrape {
    fn of(server: &Server) -> Self {
        let (status, body) = get(server, "/metrics", Some(SECRET));
        assert_eq!(status, 200, "{body}");
        Self(body)
    }

    fn samples(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap())
    }

    fn series(&self) -> BTreeSet<&str> {
        self.samples().map(|(series, _)| series).collect()
    }

    #[track_caller]
    fn value(&self, name: &str) -> f64 {
        let sample = self.samples().find(|(series, _)| series.strip_prefix("quoron_") == Some(name));
        sample.unwrap_or_else(|| panic!("{name} is missing from:\n{}", self.0)).1.parse().unwrap()
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("quoron_")).collect()
}

#[track_caller]
fn wait_for_readiness(server: &Server, ready: bool) {
    let (status, serving) = if ready { (200, "SERVING") } else { (503, "NOT_SERVING") };
    let health = || Grpcurl::new(&server.address()).call("grpc.health.v1.Health.Check", &json!({})).json();
    wait_for(serving, || get(server, "/readyz", None).0 == status && health()["status"] == serving);
}

#[test]
fn metrics_agree_with_the_journals_and_gain_no_series() {
    let cluster = servers(1).start();
    let server = &cluster.servers[0];
    for token in [None, Some("wrong")] {
        let (status, body) = get(server, "/metrics", token);
        assert_eq!((status, body.contains("quoron_")), (401, false), "{body}");
    }
    let before = Scrape::of(server);

    let busy = with(scheduled_task("busy", "@every 1s", HELD), json!({"overlap": "skip", "resources": {"db": 1}}));
    let bad = with(shell_task("bad", "false"), json!({"hold_on_failure": true}));
    let tasks = [busy, shell_task("good", "true"), bad];
    cluster.apply(&json!({"pools": {"db": 4}, "tasks": tasks}).to_string());
    cluster.complete_run("good");
    fail_run(&cluster, "bad");
    let dropped = || cluster.runs("busy").iter().filter_map(|run| run.dropped).map(|fires| fires.count).sum::<u64>();
    wait_for("two dropped fires", || dropped() >= 2);
    cluster.cli(&["pause"]).success();
    let during = Scrape::of(server);
    for (name, value) in [("paused", 1.0), ("runs_running", 1.0), ("pools", 1.0), ("pool_fullest_ratio", 0.25)] {
        assert_eq!(during.value(name), value, "{name}");
    }

    release(&cluster);
    cluster.wait_for_state("busy", 1, RunState::Succeeded);
    // A write is answered after all earlier events are counted.
    create(&cluster, "last");
    let after = Scrape::of(server);
    for (name, value) in [
        (r#"runs_ended_total{outcome="succeeded"}"#, 2),
        (r#"runs_ended_total{outcome="failed"}"#, 1),
        (r#"fires_dropped_total{reason="overlap"}"#, dropped()),
        (r#"fires_dropped_total{reason="missed"}"#, 0),
        (r#"agents{state="alive"}"#, 1),
        ("attempts_started_total", 3),
        ("run_lateness_seconds_count", 1),
        ("run_duration_seconds_count", 3),
        ("runs_running", 0),
        ("runs_limit", 20),
        ("tasks", 4),
        ("tasks_held", 1),
    ] {
        assert_eq!(after.value(name), value as f64, "{name}");
    }
    for name in
        ["run_duration_seconds_sum", "raft_commit_seconds_sum", "journal_bytes", "data_bytes", "disk_free_bytes"]
    {
        assert!(after.value(name) > 0.0, "{name}");
    }
    assert_eq!(before.series(), after.series());
}

#[test]
fn readiness_follows_the_quorum_and_liveness_does_not() {
    let mut cluster = servers_without_agents(3).start();
    for survivor_leads in [true, false] {
        cluster.servers.iter().for_each(|server| wait_for_readiness(server, true));
        let survivor = if survivor_leads { cluster.leader() } else { cluster.follower() };
        cluster.servers.iter_mut().filter(|server| server.name() != survivor).for_each(|server| server.kill());
        let survivor = cluster.server(&survivor);
        wait_for_readiness(survivor, false);
        assert_eq!(get(survivor, "/readyz", None).1, "not ready: no leader with a quorum answers\n");
        assert_eq!(get(survivor, "/healthz", None), (200, "ok\n".to_owned()));
        assert_eq!(Scrape::of(survivor).value("ready"), 0.0);
        cluster.start();
    }
    cluster.servers.iter().for_each(|server| wait_for_readiness(server, true));
}

#[test]
fn the_leader_reports_a_lost_peer_and_has_every_metric_of_the_alerts_and_the_docs() {
    let mut cluster = servers_without_agents(3).start();
    let lost = cluster.follower();
    assert_eq!(Scrape::of(cluster.server(&lost)).value("raft_is_leader"), 0.0);
    cluster.server_mut(&lost).kill();
    create(&cluster, "missed");
    let scrape = || Scrape::of(cluster.server(&cluster.leader()));
    wait_for("the peer to be missed", || scrape().value(&format!("raft_peer_reachable{{peer=\"{lost}\"}}")) == 0.0);
    let scrape = scrape();
    assert!(scrape.value(&format!("raft_peer_lag_entries{{peer=\"{lost}\"}}")) > 0.0);

    let served: BTreeSet<_> = scrape.series().into_iter().flat_map(metric_names).collect();
    let alerts = fs::read_to_string(in_repository("config/alerts.yaml")).unwrap();
    let used = metric_names(&alerts);
    assert!(used.len() > 10 && used.is_subset(&served), "{:?}", used.difference(&served));
    let docs = fs::read_to_string(in_repository("docs/monitoring.md")).unwrap();
    let parts_of_histograms = |name: &&str| ["_bucket", "_sum", "_count"].iter().any(|end| name.ends_with(end));
    let differences: Vec<_> = metric_names(&docs).symmetric_difference(&served).copied().collect();
    let is_histogram = |name: &&str| served.contains(format!("{name}_bucket").as_str());
    assert!(differences.iter().all(|name| parts_of_histograms(name) || is_histogram(name)), "{differences:?}");
}

#[test]
fn a_stopping_server_is_alive_but_not_ready_and_tells_its_watchers() {
    let mut cluster = servers(1).env("QUORON_AGENT_STOP_WAIT", "60s").start();
    define(&cluster, [shell_task("slow", HELD)]);
    cluster.start_run("slow");
    wait_for("the step", || cluster.run("slow", 1).state() == RunState::Running);
    wait_until_held(&cluster, "slow.1.1");
    let server = &cluster.servers[0];
    wait_for_readiness(server, true);
    let endpoint = tonic::transport::Endpoint::new(format!("http://{}", server.address())).unwrap();
    let mut changes = block_on(async {
        let mut client = HealthClient::new(endpoint.connect().await.unwrap());
        client.watch(HealthCheckRequest::default()).await.unwrap().into_inner()
    });
    let mut next = || block_on(async { tokio::time::timeout(PATIENCE, changes.message()).await }).unwrap().unwrap();
    assert_eq!(next().unwrap().status(), ServingStatus::Serving);

    server.begin_termination();
    assert_eq!(next().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(get(server, "/readyz", None), (503, "not ready: the server is stopping\n".to_owned()));
    assert_eq!(get(server, "/healthz", None).0, 200);
    release(&cluster);
    assert!(cluster.servers[0].wait().success());
}
