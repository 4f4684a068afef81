//! W9: a cluster with a million tasks, beside itself when it was empty.

use std::time::Instant;

use anyhow::{Result, ensure};
use quoron_tests::Cluster;

use super::{Scale, failover, lone_job};
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::jobs::greatest;
use crate::systems::postgres::Postgres;
use crate::systems::quoron::{Fires, fill, restart};
use crate::systems::{Replicated, idle_task};
use crate::usage::memory_mebibytes;

const FILL: Metric = Metric { title: "applying them all", unit: "tasks/s", goal: Goal::None };
const MEMORY: Metric =
    Metric { title: "memory (PSS) of the largest server", unit: "MiB", goal: Goal::AtMost(Bound::Fixed(1024.0)) };
const MEMORY_RESTARTED: Metric = Metric { title: "the same after a restart", ..MEMORY };
const LATENESS: Metric = Metric { title: "W1: lateness", unit: "ms", goal: Goal::AtMost(Bound::TimesPeer(2.0)) };
const OUTAGE: Metric = Metric { title: "W5: no write succeeds after kill -9", ..LATENESS };
const RESTART_ONE: Metric =
    Metric { title: "clean restart of a follower", unit: "s", goal: Goal::AtMost(Bound::Fixed(10.0)) };
const RESTART_ALL: Metric = Metric { title: "clean restart of all three at once", ..RESTART_ONE };
const EMPTY: Subject = Subject::Peer("Quoron, empty");
/// Numbers for the jobs and writes of one measurement, which no other uses.
const NUMBERS_EACH: u32 = 100_000;

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let count = scale.tasks.unwrap_or(scale.pick(1_000_000, 2000));
    let postgres = Postgres::start(scale)?;
    let mut cluster = postgres.quoron();
    let mut unused = (count..).step_by(NUMBERS_EACH as usize);
    let mut measure = |cluster: &mut Cluster, figures: &mut Figures, subject| {
        let first = unused.next().unwrap_or_default();
        for late in
            Fires::plan(scale, first..first + lone_job::jobs(scale), lone_job::GAP).measure(cluster, &postgres)?
        {
            figures.record(LATENESS, subject, late);
        }
        for first in unused.by_ref().take(scale.pick(2, 1)) {
            figures.record(OUTAGE, subject, failover::stall_among_fires(cluster, scale, first, failover::kill)?);
        }
        anyhow::Ok(())
    };
    measure(&mut cluster, figures, EMPTY)?;

    let (before, start) = (cluster.status().tasks, Instant::now());
    figures.go_on_after(cluster.without_election(|| fill(&cluster, count, idle_task)));
    figures.record(FILL, Subject::Quoron, f64::from(count) / start.elapsed().as_secs_f64());
    cluster.wait_until_healthy();
    let stored = cluster.status().tasks;
    ensure!(stored == before + u64::from(count), "{count} new tasks made {stored} of {before}");
    figures.record(MEMORY, Subject::Quoron, largest(&cluster)?);

    for (metric, names) in [(RESTART_ONE, vec![cluster.follower()]), (RESTART_ALL, Vec::new())] {
        figures.record(metric, Subject::Quoron, restart(&mut cluster, &names)?.as_secs_f64());
    }
    ensure!(cluster.status().tasks == stored, "a restart changed the number of tasks");
    figures.record(MEMORY_RESTARTED, Subject::Quoron, largest(&cluster)?);
    measure(&mut cluster, figures, Subject::Quoron)
}

fn largest(cluster: &Cluster) -> Result<f64> {
    cluster.servers.iter().map(|server| memory_mebibytes(server.pid())).collect::<Result<Vec<_>>>().map(greatest)
}
