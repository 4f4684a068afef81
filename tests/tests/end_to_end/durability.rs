//! What was acknowledged survives kills, absences and damage.

use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use quoron_proto::v1::{Run, Task};
use quoron_tests::{Cluster, PATIENCE, block_on, wait_for};

use crate::support::*;

const SNAPSHOT_AFTER_ENTRIES: usize = 20;

fn compacting(size: usize) -> Cluster {
    servers(size).env("QUORON_RAFT_SNAPSHOT_AFTER_ENTRIES", &SNAPSHOT_AFTER_ENTRIES.to_string()).start()
}

/// Writes a journal, and enough entries after it for the log to be compacted several times.
fn fill(cluster: &Cluster) {
    define(cluster, [shell_task("report", "echo report $QUORON_RUN")]);
    cluster.complete_run("report");
    (0..4 * SNAPSHOT_AFTER_ENTRIES).for_each(|index| create(cluster, &format!("filler-{index}")));
    let snapshot = cluster.server(&cluster.leader()).data_dir().join("snapshots/current");
    wait_for("a snapshot", || snapshot.exists());
    cluster.complete_run("report");
}

fn contents(cluster: &Cluster) -> (Vec<Task>, Vec<Run>, String) {
    (cluster.tasks(), cluster.runs("report"), cluster.cli(&["logs", "report.1"]).success())
}

#[test]
fn killing_all_servers_amid_writes_loses_nothing_that_was_acknowledged() {
    let mut cluster = compacting(3);
    fill(&cluster);
    cluster.cli(&["deactivate", "report"]).success();
    let settings = cluster.cli_json(&["cluster", "settings", "concurrent=7"]);
    let report = (cluster.task("report"), cluster.runs("report"));

    let (client, acknowledged, done) = (cluster.client(), Mutex::new(Vec::new()), AtomicBool::new(false));
    // Should the test fail, nobody tells the writer to stop.
    let deadline = Instant::now() + PATIENCE;
    thread::scope(|scope| {
        scope.spawn(|| {
            for index in (0..).take_while(|_| !done.load(Ordering::Relaxed) && Instant::now() < deadline) {
                if let Ok(task) = block_on(client.create_task(creation(&format!("written-{index}")))) {
                    acknowledged.lock().unwrap().push(task);
                }
            }
        });
        wait_for("writes", || acknowledged.lock().unwrap().len() >= 30);
        cluster.servers.iter_mut().for_each(|server| server.kill());
        done.store(true, Ordering::Relaxed);
        cluster.start();
    });

    let tasks = cluster.tasks();
    for task in acknowledged.into_inner().unwrap() {
        assert!(tasks.contains(&task), "{} was lost", task.name);
    }
    assert_eq!((cluster.task("report"), cluster.runs("report")), report);
    assert_eq!(cluster.cli_json(&["cluster", "settings"]), settings);
    assert_eq!(cluster.complete_run("report").number, 3);
}

#[test]
fn a_follower_that_missed_a_compaction_catches_up_by_snapshot() {
    let mut cluster = compacting(3);
    let absent = cluster.follower();
    assert!(cluster.server_mut(&absent).terminate().success());
    fill(&cluster);
    let before = contents(&cluster);

    cluster.start();
    assert_mentions(&cluster.server(&absent).log(), &["installing a snapshot"]);
    // Only a leader answers from its own copy.
    force_leader(&mut cluster, &absent);
    assert_eq!(contents(&cluster), before);
}

fn assert_rebuilt_after(damage: impl Fn(&Path)) {
    let mut cluster = compacting(1);
    fill(&cluster);
    for (stopped_cleanly, next_number) in [(true, 3), (false, 4)] {
        let before = contents(&cluster);
        let server = &mut cluster.servers[0];
        if stopped_cleanly {
            assert!(server.terminate().success());
        } else {
            server.kill();
        }
        damage(&server.data_dir().join("state"));
        cluster.start();
        assert_eq!(contents(&cluster), before);
        assert_eq!(cluster.complete_run("report").number, next_number);
    }
    assert_eq!(cluster.servers[0].log().matches("rebuilding the state").count(), 2);
}

#[test]
fn a_deleted_sled_folder_is_rebuilt() {
    assert_rebuilt_after(|folder| fs::remove_dir_all(folder).unwrap());
}

#[test]
fn a_corrupted_sled_folder_is_rebuilt() {
    assert_rebuilt_after(|folder| {
        let mut bytes = fs::read(folder.join("db")).unwrap();
        bytes.iter_mut().skip(100).step_by(97).for_each(|byte| *byte = !*byte);
        fs::write(folder.join("db"), bytes).unwrap();
    });
}
