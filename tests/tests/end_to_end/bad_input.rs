//! A mistake gets a message that names its cause, and changes nothing.

use std::net::TcpListener;

use quoron_tests::{Port, Sandbox, run};

use crate::support::*;

/// Changes that come before the mistake, and must not be made either.
const SOUND_START: &str = "tasks:
  - {name: existing, steps: [{shell: edited}]}
  - {name: new, steps: [{shell: date}]}
";

#[test]
fn a_bad_task_file_is_refused_whole() {
    let cluster = servers(1).start();
    create(&cluster, "existing");
    let before = cluster.tasks();
    for (mistake, expected) in [
        ("{name: bad, schedule: '61 * * * *', steps: [{shell: date}]}", &["minute", "61"][..]),
        ("{name: bad, schedule: '0 0 30 2 *', steps: [{shell: date}]}", &["never"]),
        ("{name: bad, schedule: '@daily', timezone: Mars/Base, steps: [{shell: date}]}", &["Mars/Base"]),
        ("{name: bad, shedule: '@daily', steps: [{shell: date}]}", &["unknown", "shedule", "schedule"]),
        ("{name: new, steps: [{shell: date}]}", &["duplicate", "new"]),
        ("{name: bad, steps: []}", &["steps", "empty"]),
    ] {
        cluster.sandbox.write("bad.yaml", &format!("{SOUND_START}  - {mistake}\n"));
        let refusal = cluster.cli(&["apply", "-f", "bad.yaml"]).failure();
        assert_mentions(&refusal, &["bad.yaml:4"]);
        assert_mentions(&refusal, expected);
        assert_eq!(cluster.tasks(), before);
    }
}

#[test]
fn all_problems_of_a_large_file_are_listed_at_once() {
    let cluster = servers(1).start();
    let tasks: String = (0..200).map(|index| format!("  - {{name: task-{index}, steps: []}}\n")).collect();
    cluster.sandbox.write("bad.yaml", &format!("tasks:\n{tasks}"));
    let refusal = cluster.cli(&["apply", "-f", "bad.yaml"]).failure();
    assert_eq!(refusal.matches("step list is empty").count(), 200, "{refusal}");
}

#[test]
fn a_taken_port_is_named_and_no_data_folder_is_made() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    let _taken = TcpListener::bind(port.address()).unwrap();
    let address = port.address().to_string();
    let refusal = run(sandbox.quoron().args(["serve", "--data-dir", "data", "--listen", &address])).failure();
    assert_mentions(&refusal, &[&address, "in use"]);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn a_data_folder_in_use_is_named_and_its_server_goes_on() {
    let cluster = servers(1).start();
    define(&cluster, [shell_task("held", HELD)]);
    cluster.start_run("held");
    wait_until_held(&cluster, "held.1.1");

    let (folder, port) = (cluster.servers[0].data_dir().to_str().unwrap(), Port::reserve());
    let flags = ["serve", "--name", "a", "--data-dir", folder, "--listen", &port.address().to_string()];
    assert_mentions(&run(cluster.sandbox.quoron().args(flags)).failure(), &[folder, "in use"]);
    assert!(!cluster.servers[0].data_dir().join("secret").exists(), "the refused server made a secret");
    release(&cluster);
    assert_eq!(wait_for_successes(&cluster, "held", 1)[0].attempts, 1);
}

#[test]
fn a_bad_file_or_setting_stops_the_start() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    sandbox.write("misspelt.toml", "[scheduler]\nconcurent = 5\n");
    sandbox.write("zero.toml", "[scheduler]\nconcurrent = 0\n");
    sandbox.write("misspelt.yaml", "tasks:\n  - {name: a, stepps: []}\n");
    sandbox.write("empty.yaml", "tasks:\n  - {name: a, steps: []}\n");
    for (flags, expected) in [
        (["--config", "misspelt.toml"], ["misspelt.toml:2", "concurrent"]),
        (["--config", "zero.toml"], ["concurrent", "from 1"]),
        (["--tasks", "misspelt.yaml"], ["misspelt.yaml:2", "stepps"]),
        (["--tasks", "empty.yaml"], ["empty.yaml:2", "step list is empty"]),
        (["--tasks", "absent.yaml"], ["absent.yaml", "No such file"]),
        (["--datasource", "dwh=oracle://127.0.0.1/db"], ["dwh", "postgres"]),
    ] {
        let mut serve = sandbox.quoron();
        serve.args(["serve", "--data-dir", "data", "--listen", &port.address().to_string()]).args(flags);
        assert_mentions(&run(&mut serve).failure(), &expected);
        assert!(!sandbox.path("data").exists(), "{flags:?} left a data folder");
    }
}
