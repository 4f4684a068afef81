//! Applications that serve `handler` steps: the two examples, and streams of the test's own.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use quoron_client::{Client, Error, Printer};
use quoron_proto::time::duration;
use quoron_proto::v1::StepState::{Cancelled, Lost, Succeeded, TimedOut};
use quoron_proto::v1::handler_service_client::HandlerServiceClient;
use quoron_proto::v1::{HandlerCall, HandlerRegistration, RunState, RunTasksRequest, ServeRequest, ServeResponse};
use quoron_proto::v1::{serve_request, serve_response};
use quoron_tests::{Cluster, PATIENCE, Port, Process, SECRET, Sandbox, block_on, default_binary, run};
use quoron_tests::{wait_for, wait_for_some};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

use crate::support::*;

/// Starts servers, and a replica of the Python example on the socket of each.
fn pairs(size: usize) -> (Cluster, Vec<Process>) {
    let python = in_repository("target/tools/python/bin/python");
    assert!(Path::new(&python).exists(), "{python} is missing; scripts/test makes it");
    let mut cluster = servers(size).env("QUORON_AGENT_LEASE", "4s").prepare();
    let mut replicas = Vec::new();
    for server in &mut cluster.servers {
        let socket = cluster.sandbox.path(&format!("{}.sock", server.name()));
        server.command().arg("--socket").arg(&socket);
        let mut command = Command::new(&python);
        command.arg(in_repository("config/sidecar/app.py")).current_dir(cluster.sandbox.path(""));
        command.env("PYTHONPATH", in_repository("proto")).env("QUORON_TOKEN", SECRET);
        command.env("QUORON_ADDR", format!("unix:{}", socket.display()));
        replicas.push(cluster.sandbox.process(&format!("app-{}", server.name()), command));
    }
    replicas.iter_mut().for_each(Process::spawn);
    cluster.start();
    wait_for_offers(&cluster, size);
    (cluster, replicas)
}

fn wait_for_offers(cluster: &Cluster, count: usize) {
    let offers = || cluster.agents().iter().filter(|agent| !agent.handlers.is_empty()).count();
    wait_for(&format!("{count} agents to offer handlers"), || offers() == count);
}

fn sweep(name: &str, items: &str, seconds: &str) -> Value {
    json!({"name": name, "params": {"items": items, "seconds": seconds}, "steps": [{"handler": "sweep"}]})
}

fn wait_for_line(replicas: &[Process], line: &str) -> usize {
    wait_for_some(line, || replicas.iter().position(|replica| replica.log().contains(line)))
}

#[test]
fn three_replicas_share_a_task_and_only_the_call_of_a_killed_pair_repeats() {
    let (mut cluster, mut replicas) = pairs(3);
    cluster.cli(&["apply", "-f", &in_repository("config/sidecar/tasks.yaml")]).success();
    wait_for_successes(&cluster, "sweep", 2);
    // A replica that is frozen between the two lines of a call is certain to be killed in it.
    let (victim, interrupted) = wait_for_some("a call in progress", || {
        replicas.iter().enumerate().find_map(|(index, replica)| {
            let open_call = || replica.log().lines().last()?.strip_prefix("began ").map(String::from);
            open_call()?;
            replica.freeze();
            let call = open_call();
            if call.is_none() {
                replica.thaw();
            }
            Some((index, call?))
        })
    });
    cluster.servers[victim].kill();
    replicas[victim].kill();
    let number: u64 = interrupted.split('.').nth(1).unwrap().parse().unwrap();
    let mut runs = wait_for_successes(&cluster, "sweep", number as usize + 6);
    runs.reverse();

    let logs: String = replicas.iter().map(Process::log).collect();
    let first_fire = runs[0].scheduled_time.unwrap().seconds;
    for (index, run) in runs.iter().enumerate() {
        assert_eq!((run.number, run.scheduled_time.unwrap().seconds), (index as u64 + 1, first_fire + index as i64));
        let count = |word| logs.matches(&format!("{word} sweep.{}.1 ", run.number)).count();
        assert_eq!((count("began"), count("finished")), (1 + usize::from(run.number == number), 1), "{logs}");
    }
    assert_eq!(step_states(&cluster.run("sweep", number)), [(1, Lost), (1, Succeeded)]);
    assert!(runs.iter().map(|run| &run.agent).collect::<BTreeSet<_>>().len() > 1);
}

