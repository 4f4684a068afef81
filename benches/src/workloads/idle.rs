//! W8: the memory and processor time of three idle servers, with their helper processes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use quoron_tests::Cluster;

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric};
use crate::jobs::greatest;
use crate::systems::etcd::Etcd;
use crate::systems::load::create_all;
use crate::systems::{Replicated, SERVERS};
use crate::usage::memory_mebibytes;

const EMPTY: [Metric; 2] = [memory("memory (PSS) of all, empty", 45.0), processor("busiest process, empty")];
const FILLED: [Metric; 2] =
    [memory("memory (PSS) of all, with tasks", 120.0), processor("busiest process, with tasks")];
const CLIENTS: usize = 64;
/// Lets the servers finish writing what they were given.
const REST: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_millis(1500);

const fn memory(title: &'static str, goal: f64) -> Metric {
    Metric { title, unit: "MiB", goal: Goal::AtMost(Bound::Fixed(goal)) }
}

const fn processor(title: &'static str) -> Metric {
    Metric { title, unit: "% of a core", goal: Goal::AtMost(Bound::Fixed(1.0)) }
}

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    measure::<Cluster>(scale, figures)?;
    measure::<Etcd>(scale, figures)
}

fn measure<S: Replicated>(scale: Scale, figures: &mut Figures) -> Result<()> {
    let tasks = 0..scale.pick(10_000, 500);
    let system = S::start(scale)?;
    system.without_election(|| {
        observe(&system, EMPTY, figures)?;
        create_all(&[system.writer()?], CLIENTS, tasks.clone())?;
        observe(&system, FILLED, figures)
    })?;
    system.check_stored(tasks).map(drop)
}

fn observe<S: Replicated>(system: &S, [memory, processor]: [Metric; 2], figures: &mut Figures) -> Result<()> {
    thread::sleep(REST);
    let pids = system.sandbox().pids();
    ensure!(pids.len() >= SERVERS, "only {} processes are running", pids.len());
    let start = Instant::now();
    let before = pids.iter().map(|&pid| thread_nanoseconds(pid)).collect::<Result<Vec<_>>>()?;
    thread::sleep(WINDOW);
    let share = |(&pid, before): (&u32, HashMap<PathBuf, u64>)| {
        let spent = |(thread, now): (&PathBuf, &u64)| now.saturating_sub(before.get(thread).copied().unwrap_or(0));
        let spent = Duration::from_nanos(thread_nanoseconds(pid)?.iter().map(spent).sum());
        Ok(100.0 * spent.div_duration_f64(start.elapsed()))
    };
    let shares = pids.iter().zip(before).map(share).collect::<Result<Vec<_>>>()?;
    figures.record(memory, S::SUBJECT, pids.into_iter().map(memory_mebibytes).sum::<Result<f64>>()?);
    figures.record(processor, S::SUBJECT, greatest(shares));
    Ok(())
}

/// Each thread's processor time. The process's own total counts in ticks of 10 ms, which is too coarse.
fn thread_nanoseconds(pid: u32) -> Result<HashMap<PathBuf, u64>> {
    let read = |thread: fs::DirEntry| {
        // A thread may end at any time.
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        Some((thread.path(), text.split(' ').next()?.parse().ok()?))
    };
    let threads: HashMap<_, _> = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(read).collect();
    ensure!(!threads.is_empty(), "this kernel has no /proc/{pid}/schedstat");
    Ok(threads)
}
