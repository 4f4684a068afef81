//! How long a follower takes to serve each page of the console.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use quoron_proto::v1::{StartSessionRequest, Step, Task};
use quoron_tests::Cluster;

use super::Scale;
use super::packing::pipeline;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::systems::SERVERS;
use crate::systems::applied_graph::{AppliedGraph, Watch};
use crate::systems::quoron::apply;

/// Each page's title, path, a text that it must show, and its goal in milliseconds.
const PAGES: [(&str, &str, &str, f64); 8] = [
    ("overview", "", "stored-", 100.0),
    ("tasks", "/tasks", "job-0", 100.0),
    ("tasks, searched for the last", "/tasks?search=stored-999", "stored-999", 100.0),
    ("tasks, by a label that one has", "/tasks?labels=number%3D999", "stored-999", 100.0),
    ("a task", "/task?name=job-0", "job-0", 100.0),
    ("the editor", "/edit?name=job-0", "job-0", 100.0),
    ("the graph", "/graph", "job-299", 200.0),
    ("history, with the graph", "/history", "job-299", 200.0),
];

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let cluster = Cluster::builder(SERVERS).datasource("default", "sqlite:empty.db").start();
    let task = Task { steps: vec![Step { sql: "SELECT 1".to_owned(), ..Step::default() }], ..Task::default() };
    AppliedGraph::new(&cluster, scale, &pipeline(0, 24).0.graph, |_| task.clone())?.pass(Watch::Quietly)?;
    let stored = |number: u32| Task {
        name: format!("stored-{number}"),
        schedule: "@yearly".to_owned(),
        labels: [("number".to_owned(), number.to_string())].into(),
        ..task.clone()
    };
    apply(&cluster, (0..scale.pick(100_000, 1000)).map(stored).collect())?;
    let session = cluster.call(|client| client.start_session(StartSessionRequest::default()))?.text;
    let address = cluster.server(&cluster.follower()).address();
    // The follower has caught up with the tasks once it knows the session.
    fetch(&address, &session, "/tasks")?;

    for (title, path, expected, goal) in PAGES {
        let start = Instant::now();
        let page = fetch(&address, &session, path)?;
        let metric = Metric { title, unit: "ms", goal: Goal::AtMost(Bound::Fixed(goal)) };
        figures.record(metric, Subject::Quoron, 1000.0 * start.elapsed().as_secs_f64());
        ensure!(page.starts_with("HTTP/1.1 200") && page.contains(expected), "{title} lacks {expected}:\n{page}");
    }
    Ok(())
}

pub fn fetch(address: &str, session: &str, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    let headers = format!("host: {address}\r\ncookie: quoron_session={session}\r\nconnection: close");
    stream.write_all(format!("GET /console{path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
    let mut page = String::new();
    stream.read_to_string(&mut page)?;
    Ok(page)
}