#[test]
fn calls_have_output_changes_errors_timeouts_and_cancels() {
    let (mut cluster, replicas) = pairs(1);
    let steps = json!([{"handler": "sweep", "on_stop": "touch tidied"}]);
    let held = with(sweep("held", "1", "600"), json!({"steps": steps}));
    let slow = with(sweep("slow", "1", "600"), json!({"timeout": "3s"}));
    define(&cluster, [sweep("quick", "3", "0"), sweep("broken", "many", "0"), held, slow]);
    cluster.start_run("held");
    wait_for_line(&replicas, "began held.1.1");

    let quick = cluster.complete_run("quick");
    assert_eq!((quick.changes, quick.changes_unknown), (3, false));
    assert_eq!(quick.steps[0].output, "sweeping item 1\nsweeping item 2\nsweeping item 3\n");
    assert_mentions(&fail_run(&cluster, "broken").steps[0].error, &["ValueError", "many"]);
    assert_eq!(step_states(&fail_run(&cluster, "slow")), [(1, TimedOut)]);
    wait_for_line(&replicas, "stopped slow.1.1");
    cluster.cli(&["cancel", "held"]).success();
    let held = cluster.wait_for_state("held", 1, RunState::Cancelled);
    assert_eq!((held.steps[0].state(), held.steps[0].output.as_str()), (Cancelled, "sweeping item 1\n"));
    wait_for_line(&replicas, "stopped held.1.1");
    assert!(cluster.sandbox.path("tidied").exists());

    assert!(cluster.servers[0].terminate().success());
    cluster.servers[0].start();
    cluster.complete_run("quick");
}

#[test]
fn the_call_of_a_frozen_server_stops_before_it_is_handed_on() {
    let (cluster, replicas) = pairs(3);
    define(&cluster, [sweep("held", "1", "600")]);
    cluster.start_run("held");
    let victim = wait_for_line(&replicas, "began held.1.1 attempt 1");
    cluster.servers[victim].freeze();
    assert_ne!(wait_for_line(&replicas, "began held.1.1 attempt 2"), victim);
    assert_mentions(&replicas[victim].log(), &["stopped held.1.1 attempt 1", "the lease has run out"]);
    cluster.servers[victim].thaw();
    define(&cluster, [with(sweep("home", "1", "0"), json!({"agent": cluster.servers[victim].name()}))]);
    cluster.complete_run("home");
    assert_eq!(replicas.iter().map(|replica| replica.log().matches("began held").count()).sum::<usize>(), 2);
}

#[test]
fn the_rust_example_embeds_a_node_that_offers_no_processes() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    let example = in_repository("target/debug/examples/embedded");
    assert!(Path::new(&example).exists(), "{example} is missing; run `cargo build --examples`");
    let (address, mut command) = (port.address().to_string(), Command::new(example));
    command.args([&address, "data"]).current_dir(sandbox.path(""));
    let mut application = sandbox.process("embedded", command);
    application.spawn();
    let cli =
        |arguments: &[&str]| run(sandbox.quoron().args(["--addr", &address, "--data-dir", "data"]).args(arguments));
    wait_for("a greeting", || cli(&["logs", "greeting"]).stdout.contains("hello, world"));
    let agents = cli(&["agents", "-o", "json"]).success();
    assert!(agents.contains("\"handler\"") && !agents.contains("\"shell\""), "{agents}");
}

/// A stream that answers nothing, and ends when it is dropped.
#[derive(Debug)]
struct Deaf {
    responses: Streaming<ServeResponse>,
    _requests: mpsc::Sender<ServeRequest>,
}

