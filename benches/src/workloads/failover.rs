//! W5: how long writes stall when the leader is killed or stopped.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use quoron_tests::{Cluster, PATIENCE, Process, block_on};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Scale;
use crate::clock::{Time, sleep_until};
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::jobs::{Recorder, ShellJobs, greatest, lateness};
use crate::systems::etcd::Etcd;
use crate::systems::quoron::Fires;
use crate::systems::{Replicated, SERVERS, Writer, idle_task};

const KILL: Metric =
    Metric { title: "no write succeeds after kill -9", unit: "ms", goal: Goal::AtMost(Bound::TimesPeer(0.5)) };
const STOP: Metric =
    Metric { title: "no write succeeds after SIGTERM", unit: "ms", goal: Goal::AtMost(Bound::Fixed(50.0)) };

/// Writes start at this pace whatever became of earlier ones, so that one which hangs does not hide the recovery.
const WRITE_GAP: Duration = Duration::from_millis(5);
/// A write is then given up, which bounds the load during an outage.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);
/// Fires fall before, in and after the outage.
const FIRES: u32 = 30;
const FIRE_GAP: TimeDelta = TimeDelta::milliseconds(50);
const FIRES_BEFORE_OUTAGE: u32 = 5;

type Ending = fn(&mut Process) -> Result<()>;

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let endings: [(Metric, Ending); 2] = [(KILL, kill), (STOP, stop)];
    for (metric, ending) in endings {
        figures.record(
            metric,
            Subject::Quoron,
            stall_among_fires(&mut Cluster::builder(SERVERS).start(), scale, 0, ending)?,
        );
        let mut etcd = Etcd::start(scale)?;
        figures.record(metric, Etcd::SUBJECT, stall(&mut etcd, 0, Utc::now() + TimeDelta::milliseconds(500), ending)?);
    }
    Ok(())
}

pub fn kill(leader: &mut Process) -> Result<()> {
    ensure!(leader.is_running(), "the leader ended by itself");
    leader.kill();
    Ok(())
}

fn stop(leader: &mut Process) -> Result<()> {
    let status = leader.terminate();
    // etcd ends by raising the signal again.
    ensure!(status.code().is_none_or(|code| code == 0), "the leader ended with {status}");
    Ok(())
}

/// Jobs and writes are numbered from `first`.
pub fn stall_among_fires(cluster: &mut Cluster, scale: Scale, first: u32, ending: Ending) -> Result<f64> {
    let shell = ShellJobs::default();
    let fires = Fires::plan(scale, first..first + FIRES, FIRE_GAP);
    fires.schedule(cluster, &shell)?;
    let stall = stall(cluster, first, fires.due(first + FIRES_BEFORE_OUTAGE) + FIRE_GAP / 2, ending)?;
    // With the server back, nobody waits for its agent's lease.
    cluster.start();
    fires.finish(cluster)?;

    // A step whose server died under it is run again, and its journal must say so.
    let mut starts = shell.starts(&fires.jobs)?;
    starts.sort_by_key(|start| (start.job, start.time));
    for repeats in starts.chunk_by(|one, other| one.job == other.job) {
        let run = cluster.run(&Fires::task_name(repeats[0].job), 1);
        ensure!(repeats.len() <= run.attempts as usize, "{} started {} times: {run:?}", run.task, repeats.len());
    }
    starts.dedup_by_key(|start| start.job);
    lateness(&starts, fires.jobs.clone(), |job| fires.due(job))?;
    Ok(stall)
}

/// Ends the leader at `moment`, and returns the longest time in milliseconds without an acknowledged write, from
/// then until one succeeds that began after the leader was gone.
fn stall(system: &mut impl Replicated, first: u32, moment: Time, ending: Ending) -> Result<f64> {
    let mut writes = write_steadily(system.surviving_writer()?, first);
    let mut next = || block_on(async { timeout(PATIENCE, writes.recv()).await.ok()? }).context("no write succeeded");
    let mut acknowledged = vec![next()?];
    let term = system.term()?;
    let leader = system.leader()?;
    sleep_until(moment);
    let signalled = Instant::now();
    ending(leader)?;
    let gone = Instant::now();
    while acknowledged.last().is_some_and(|write| write.start < gone) {
        acknowledged.push(next()?);
    }
    drop(writes);

    ensure!(system.term()? > term, "the server that ended was not the leader");
    for name in acknowledged.iter().map(|write| idle_task(write.number).name) {
        system.find(&name).with_context(|| format!("{name} was acknowledged and then lost"))?;
    }
    let mut ends: Vec<_> = acknowledged.iter().map(|write| write.end.max(signalled)).chain([signalled]).collect();
    ends.sort();
    Ok(greatest(ends.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1000.0)))
}

struct Write {
    number: u32,
    start: Instant,
    end: Instant,
}

/// Writes until the receiver of the acknowledgements is dropped.
fn write_steadily(writer: impl Writer, first: u32) -> UnboundedReceiver<Write> {
    let (sender, receiver) = unbounded_channel();
    let writing = async move {
        let mut ticks = interval(WRITE_GAP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for number in (first..).take_while(|_| !sender.is_closed()) {
            ticks.tick().await;
            let (writer, sender) = (writer.clone(), sender.clone());
            tokio::spawn(async move {
                let start = Instant::now();
                if let Ok(Ok(())) = timeout(WRITE_TIMEOUT, writer.create(idle_task(number))).await {
                    let _ = sender.send(Write { number, start, end: Instant::now() });
                }
            });
        }
    };
    block_on(async { drop(tokio::spawn(writing)) });
    receiver
}
