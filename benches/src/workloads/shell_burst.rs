//! W3: when the last of 1,000 shell jobs starts, if all are due at once.

use std::process::Command;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use quoron_tests::{Cluster, run};

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::jobs::{BASH, Recorder, ShellJobs, greatest, lateness};
use crate::systems::SERVERS;
use crate::systems::quoron::Fires;

const LAST_START: Metric = Metric { title: "last start", unit: "ms", goal: Goal::AtMost(Bound::TimesPeer(1.5)) };

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let jobs = 0..scale.pick(1000, 100);
    let cluster = Cluster::builder(SERVERS).start();
    let late = Fires::plan(scale, jobs.clone(), TimeDelta::zero()).measure(&cluster, &ShellJobs::default())?;
    figures.record(LAST_START, Subject::Quoron, greatest(late));
    drop(cluster);

    let shell = ShellJobs::default();
    shell.folder.write("scripts", &jobs.clone().map(|job| shell.step(job).shell + "\0").collect::<String>());
    let mut xargs = Command::new("xargs");
    xargs.current_dir(shell.folder.path("")).args(["-P2", "-n1", "--null", "--arg-file=scripts"]).args(BASH);
    let due = Utc::now();
    run(&mut xargs).success();
    figures.record(LAST_START, Subject::Peer("xargs -P2"), greatest(lateness(&shell.starts(&jobs)?, jobs, |_| due)?));
    Ok(())
}
