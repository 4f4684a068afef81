//! The files under `config/`, and `scripts/cluster`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use quoron_tests::{Port, Sandbox, default_binary, is_alive, run, wait_for, wait_for_some};

use crate::support::*;

fn wait_for_the_examples(quoron: impl Fn() -> Command) {
    for task in ["hello", "count-visits"] {
        wait_for(&format!("{task} to run by itself"), || {
            run(quoron().args(["runs", task, "-o", "json"])).stdout.contains("RUN_STATE_SUCCEEDED")
        });
    }
}

#[test]
fn the_example_tasks_run_on_a_server_that_has_no_token_or_data_folder_set() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    let address = port.address().to_string();
    let mut serve = sandbox.quoron();
    serve.args(["serve", "--config", &in_repository("config/quoron.toml"), "--listen", &address]);
    serve.args(["--tasks", &in_repository("config/tasks.yaml"), "--datasource", "default=sqlite:example.db"]);
    let mut server = sandbox.process("server", serve);
    server.spawn();

    let quoron = || {
        let mut command = sandbox.quoron();
        command.env("QUORON_ADDR", &address);
        command
    };
    wait_for_the_examples(quoron);
    run(quoron().args(["run", "--wait", "--selector", "set=examples"])).success();
    assert_mentions(&run(quoron().arg("list")).success(), &["hello", "count-visits", "tidy-up", "succeeded"]);
    assert_mentions(&run(quoron().args(["logs", "-f", "hello"])).success(), &["Hello, world"]);

    let secret = sandbox.path(".local/state/quoron/secret");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(secret.parent().unwrap()), mode(&secret)), (0o700, 0o600));
    assert_eq!(run(quoron().args(["token", "show"])).success(), fs::read_to_string(secret).unwrap());
}

#[test]
fn the_cluster_script_runs_three_servers_until_it_is_stopped() {
    let sandbox = Sandbox::default();
    let mut command = Command::new(in_repository("scripts/cluster"));
    command.env("QUORON_BIN", fs::canonicalize(default_binary()).unwrap());
    command.env("TMPDIR", sandbox.path("")).current_dir(sandbox.path(""));
    let mut script = sandbox.process("script", command);
    script.spawn();
    let printed = wait_for_some("the instructions", || Some(script.log()).filter(|text| text.contains("Ctrl-C")));

    let variables = printed.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    wait_for_the_examples(|| {
        let mut command = sandbox.quoron();
        command.envs(variables.clone());
        command
    });
    let pids: Vec<u32> = printed.split(", ").filter_map(|part| part.strip_prefix("pid ")?.parse().ok()).collect();
    assert_eq!(pids.iter().filter(|pid| is_alive(**pid)).count(), 3, "{printed}");

    script.terminate();
    assert!(!pids.into_iter().any(is_alive));
}
