//! Tokens, roles, the audit record, the rotation of the secret, and events.

use quoron_tests::{Cluster, Grpcurl, SECRET, run, wait_for};
use serde_json::{Value, json};

use crate::support::*;

const ROLES: [&str; 4] = ["viewer", "operator", "admin", "agent"];

pub fn token(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    cluster.cli(&[&["token", "create", name], flags].concat()).success().trim().to_owned()
}

/// The least role for each call, and whether a token with a prefix may make it. A new call fails the test until it is here.
fn rule(method: &str) -> (&'static str, bool) {
    match method.rsplit('.').next().unwrap() {
        "GetTask" | "ListTasks" | "ListPools" | "GetRun" | "WaitRun" | "ListRuns" | "ReadOutput"
        | "ListDaySummaries" | "GetCluster" | "GetSettings" | "ListAgents" | "WatchEvents" | "ExplainTask"
        | "CheckTasks" | "GetDurations" | "GetOverview" | "GetGraph" | "GetDay" | "CreateSignInCode"
        | "StartSession" | "EndSession" | "GetCaller" => ("viewer", true),
        "ActivateTask" | "DeactivateTask" | "ChangeTasks" | "RunTasks" | "BackfillTask" | "RetryRun" | "CancelRun" => {
            ("operator", true)
        }
        // Without a task's name these are for the whole cluster.
        "Pause" | "Resume" | "DrainAgent" => ("operator", false),
        "CreateTask" | "UpdateTask" | "DeleteTask" | "ApplyTasks" | "LinkTasks" | "UnlinkTasks"
        | "TruncateJournals" => ("admin", true),
        "DeletePool" | "UpdateSettings" | "CreateToken" | "ListTokens" | "RevokeToken" | "ListAuditEntries"
        | "RemoveServer" | "TransferLeadership" | "CreateBackup" => ("admin", false),
        "Serve" => ("agent", false),
        other => panic!("say who may call {other}"),
    }
}

#[test]
fn every_call_found_by_reflection_is_checked_against_each_role() {
    let cluster = servers(1).start();
    let mut tokens = ROLES.map(|role| (role, token(&cluster, role, &["--role", role]))).to_vec();
    tokens.push(("team", token(&cluster, "team", &["--role", "admin", "--prefix", "team/"])));
    let grpcurl = Grpcurl::new(&cluster.servers[0].address());
    for method in grpcurl.methods("quoron.") {
        let (least, takes_prefix) = rule(&method);
        // A watch would not end by itself.
        let request = if method.ends_with("WatchEvents") { json!({"resume_token": "none"}) } else { json!({}) };
        assert_mentions(&grpcurl.call(&method, &request).failure(), &["Unauthenticated"]);
        for (role, token) in &tokens {
            let may = match *role {
                "team" => takes_prefix,
                role => role == least || role == "admin" || (role, least) == ("operator", "viewer"),
            };
            let answer = grpcurl.clone().token(Some(token)).call(&method, &request).stderr;
            // An empty name lies outside any prefix, which shows that the call reached the engine.
            let is_denied =
                answer.contains("PermissionDenied") && !(may && answer.contains("not for the whole cluster"));
            assert_eq!(
                (!is_denied, answer.contains("Unauthenticated")),
                (may, false),
                "{role} calling {method}: {answer}"
            );
        }
    }
    let delete = json!({"action": "TASK_ACTION_DELETE", "selector": "any"});
    let refusal = grpcurl.clone().token(Some(&tokens[1].1)).call("quoron.v1.TaskService.ChangeTasks", &delete);
    assert_mentions(&refusal.failure(), &["needs the role admin"]);
    let peers = grpcurl.flags(&["-import-path", &in_repository("proto"), "-proto", "quoron/internal/v1/raft.proto"]);
    let refusal = peers.token(Some(&tokens[2].1)).call("quoron.internal.v1.RaftService.Greet", &json!({}));
    assert_mentions(&refusal.failure(), &["only the cluster's servers"]);
}

