//! W6: durable creates a second, one by one and in bulk.

use std::time::Instant;

use anyhow::{Result, ensure};
use quoron_tests::Cluster;

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::systems::etcd::Etcd;
use crate::systems::load::create_all;
use crate::systems::quoron::apply;
use crate::systems::{Replicated, idle_task};

const FEW: Metric = Metric { title: "32 clients", unit: "creates/s", goal: Goal::AtLeast(Bound::TimesPeer(2.0)) };
const MANY: Metric = Metric { title: "256 clients", ..FEW };
const BULK: Metric = Metric { title: "one apply", unit: "tasks/s", goal: Goal::AtLeast(Bound::Fixed(50_000.0)) };
const CONNECTIONS: usize = 4;
/// Creates that are not timed, during which the clients connect and find the leader.
const WARM_UP: u32 = 200;

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    one_by_one::<Cluster>(scale, figures)?;
    one_by_one::<Etcd>(scale, figures)?;

    let count = scale.pick(50_000, 2000);
    let cluster = <Cluster as Replicated>::start(scale)?;
    let tasks = (0..count).map(idle_task).collect();
    let took = cluster.without_election(|| {
        let start = Instant::now();
        apply(&cluster, tasks).map(|()| start.elapsed())
    })?;
    figures.record(BULK, Subject::Quoron, f64::from(count) / took.as_secs_f64());
    check(&cluster, count)
}

fn one_by_one<S: Replicated>(scale: Scale, figures: &mut Figures) -> Result<()> {
    let count = scale.pick(20_000, 600);
    let system = S::start(scale)?;
    let writers = (0..CONNECTIONS).map(|_| system.writer()).collect::<Result<Vec<_>>>()?;
    create_all(&writers, CONNECTIONS, 0..WARM_UP)?;
    for (metric, clients, first) in [(FEW, 32, WARM_UP), (MANY, 256, WARM_UP + count)] {
        let rate = system.without_election(|| create_all(&writers, clients, first..first + count))?;
        figures.record(metric, S::SUBJECT, rate);
    }
    check(&system, WARM_UP + 2 * count)
}

fn check(system: &impl Replicated, count: u32) -> Result<()> {
    let stored = system.check_stored(0..count)?;
    ensure!(stored == count as usize, "{count} creates left {stored} entries");
    Ok(())
}
