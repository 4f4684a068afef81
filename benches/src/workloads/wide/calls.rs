//! Each RPC of the API, with its request as JSON.

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use quoron_client::{Client, Connection, Timeouts};
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::reflect::descriptor;
use quoron_proto::v1::Task;
use quoron_tests::{Cluster, SECRET, block_on};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::Kind::{self, One, Other, Page};
use super::{Stage, bulk};
use crate::PATIENCE;

/// A pass leaves the tasks as it found them. A title begins with the RPC's name.
const CALLS: &[(&str, Kind, &str)] = &[
    ("GetTask", One, r#"{"name": "subject"}"#),
    ("ListTasks", Page, "{}"),
    ("ListTasks by a rare label", Page, r#"{"selector": "rare"}"#),
    ("ListTasks by a common label", Page, r#"{"selector": "stored"}"#),
    ("ListTasks without a common label", Page, r#"{"selector": "!stored"}"#),
    ("ListTasks by a part of the name", Page, r#"{"namePart": "subj"}"#),
    ("ListTasks that fail", Page, r#"{"condition": "TASK_CONDITION_FAILING"}"#),
    ("ListTasks that are inactive", Page, r#"{"condition": "TASK_CONDITION_INACTIVE"}"#),
    ("CreateTask", Other, r#"{"task": {"name": "new", "steps": [{"shell": "true"}]}}"#),
    ("UpdateTask", Other, r#"{"task": {"name": "new", "description": "changed"}}"#),
    ("DeactivateTask", Other, r#"{"name": "new"}"#),
    ("ActivateTask", Other, r#"{"name": "new"}"#),
    ("LinkTasks", Other, r#"{"parent": "child", "child": "new"}"#),
    ("UnlinkTasks", Other, r#"{"parent": "child", "child": "new"}"#),
    ("ApplyTasks of one", Other, r#"{"tasks": [{"name": "new", "steps": [{"shell": ":"}]}], "pools": {"pool": "1"}}"#),
    ("ChangeTasks of one", Other, r#"{"action": "TASK_ACTION_DEACTIVATE", "names": ["new"]}"#),
    ("DeleteTask", Other, r#"{"name": "new"}"#),
    ("ListPools", Page, "{}"),
    ("DeletePool", Other, r#"{"name": "pool"}"#),
    ("RunTasks", Other, r#"{"names": ["stuck"]}"#),
    ("CancelRun", Other, r#"{"task": "stuck"}"#),
    ("RetryRun", Other, r#"{"task": "stuck", "number": 1}"#),
    ("CancelRun after a retry", Other, r#"{"task": "stuck"}"#),
    ("BackfillTask", Other, r#"{"task": "loose", "from": "2020-01-01", "to": "2020-01-01"}"#),
    ("GetRun", One, r#"{"task": "subject"}"#),
    ("WaitRun", One, r#"{"task": "subject", "number": 1}"#),
    ("ListRuns", Page, r#"{"task": "subject"}"#),
    ("ReadOutput", One, r#"{"task": "parent"}"#),
    ("ListDaySummaries", Page, r#"{"task": "subject"}"#),
    ("TruncateJournals of one", Other, r#"{"names": ["loose"], "keep": 0}"#),
    ("ExplainTask", One, r#"{"task": "subject"}"#),
    ("ExplainTask for its first fire", One, r#"{"task": "subject", "at": "2023-11-14T22:14:00Z"}"#),
    ("CheckTasks", Page, "{}"),
    ("GetDurations", One, r#"{"task": "subject"}"#),
    ("GetOverview", Page, "{}"),
    ("GetGraph", Page, "{}"),
    ("GetDay", Page, r#"{"date": "TODAY"}"#),
    ("WatchEvents, to its first answer", One, "{}"),
    ("ListAgents", Page, "{}"),
    ("DrainAgent", Other, r#"{"name": "a", "undo": true}"#),
    ("CreateToken", Other, r#"{"name": "token", "role": "ROLE_VIEWER"}"#),
    ("ListTokens", Page, "{}"),
    ("RevokeToken", Other, r#"{"name": "token"}"#),
    ("ListAuditEntries", Page, "{}"),
    ("CreateSignInCode", Other, "{}"),
    ("StartSession", Other, "{}"),
    ("EndSession", Other, "{}"),
    ("GetCaller", One, "{}"),
    ("GetCluster", One, "{}"),
    ("GetSettings", One, "{}"),
    ("UpdateSettings", Other, r#"{"settings": {"concurrent": 1024}}"#),
    ("Pause", Other, "{}"),
    ("Resume", Other, "{}"),
    ("RemoveServer, validated only", Other, r#"{"name": "c", "validateOnly": true}"#),
];

const EXCLUDED: [(&str, &str); 1] = [("Serve", "it never ends; W7 measures it")];

pub fn check_coverage() -> Result<()> {
    let titles = CALLS.iter().map(|(title, ..)| *title).chain(bulk::CALLS).chain(EXCLUDED.map(|(name, _)| name));
    let known: Vec<_> = titles.map(name_in).collect();
    let mut missing: Vec<_> = methods().iter().map(|method| method.name().to_owned()).collect();
    missing.retain(|name| !known.contains(&name.as_str()));
    ensure!(missing.is_empty(), "neither timed nor excluded: {}", missing.join(", "));
    Ok(())
}

pub fn time_all(stage: &mut Stage) {
    for (title, kind, request) in CALLS {
        let request = request.replace("TODAY", &Utc::now().date_naive().to_string());
        let caller = stage.caller.clone();
        stage.time(title, *kind, |_| caller.call(title, &request));
    }
}

/// Calls any RPC by name, and reads its answers without looking into them.
#[derive(Clone)]
pub struct Caller(Client);

impl Caller {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let timeouts = Timeouts { call: PATIENCE, silence: PATIENCE, ..Timeouts::default() };
        Ok(Self(Client::with_timeouts(&cluster.addresses(), Some(SECRET.to_owned()), timeouts)?))
    }

    pub fn call(&self, title: &str, request: &str) -> Result<()> {
        let name = name_in(title);
        let method = methods().into_iter().find(|method| method.name() == name).context("no such RPC")?;
        let request = DynamicMessage::deserialize(method.input(), &mut serde_json::Deserializer::from_str(request))?;
        let path = PathAndQuery::try_from(format!("/{}/{name}", method.parent_service().full_name()))?;
        let attempt = |connection| {
            let (request, path) = (Request::new(request.clone()), path.clone());
            async move {
                let mut grpc = Grpc::<Connection>::new(connection).max_decoding_message_size(MAX_REQUEST_BYTES);
                grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
                // A single answer is a stream of one.
                let mut answers = grpc.server_streaming(request, path, ProstCodec::<_, ()>::default()).await?;
                while answers.get_mut().message().await?.is_some() && name != "WatchEvents" {}
                Ok(answers.map(drop))
            }
        };
        Ok(block_on(self.0.open(attempt))?)
    }
}

fn methods() -> Vec<MethodDescriptor> {
    descriptor::<Task>().parent_pool().services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

fn name_in(title: &str) -> &str {
    title.split([' ', ',']).next().unwrap_or(title)
}

#[test]
fn every_call_is_timed_or_excluded() {
    check_coverage().unwrap();
}