fn register(client: &Client, names: &[&str]) -> Result<Deaf, Error> {
    let registration = HandlerRegistration { handlers: names.iter().map(|&name| name.to_owned()).collect() };
    let request = ServeRequest { message: Some(serve_request::Message::Registration(registration)) };
    block_on(client.open(|connection| {
        let (_requests, receiver) = mpsc::channel(1);
        _requests.try_send(request.clone()).unwrap();
        async move {
            let response = HandlerServiceClient::new(connection).serve(ReceiverStream::new(receiver)).await?;
            Ok(response.map(|responses| Deaf { responses, _requests }))
        }
    }))
}

/// Reads up to the next call, and tells when the lease before it ends.
fn next_call(stream: &mut Deaf) -> (HandlerCall, Instant) {
    let mut lease_end = Instant::now();
    loop {
        let response = block_on(async { tokio::time::timeout(PATIENCE, stream.responses.message()).await });
        match response.unwrap().unwrap().unwrap().message.unwrap() {
            serve_response::Message::Lease(lease) => lease_end = Instant::now() + duration(lease.duration),
            serve_response::Message::Call(call) => return (call, lease_end),
            serve_response::Message::Cancel(cancel) => panic!("{cancel:?}"),
        }
    }
}

#[test]
fn a_broken_stream_loses_its_call_after_its_lease_and_a_deaf_one_is_ended() {
    let cluster = servers(1).env("QUORON_AGENT_KILL_GRACE", "200ms").start();
    let client = cluster.client();
    let mut first = register(&client, &["sweep"]).unwrap();
    define(&cluster, [sweep("held", "1", "1")]);
    let asked = Instant::now();
    cluster.start_run("held");
    let (call, _) = next_call(&mut first);
    let mut second = register(&client, &["sweep"]).unwrap();
    drop(first);
    let (repeat, lease_end) = next_call(&mut second);
    assert!(asked.elapsed().as_secs() >= 2 && lease_end > Instant::now());
    assert_eq!((&repeat.idempotency_key, repeat.attempt), (&call.idempotency_key, 2));
    assert!(repeat.fence > call.fence);

    cluster.cli(&["cancel", "held"]).success();
    let run = cluster.wait_for_state("held", 1, RunState::Cancelled);
    assert_eq!(step_states(&run), [(1, Lost), (1, Cancelled)]);
    let ending = block_on(second.responses.filter_map(Result::err).next()).unwrap();
    assert_mentions(ending.message(), &["kill_grace"]);
    wait_for_offers(&cluster, 0);
}

#[test]
fn a_server_that_restarts_after_a_crash_outwaits_the_leases_that_it_gave() {
    let mut cluster = servers(1).start();
    let mut first = register(&cluster.client(), &["sweep"]).unwrap();
    define(&cluster, [sweep("held", "1", "1")]);
    cluster.start_run("held");
    let (_, lease_end) = next_call(&mut first);
    cluster.servers[0].kill();
    cluster.servers[0].start();
    let (repeat, _) = next_call(&mut register(&cluster.client(), &["sweep"]).unwrap());
    assert!(repeat.attempt == 2 && Instant::now() > lease_end);
}

/// Serves a handler with the Rust client.
fn serve<F>(
    cluster: &Cluster,
    name: &'static str,
    handle: impl Fn(HandlerCall, Printer) -> F + Send + Sync + 'static,
) -> JoinSet<Error>
where
    F: Future<Output = Result<Option<u64>, String>> + Send + 'static,
{
    let (client, mut serving) = (cluster.client(), JoinSet::new());
    block_on(async { serving.spawn(async move { client.serve_handlers(&[name], handle).await }) });
    serving
}

