//! Many fires through many failovers, and many agents.

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use prost_types::Timestamp;
use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message as Heard;
use quoron_proto::agent::link_service_client::LinkServiceClient;
use quoron_proto::agent::{AttachRequest, Hello, Profile, Renew};
use quoron_proto::v1::{AgentState, RunState};
use quoron_tests::{SECRET, block_on, wait_for};
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::support::*;

#[test]
fn a_hundred_tasks_a_second_lose_and_double_nothing_while_leaders_are_killed() {
    const KILLS: usize = 5;
    let mut cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("worker", &[], &[]);
    let end = Timestamp { nanos: 0, ..(SystemTime::now() + Duration::from_secs(10)).into() };
    let script = r#"echo "$QUORON_TASK $QUORON_SCHEDULED_TIME" >> trace"#;
    let task = |index| {
        let fields = json!({"overlap": "queue", "end": end.to_string()});
        with(scheduled_task(&format!("tick-{index}"), "* * * * * *", script), fields)
    };
    let applied = cluster.apply(&json!({"tasks": Vec::from_iter((0..100).map(task))}).to_string());
    let first: Timestamp = applied["changes"][0]["nextFireTime"].as_str().unwrap().parse().unwrap();
    let fires: Vec<_> = (first.seconds..=end.seconds).map(|seconds| Timestamp { seconds, nanos: 0 }).collect();

    let total = 100 * fires.len();
    for kill in 1..=KILLS + 1 {
        let goal = total * kill / (KILLS + 1);
        wait_for("further steps", || cluster.sandbox.read("trace").lines().count() >= goal);
        if kill <= KILLS {
            let leader = cluster.leader();
            cluster.server_mut(&leader).kill();
            cluster.server_mut(&leader).start();
        }
    }
    wait_for("the last results", || matches!(cluster.status(), status if status.running + status.queued == 0));

    let mut executed: BTreeMap<String, Vec<Timestamp>> = BTreeMap::new();
    for (task, time) in cluster.sandbox.read("trace").lines().map(|line| line.split_once(' ').unwrap()) {
        executed.entry(task.to_owned()).or_default().push(time.parse().unwrap());
    }
    assert_eq!(executed.len(), 100);
    for (task, times) in executed {
        assert_eq!(times, fires, "{task}");
        let runs = cluster.runs(&task);
        assert_eq!(runs.iter().rev().map(|run| run.scheduled_time.unwrap()).collect::<Vec<_>>(), fires, "{task}");
        for run in runs {
            assert_eq!((run.state(), run.attempts, run.steps.len()), (RunState::Succeeded, 1, 1), "{run:#?}");
        }
    }
}

/// Says hello, and renews until the server goes away.
async fn idle_agent(name: String, address: String, grants: Arc<AtomicUsize>) -> Option<()> {
    let (sender, requests) = unbounded_channel();
    let say = |message| sender.send(AttachRequest { message: Some(message) }).ok();
    let lease = Duration::from_secs(60).try_into().ok();
    let profile = Profile { instance: name.clone(), session: name.clone(), name, lease, ..Profile::default() };
    say(Said::Hello(Box::new(Hello { profile: Some(profile), ..Hello::default() })))?;
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(requests));
    request.metadata_mut().insert("authorization", format!("Bearer {SECRET}").parse().unwrap());
    let mut client = LinkServiceClient::connect(format!("http://{address}")).await.ok()?;
    let mut responses = client.attach(request).await.ok()?.into_inner();
    for sequence in 1.. {
        say(Said::Renew(Renew { sequence }))?;
        let answer = responses.message().await.ok()??.message;
        assert_matches!(answer, Some(Heard::Grant(_)));
        grants.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    None
}

#[test]
fn two_hundred_idle_agents_renew_without_a_write() {
    // Plain links do not dial again, so no election may come between.
    let cluster = servers_without_agents(3).env("QUORON_RAFT_ELECTION_TIMEOUT", "2s").start();
    let _real = cluster.start_agent("real", &[], &[]);
    let grants: Vec<Arc<AtomicUsize>> = (0..200).map(|_| Arc::default()).collect();
    block_on(async {
        for (index, grants) in grants.iter().enumerate() {
            tokio::spawn(idle_agent(format!("idle-{index}"), cluster.servers[index % 3].address(), grants.clone()));
        }
    });
    let renew = |times| {
        let goals: Vec<_> = grants.iter().map(|grants| (grants, grants.load(Ordering::Relaxed) + times)).collect();
        wait_for("renewals", || goals.iter().all(|(grants, goal)| grants.load(Ordering::Relaxed) >= *goal));
    };
    renew(1);
    let before = cluster.status().applied_index;
    renew(6);
    assert_eq!(cluster.agents().iter().filter(|agent| agent.state() == AgentState::Alive).count(), 201);
    assert_eq!(cluster.status().applied_index, before);
}
