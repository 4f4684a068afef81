//! Backups, restores, recovery from lost quorum, and a full disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use quoron_proto::v1::{CreateTokenRequest, DropReason, Role, RunState};
use quoron_tests::{Cluster, Outcome, PATIENCE, SECRET, block_on, run, wait_for};
use serde_json::json;

use crate::support::*;

/// Runs a command on the first server's data folder.
fn offline(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    run(cluster.quoron().args(arguments).arg("--data-dir").arg(cluster.servers[0].data_dir()))
}

/// Runs `quoron` through a shell script, which has it as "$@".
fn through_shell(script: &str, quoron: &Command) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", script, "bash"]).arg(quoron.get_program()).args(quoron.get_args());
    for (name, value) in quoron.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.current_dir(quoron.get_current_dir().unwrap());
    shell
}

/// No file can grow past this size, and a write that tries fails as on a full disk.
fn with_little_room(kibibytes: u32, quoron: &Command) -> Command {
    through_shell(&format!(r#"trap '' XFSZ; ulimit -f {kibibytes}; exec "$@""#), quoron)
}

/// Starts a server without the `--peers` that it was prepared with.
fn serve(cluster: &mut Cluster, name: &str, flags: &[&str]) {
    let mut command = cluster.sandbox.quoron();
    let server = cluster.server_mut(name);
    command.args(["serve", "--name", name, "--listen", &server.address()]).args(flags);
    command.arg("--data-dir").arg(server.data_dir()).env("QUORON_SECRET", SECRET);
    command.env("QUORON_RAFT_HEARTBEAT", "100ms").env("QUORON_RAFT_ELECTION_TIMEOUT", "500ms");
    *server.command() = command;
    server.start();
}

fn leftovers(cluster: &Cluster) -> usize {
    let names = fs::read_dir(cluster.sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(".quoron")).count()
}

#[test]
fn a_backup_under_load_restores_paused_and_runs_on() {
    let old = servers(3).start();
    let tasks = [shell_task("report", "echo $QUORON_RUN"), shell_task("held", HELD)];
    define(&old, tasks.into_iter().chain([scheduled_task("tick", "@every 1s", "true")]));
    old.complete_run("report");
    old.complete_run("report");
    old.wait_for_state("held", old.start_run("held"), RunState::Running);
    let ticks = wait_for_successes(&old, "tick", 1);

    let (client, written, done) = (old.client(), Mutex::new(Vec::new()), AtomicBool::new(false));
    let deadline = Instant::now() + PATIENCE;
    let acknowledged = thread::scope(|scope| {
        scope.spawn(|| {
            for index in (0..).take_while(|_| !done.load(Ordering::Relaxed) && Instant::now() < deadline) {
                let task = block_on(client.create_task(creation(&format!("written-{index:05}")))).unwrap();
                written.lock().unwrap().push(task);
            }
        });
        wait_for("writes", || written.lock().unwrap().len() >= 20);
        let acknowledged = written.lock().unwrap().len();
        run(old.quoron().env("QUORON_ADDR", old.server(&old.follower()).address()).args(["backup", "saved"])).success();
        done.store(true, Ordering::Relaxed);
        acknowledged
    });
    let file = old.sandbox.path("saved");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    // The old cluster goes on past the backup.
    wait_for_successes(&old, "tick", old.runs("tick").len() + 2);

    let mut new = servers(2).prepare();
    assert_mentions(&offline(&new, &["restore", file.to_str().unwrap()]).success(), &["--join", "quoron resume"]);
    serve(&mut new, "a", &[]);
    wait_for("the pause", || new.status().paused);
    assert_ne!(new.status().id, old.status().id);
    let restored: Vec<_> = new.tasks().into_iter().filter(|task| task.name.starts_with("written")).collect();
    assert!(restored.len() >= acknowledged && written.into_inner().unwrap().starts_with(&restored));
    assert_eq!((new.task("report"), new.runs("report")), (old.task("report"), old.runs("report")));
    assert_eq!(new.run("held", 1).state(), RunState::Uncertain);
    let journal = new.runs("tick");
    assert!(ticks.iter().all(|run| journal.contains(run)), "{journal:#?}");
    let mut dropped = journal.iter().filter_map(|run| run.dropped.as_ref());
    assert!(dropped.any(|fires| fires.reason() == DropReason::Uncertain), "{journal:#?}");

    let address = new.server("a").address();
    wait_for("the server's own address", || new.status().servers[0].address == address);
    serve(&mut new, "b", &["--join", &address]);
    wait_for("a second server", || new.status().servers.iter().filter(|server| server.lag == 0).count() == 2);
    new.cli(&["resume"]).success();
    assert_eq!(new.complete_run("report").number, 3);
    wait_for_successes(&new, "tick", journal.len() + 1);
    assert_eq!(run_numbers(&new, "held"), [1]);
}

#[test]
fn a_restore_refuses_before_it_overwrites() {
    let mut cluster = servers(1).start();
    create(&cluster, "early");
    run(&mut through_shell(r#""$@" backup - > whole"#, &cluster.quoron())).success();
    create(&cluster, "late");
    assert_mentions(&offline(&cluster, &["restore", "whole", "--force"]).failure(), &["in use"]);
    assert_mentions(&offline(&cluster, &["cluster", "recover"]).failure(), &["in use"]);
    let id = cluster.status().id;
    assert!(cluster.servers[0].terminate().success());

    let whole = fs::read(cluster.sandbox.path("whole")).unwrap();
    let mut changed = whole.clone();
    changed[whole.len() - 30] ^= 1;
    for (bytes, cause) in [(&changed[..], "checksum"), (&whole[..whole.len() - 1], "cut short"), (&[], "cut short")] {
        fs::write(cluster.sandbox.path("bad"), bytes).unwrap();
        assert_mentions(&offline(&cluster, &["restore", "bad", "--force"]).failure(), &["not a whole", cause]);
    }
    cluster.cli(&["restore", "bad", "--data-dir", "fresh"]).failure();
    assert!(!cluster.sandbox.path("fresh").exists());
    assert_mentions(&offline(&cluster, &["restore", "whole"]).failure(), &["--force"]);
    // With no server up, a backup fails, and leaves the last one as it was.
    cluster.cli(&["backup", "whole"]).failure();
    assert_eq!((fs::read(cluster.sandbox.path("whole")).unwrap(), leftovers(&cluster)), (whole, 0));
    cluster.start();
    assert_eq!((task_names(&cluster), cluster.status().id), (vec!["early".into(), "late".into()], id));

    cluster.servers[0].kill();
    assert_mentions(&offline(&cluster, &["restore", "whole", "--force"]).success(), &["replaced-1"]);
    cluster.start();
    assert_eq!(task_names(&cluster), ["early"]);
}

#[test]
fn one_survivor_of_three_becomes_a_cluster_that_others_join() {
    let mut cluster = servers(3).env("QUORON_RAFT_SNAPSHOT_AFTER_ENTRIES", "20").start();
    define(&cluster, [shell_task("report", "true")]);
    cluster.complete_run("report");
    (0..30).for_each(|index| create(&cluster, &format!("filler-{index}")));
    cluster.wait_until_healthy();
    let (before, id) = ((cluster.tasks(), cluster.runs("report")), cluster.status().id);
    cluster.servers.iter_mut().for_each(|server| server.kill());

    assert_mentions(&offline(&cluster, &["cluster", "recover"]).success(), &["--name a", "replaced-1"]);
    serve(&mut cluster, "a", &[]);
    wait_for("the pause", || cluster.status().paused);
    assert_ne!(cluster.status().id, id);
    assert_eq!((cluster.tasks(), cluster.runs("report")), before);

    let term = cluster.status().term;
    cluster.server_mut("b").start();
    wait_for("the old server to be refused", || cluster.server("b").log().contains(&cluster.status().id));
    cluster.server_mut("b").kill();
    assert_eq!((cluster.status().term, cluster.status().servers.len()), (term, 1));

    let address = cluster.server("a").address();
    for name in ["b", "c"] {
        fs::remove_dir_all(cluster.server(name).data_dir()).unwrap();
        serve(&mut cluster, name, &["--join", &address]);
    }
    cluster.wait_until_healthy();
    cluster.server_mut("a").kill();
    assert_eq!((cluster.tasks(), cluster.runs("report")), before);
    cluster.cli(&["resume"]).success();
    assert_eq!(cluster.complete_run("report").number, 2);
}

#[test]
fn a_backup_holds_no_secret() {
    let (password, step_secret) = ("password-of-a-database", "value-of-a-step-secret");
    let builder = servers(1).datasource("unused", &format!("postgres://user:{password}@127.0.0.1/unused"));
    let cluster = builder.env("QUORON_SECRETS_KEY", step_secret).start();
    let request = CreateTokenRequest { name: "reader".into(), role: Role::Viewer.into(), ..Default::default() };
    let token = cluster.call(|client| client.create_token(request)).unwrap().text;
    define(&cluster, [json!({"name": "tell", "steps": [{"shell": "echo told $KEY; exit 1", "secrets": ["KEY"]}]})]);
    fail_run(&cluster, "tell");
    cluster.cli(&["backup", "saved"]).success();

    let backup = String::from_utf8_lossy_owned(fs::read(cluster.sandbox.path("saved")).unwrap());
    assert_mentions(&backup, &["told ***", "reader"]);
    for secret in [SECRET, &token, password, step_secret] {
        assert!(!backup.contains(secret), "{secret} is in the backup");
    }
    run(cluster.quoron().env("QUORON_TOKEN", &token).args(["backup", "refused"])).failure();
    assert!(!cluster.sandbox.path("refused").exists());
}

#[test]
fn a_full_disk_is_named_and_loses_nothing_that_was_acknowledged() {
    let mut cluster = servers_without_agents(1).prepare();
    let server = &mut cluster.servers[0];
    let limited = with_little_room(1024, server.command());
    let unlimited = std::mem::replace(server.command(), limited);
    cluster.start();
    let client = quoron_client::Client::new(&cluster.addresses(), Some(SECRET.to_owned())).unwrap();
    let mut acknowledged = Vec::new();
    while cluster.servers[0].is_running() {
        let mut request = creation(&format!("written-{}", acknowledged.len()));
        request.task.as_mut().unwrap().steps[0].shell = "true;".repeat(4000);
        let server = &mut cluster.servers[0];
        let ended = async {
            while server.is_running() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        block_on(async {
            tokio::select! {
                created = client.create_task(request) => acknowledged.extend(created),
                () = ended => {}
            }
        });
        assert!(acknowledged.len() < 1000, "the limit has no effect");
    }
    assert_mentions(cluster.servers[0].log().lines().last().unwrap(), &["error: ", "is full"]);

    *cluster.servers[0].command() = unlimited;
    cluster.start();
    let tasks = cluster.tasks();
    assert!(!acknowledged.is_empty() && acknowledged.iter().all(|task| tasks.contains(task)));

    let mut backup = cluster.quoron();
    backup.args(["backup", "saved"]);
    assert_mentions(&run(&mut with_little_room(8, &backup)).failure(), &["cannot write saved", "too large"]);
    assert!(!cluster.sandbox.path("saved").exists() && leftovers(&cluster) == 0);
    run(&mut backup).success();
    cluster.servers[0].kill();
    let mut restore = cluster.quoron();
    restore.args(["restore", "saved", "--force", "--data-dir", "a-data"]);
    assert_mentions(&run(&mut with_little_room(8, &restore)).failure(), &["is full"]);
    cluster.start();
    assert!(cluster.tasks() == tasks && !cluster.status().paused);
}
