//! W7: how many runs a second are journaled, when more fires come than can be run.

use anyhow::Result;
use quoron_tests::Cluster;

use super::Scale;
use crate::clock::sleep_until;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::jobs::greatest;
use crate::systems::handlers::Handlers;
use crate::systems::{Replicated, SERVERS, quoron};
use crate::ticking::Ticking;
use crate::usage::{disk_mebibytes, memory_mebibytes, peaks};

const BURST: Metric = Metric { title: "a burst, which sizes the load", unit: "runs/s", goal: Goal::None };
const OFFERED: Metric = Metric { title: "the load", unit: "fires/s", goal: Goal::None };
const SUSTAINED: Metric = Metric { title: "sustained", unit: "runs/s", goal: Goal::AtLeast(Bound::Fixed(30_000.0)) };
const FLAT: Goal = Goal::AtMost(Bound::Fixed(1.2));
/// The load, as a multiple of the rate in the burst.
const OVERLOAD: f64 = 1.1;
const SETTINGS: [(&str, &str); 3] = [
    ("QUORON_SCHEDULER_CONCURRENT", "4096"),
    // With the defaults, the journals would still be filling when the round ends.
    ("QUORON_SCHEDULER_LOG_MAX_SIZE", "3"),
    ("QUORON_SCHEDULER_LOG_TRUNCATE_PERIOD", "5s"),
];

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let tasks = scale.tasks.map_or_else(|| size_load(scale, figures), Ok)?;
    let (cluster, ticking, _handlers) = start(scale, tasks, scale.seconds.unwrap_or(scale.pick(24, 3)))?;
    let (mut memory, mut disk) = (Vec::new(), Vec::new());
    let account = cluster.without_election(|| {
        for second in 1..=ticking.seconds {
            sleep_until(ticking.due(second));
            let each = cluster.servers.iter().map(|server| memory_mebibytes(server.pid()));
            memory.push(greatest(each.collect::<Result<Vec<_>>>()?));
            disk.push(greatest(cluster.servers.iter().map(|server| disk_mebibytes(server.data_dir()))));
        }
        ticking.finish(&cluster)
    })?;
    figures.record(OFFERED, Subject::Quoron, tasks.into());
    let seconds = ticking.busy_seconds().max(ticking.seconds.into());
    figures.record(SUSTAINED, Subject::Quoron, account.succeeded as f64 / seconds);
    for (what, samples) in [("memory", memory), ("disk", disk)] {
        let peaks @ [_, middle, last] = peaks(&samples);
        for (third, peak) in ["first", "middle", "last"].into_iter().zip(peaks) {
            let metric = Metric::titled(format!("{what} of a server, {third} third"), "MiB", Goal::None);
            figures.record(metric, Subject::Quoron, peak);
        }
        figures.record(
            Metric::titled(format!("{what}, last ÷ middle third"), "×", FLAT),
            Subject::Quoron,
            last / middle,
        );
    }
    Ok(())
}

/// A load far beyond what can be run would measure the journaling of dropped fires.
fn size_load(scale: Scale, figures: &mut Figures) -> Result<u32> {
    let (cluster, ticking, _handlers) = start(scale, scale.pick(20_000, 500), 1)?;
    let rate = cluster.without_election(|| ticking.finish(&cluster))?.succeeded as f64 / ticking.busy_seconds();
    figures.record(BURST, Subject::Quoron, rate);
    Ok(((rate * OVERLOAD) as u32).min(scale.pick(quoron::APPLY_LIMIT, 1000)))
}

fn start(scale: Scale, tasks: u32, seconds: u32) -> Result<(Cluster, Ticking, Handlers)> {
    let builder = SETTINGS.iter().fold(Cluster::builder(SERVERS), |builder, (name, value)| builder.env(name, value));
    let cluster = quoron::start(builder, scale);
    let ticking = Ticking::plan(tasks, seconds);
    let handlers = ticking.serve(&cluster, &cluster.servers);
    ticking.schedule(&cluster, |_| Handlers::step())?;
    Ok((cluster, ticking, handlers))
}
