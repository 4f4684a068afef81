//! What a server is started with.

use quoron_proto::v1::GetSettingsRequest;
use quoron_tests::{Cluster, SECRET, wait_for};
use serde_json::Value;

use crate::support::*;

/// Restarts a lone server, and waits until it has done all that it does at a start.
fn restart(cluster: &mut Cluster) {
    assert!(cluster.servers[0].terminate().success());
    start(cluster);
}

fn start(cluster: &mut Cluster) {
    let starts = |cluster: &Cluster| cluster.servers[0].log().matches("ready").count();
    let before = starts(cluster);
    cluster.start();
    wait_for("the server to be ready", || starts(cluster) > before);
}

#[test]
fn each_content_of_a_task_file_is_applied_once() {
    let mut cluster = servers(1).flags(["--tasks", "tasks.yaml"]).prepare();
    let file = "tasks: [{name: edited, steps: [{shell: first}]}, {name: removed, steps: [{shell: date}]}]";
    cluster.sandbox.write("tasks.yaml", file);
    start(&mut cluster);
    assert_eq!(task_names(&cluster), ["edited", "removed"]);
    define(&cluster, [shell_task("edited", "by hand")]);
    cluster.cli(&["delete", "removed"]).success();
    let edited = cluster.tasks();
    restart(&mut cluster);
    assert_eq!(cluster.tasks(), edited);

    cluster.sandbox.write("tasks.yaml", &file.replace("first", "second"));
    restart(&mut cluster);
    assert_eq!(cluster.task("edited").steps[0].shell, "second");
}

#[test]
fn a_configured_setting_is_applied_once_and_again_when_it_is_edited() {
    let mut cluster = servers(1).flags(["--config", "quoron.toml"]).prepare();
    let settings = |cluster: &Cluster| {
        let settings = cluster.call(|client| client.get_settings(GetSettingsRequest {})).unwrap();
        (settings.concurrent(), settings.log_max_size())
    };
    cluster.sandbox.write("quoron.toml", "[scheduler]\nconcurrent = 5\nlog_max_size = 50\n");
    start(&mut cluster);
    assert_eq!(settings(&cluster), (5, 50));
    cluster.cli(&["cluster", "settings", "concurrent=6", "log_max_size=60"]).success();
    restart(&mut cluster);
    assert_eq!(settings(&cluster), (6, 60));

    cluster.sandbox.write("quoron.toml", "[scheduler]\nconcurrent = 7\nlog_max_size = 50\n");
    restart(&mut cluster);
    assert_eq!(settings(&cluster), (7, 60));
}

#[test]
fn json_logs_are_one_object_a_line_with_step_ids_and_no_secret() {
    let mut cluster = servers(1).flags(["--log-format", "json", "--log-level", "debug"]).start();
    define(&cluster, [shell_task("noisy", "echo not json; echo not json >&2")]);
    cluster.complete_run("noisy");
    assert!(cluster.servers[0].terminate().success());

    let log = cluster.servers[0].log();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(events.iter().all(|event| ["timestamp", "level", "message"].iter().all(|key| event[key].is_string())));
    assert!(events.iter().any(|event| event["step_id"] == "noisy.1.1"));
    assert!(!log.contains(SECRET));
}