#[test]
fn a_burst_of_calls_is_shared_by_two_streams_and_each_comes_once() {
    let cluster = servers(1).start();
    let (sender, calls) = std::sync::mpsc::channel();
    let _serving = [0, 1].map(|stream| {
        let sender = sender.clone();
        serve(&cluster, "sweep", move |call, _| {
            sender.send((stream, call.task)).unwrap();
            async { Ok(None) }
        })
    });
    define(&cluster, ["first", "second"].map(|name| sweep(name, "0", "0")));
    let mut answered = BTreeSet::new();
    wait_for("both streams to be open", || {
        let runs = cluster
            .call(|client| {
                client.run_tasks(RunTasksRequest { names: vec!["first".into(), "second".into()], ..Default::default() })
            })
            .unwrap()
            .runs;
        runs.iter().for_each(|run| drop(cluster.wait_for_state(&run.task, run.number, RunState::Succeeded)));
        answered.extend(calls.try_iter().map(|(stream, _)| stream));
        answered.len() == 2
    });
    let names: Vec<String> = (0..1000).map(|number| format!("t{number}")).collect();
    define(&cluster, names.iter().map(|name| sweep(name, "0", "0")));
    cluster.call(|client| client.run_tasks(RunTasksRequest { names: names.clone(), ..Default::default() })).unwrap();
    for name in &names {
        assert_eq!(step_states(&cluster.wait_for_state(name, 1, RunState::Succeeded)), [(1, Succeeded)]);
    }
    let (streams, tasks): (BTreeSet<_>, Vec<_>) = calls.try_iter().unzip();
    assert_eq!((streams.len(), tasks.len()), (2, names.len()));
}

#[test]
fn secrets_reach_a_call_and_are_masked_in_its_long_output_and_error() {
    let cluster = servers(1).env("QUORON_SECRETS_KEY", "open-sesame").start();
    let _serving = serve(&cluster, "leak", async |call, printer| {
        printer.print(format!("{}\n", call.params["KEY"]).repeat(200_000)).await;
        Err(call.params["KEY"].repeat(5000))
    });
    define(&cluster, [json!({"name": "leak", "steps": [{"handler": "leak", "secrets": ["KEY"]}]})]);
    let error = &fail_run(&cluster, "leak").steps[0].error;
    assert!(error.contains("***") && !error.contains("open"), "{error}");
    assert!(cluster.cli(&["logs", "leak"]).success() == "***\n".repeat(200_000));
}

#[test]
fn registrations_that_cannot_be_served_are_refused() {
    let refusal = |client: &Client, names: &[&str]| register(client, names).unwrap_err();
    let bare = servers_without_agents(1).start();
    assert_mentions(&refusal(&bare.client(), &["sweep"]).to_string(), &["--no-agent"]);

    let cluster = servers(1).start();
    let client = cluster.client();
    assert_mentions(&refusal(&client, &[]).to_string(), &["names no handler"]);
    assert_mentions(&refusal(&client, &["two words"]).to_string(), &["two words"]);
    let names: Vec<String> = (0..1024).map(|number| format!("h{number}")).collect();
    let mut streams = vec![register(&client, &Vec::from_iter(names.iter().map(String::as_str))).unwrap()];
    assert_mentions(&refusal(&client, &["more"]).to_string(), &["1024 handlers"]);
    streams.extend((1..256).map(|_| register(&client, &["h0"]).unwrap()));
    assert_eq!(refusal(&client, &["h0"]).code(), Code::ResourceExhausted);
}

#[test]
fn a_server_raises_its_limit_on_open_files_and_steps_keep_theirs_and_huge_pages() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    let (address, mut command) = (port.address().to_string(), Command::new("bash"));
    command.args(["-c", r#"ulimit -Sn 200 && exec "$@""#, "bash"]).arg(default_binary()).env_clear();
    command.args(["serve", "--listen", &address, "--data-dir", "data", "--tasks", "tasks.yaml"]);
    command.current_dir(sandbox.path(""));
    let script = "echo $(ulimit -Sn) $(grep THP_enabled /proc/self/status) >> limit";
    sandbox.write(
        "tasks.yaml",
        &format!("tasks: [{{name: limit, schedule: '@every 1s', steps: [{{shell: '{script}'}}]}}]"),
    );
    let mut server = sandbox.process("server", command);
    server.spawn();
    wait_for("the step", || !sandbox.read("limit").is_empty());
    let own = std::fs::read_to_string("/proc/self/status").unwrap();
    let huge_pages = own.lines().find_map(|line| line.strip_prefix("THP_enabled:")).unwrap().trim();
    assert!(sandbox.read("limit").starts_with(&format!("200 THP_enabled: {huge_pages}\n")));
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.pid())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().next(), line.split_whitespace().nth(1));
}
