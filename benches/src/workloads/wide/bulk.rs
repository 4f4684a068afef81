//! Operations on everything: how long each takes, and how long it holds up a due fire.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use quoron_proto::v1::GetRunRequest;
use quoron_tests::{Cluster, wait_for, wait_for_some};
use serde_json::json;

use super::{Kind, STORED, SUBJECT, Stage, commands};
use crate::clock::Time;
use crate::figures::{Bound, Goal};
use crate::systems::Replicated;
use crate::systems::quoron::{APPLY_LIMIT, restart};

pub const CALLS: [&str; 2] = [BACKUP, TRANSFER];
const BACKUP: &str = "CreateBackup";
const TRANSFER: &str = "TransferLeadership";
pub const COMMANDS: [&str; 5] = ["export", "list", "check", "runs subject --all", "backup backup"];
pub const RESTORE: &str = "restore backup --data-dir restored";

const HELD_UP: Goal = Goal::AtMost(Bound::Fixed(100.0));
const PADDING_BYTES: usize = 256 << 10;
/// 4 GiB of log.
const MOST_PADDINGS: usize = 16_384;

pub fn time_all(stage: &mut Stage, tasks: u32, records: u32) -> Result<()> {
    for line in COMMANDS {
        stage.bulk(&commands::title(line), |cluster| commands::execute(cluster, line));
    }
    let caller = stage.caller.clone();
    stage.bulk(BACKUP, |_| caller.call(BACKUP, "{}"));
    stage.time("quoron restore", Kind::Other, |cluster| commands::execute(cluster, RESTORE));
    match stage.cluster.without_election(|| provoke_snapshot(stage)) {
        Ok(during) => stage.record_bulk("a snapshot", &during),
        Err(error) => stage.go_on_after("a snapshot", Err(error)),
    }

    // Each removes about half of the journal.
    let (half, nearly_all) = (u64::from(records / 2), u64::from(records - 5));
    stage.bulk("truncate all", |cluster| {
        caller.call("TruncateJournals", &json!({"keep": half}).to_string())?;
        let is_right = is_cut_at(cluster, half) && has_record(cluster, nearly_all);
        ensure!(is_right, "the wrong records were removed");
        Ok(())
    });
    stage.bulk("the truncation sweep", |cluster| {
        caller.call("UpdateSettings", r#"{"settings": {"logMaxSize": 1, "logTruncatePeriod": "1s"}}"#)?;
        wait_for("the sweep", || is_cut_at(cluster, nearly_all));
        caller.call("UpdateSettings", r#"{"settings": {"logTruncatePeriod": "43200s"}}"#)
    });

    stage.time(TRANSFER, Kind::Other, |_| caller.call(TRANSFER, "{}"));
    stage.time("a restart of all servers", Kind::Other, |cluster| restart(cluster, &[]).map(drop));
    stage.probes.wait_past(Utc::now());

    let parts = || (0..tasks.div_ceil(APPLY_LIMIT)).map(|part| format!("{STORED}={part}"));
    let deactivate = |part| json!({"action": "TASK_ACTION_DEACTIVATE", "selector": part}).to_string();
    stage.bulk("deactivate all", |_| parts().try_for_each(|part| caller.call("ChangeTasks", &deactivate(part))));
    let before = stage.cluster.status().tasks;
    let prune = |part| json!({"pruneSelector": part}).to_string();
    stage.bulk("prune all", |_| parts().try_for_each(|part| caller.call("ApplyTasks", &prune(part))));
    let pruned = before - stage.cluster.status().tasks;
    ensure!(pruned == u64::from(tasks), "{pruned} of {tasks} tasks were pruned");
    Ok(())
}

impl Stage<'_> {
    pub(super) fn bulk(&mut self, title: &str, work: impl FnOnce(&Cluster) -> Result<()>) {
        let mut during = None;
        let outcome = self.cluster.without_election(|| {
            let start = Utc::now();
            work(&self.cluster).map(|()| during = Some(start..Utc::now()))
        });
        self.go_on_after(title, outcome);
        if let Some(during) = during {
            self.record_bulk(title, &during);
        }
    }

    fn record_bulk(&mut self, title: &str, during: &Range<Time>) {
        self.record(title, Kind::Other, (during.end - during.start).to_std().unwrap_or_default());
        self.record_against(&format!("fires held up by {title}"), HELD_UP, self.probes.longest_wait(during));
    }
}

/// No call asks for a snapshot, so this fills the log until the leader begins one. Returns when it was written.
fn provoke_snapshot(stage: &Stage) -> Result<Range<Time>> {
    let folder = stage.cluster.server(&stage.cluster.leader()).data_dir().join("snapshots");
    let start = SystemTime::now();
    let mut paddings = ["a", "b"].map(|letter| letter.repeat(PADDING_BYTES)).into_iter().cycle().take(MOST_PADDINGS);
    while !fs::read_dir(&folder)?.flatten().any(|entry| written_since(&entry.path(), start).is_some()) {
        let padding = paddings.next().context("no snapshot was begun")?;
        let request = json!({"task": {"name": "stuck", "steps": [{"shell": padding}]}});
        stage.caller.call("UpdateTask", &request.to_string())?;
    }
    Ok(wait_for_some("the snapshot", || written_since(&folder.join("current"), start)))
}

/// From a file's creation, if that came after `start`, to its last write.
fn written_since(path: &Path, start: SystemTime) -> Option<Range<Time>> {
    let metadata = fs::metadata(path).ok()?;
    Some(metadata.created().ok().filter(|&created| created >= start)?.into()..metadata.modified().ok()?.into())
}

/// The run that ended last is spared, and may be any. Then the one before it tells.
fn is_cut_at(cluster: &Cluster, number: u64) -> bool {
    let spared = cluster.task(SUBJECT).status.and_then(|status| status.last_run).map(|run| run.number);
    !has_record(cluster, if spared == Some(number) { number - 1 } else { number })
}

fn has_record(cluster: &Cluster, number: u64) -> bool {
    cluster.call(|client| client.get_run(GetRunRequest { task: SUBJECT.to_owned(), number })).is_ok()
}