#[test]
fn a_token_is_confined_recorded_and_can_be_ended() {
    let cluster = servers(3).start();
    define(&cluster, [shell_task("team/a", "true"), shell_task("other", "true")]);
    let text = token(&cluster, "team", &["--role", "operator", "--prefix", "team/"]);
    let team = || {
        let mut command = cluster.quoron();
        command.env("QUORON_TOKEN", &text).env("QUORON_ADDR", cluster.server(&cluster.follower()).address());
        command
    };
    assert_eq!(run(team().args(["list", "-o", "json"])).json()["tasks"].as_array().unwrap().len(), 1);
    assert_mentions(&run(team().args(["logs", "other"])).failure(), &["tasks that start with \"team/\""]);
    let mut watch = team();
    watch.args(["events", "-o", "json"]);
    let mut watcher = cluster.sandbox.process("watcher", watch);
    watcher.spawn();
    wait_for("the watch to begin", || watcher.log().contains("resumeToken"));
    cluster.complete_run("other");
    run(team().args(["run", "--wait", "team/a"])).success();
    wait_for("the team's event", || watcher.log().contains("EVENT_KIND_RUN_ENDED"));

    let entry = &cluster.cli_json(&["audit", "-n", "1"])["entries"][0];
    assert_eq!([&entry["caller"], &entry["action"], &entry["subject"]], ["team", "RunTasks", "team/a"]);
    cluster.cli(&["token", "revoke", "team"]).success();
    assert!(!watcher.wait().success());
    assert!(watcher.log().contains("revoked") && !watcher.log().contains("other"), "{}", watcher.log());

    let brief = token(&cluster, "brief", &["--role", "viewer", "--ttl", "1s"]);
    wait_for("the token to expire", || {
        run(cluster.quoron().env("QUORON_TOKEN", &brief).arg("list")).stderr.contains("expired")
    });
    let shown =
        [&["token", "list", "-o", "json"][..], &["audit"], &["export"]].map(|command| cluster.cli(command).success());
    for text_in_clear in cluster.servers.iter().map(|server| server.log()).chain(shown) {
        assert!([SECRET, &text, &brief].iter().all(|secret| !text_in_clear.contains(secret)));
    }
}

#[test]
fn the_secret_is_changed_without_an_outage() {
    let mut cluster = servers(3).start();
    let admin = token(&cluster, "admin", &["--role", "admin"]);
    let as_admin = |cluster: &Cluster, token: &str| {
        run(cluster.quoron().env("QUORON_TOKEN", token).args(["cluster", "status", "-o", "json"]))
    };
    for (own, extra) in [(SECRET, "new-secret"), ("new-secret", SECRET), ("new-secret", "")] {
        for place in 0..3 {
            let server = &mut cluster.servers[place];
            server.terminate();
            server.command().env("QUORON_SECRET", own).env("QUORON_EXTRA_SECRET", extra);
            server.spawn();
            wait_for("the server to answer through the leader", || {
                let mut command = cluster.quoron();
                command.env("QUORON_ADDR", cluster.servers[place].address()).env("QUORON_TOKEN", &admin);
                run(command.arg("list")).status.success()
            });
        }
    }
    assert_eq!(as_admin(&cluster, "new-secret").json()["servers"].as_array().unwrap().len(), 3);
    assert_mentions(&as_admin(&cluster, SECRET).failure(), &["not valid"]);
}

#[test]
fn the_event_stream_goes_on_across_a_failover_with_nothing_lost_or_repeated() {
    let mut cluster = servers(3).start();
    let mut watch = cluster.quoron();
    watch.args(["events", "-o", "json"]);
    let mut watcher = cluster.sandbox.process("watcher", watch);
    watcher.spawn();
    wait_for("the watch to begin", || watcher.log().contains("resumeToken"));
    create(&cluster, "before");
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    create(&cluster, "after");
    wait_for("the last event", || watcher.log().contains("\"after\""));

    let responses: Vec<Value> = watcher.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let events: Vec<&Value> = responses.iter().filter_map(|response| response["events"].as_array()).flatten().collect();
    let sequences: Vec<u64> = events.iter().map(|event| event["sequence"].as_str().unwrap().parse().unwrap()).collect();
    assert!(sequences.windows(2).all(|pair| pair[1] == pair[0] + 1), "{sequences:?}");
    assert_eq!(events.iter().filter_map(|event| event["task"].as_str()).collect::<Vec<_>>(), ["before", "after"]);
}
