//! Checks Quoron's promises on real servers and agents, with a real PostgreSQL, under injected faults.
//!
//! The `plan` deals faults from a seed, and `inject` makes them troubles for the `rig`. Meanwhile the `load` runs and
//! `callers` change tasks. In the end the `evidence` becomes a `history`, which `check` judges.

#![cfg_attr(test, expect(clippy::single_range_in_vec_init, reason = "these are lists of spans of time"))]

mod callers;
mod check;
mod evidence;
mod history;
mod inject;
mod load;
mod node;
mod outside;
mod plan;
mod rig;
mod traffic;
mod trial;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub use check::{Breach, Promise};
pub use plan::Kind;
pub use rig::interrupt;
pub use traffic::Traffic;
pub use trial::run;

const SHOWN_BREACHES_OF_A_PROMISE: usize = 5;

pub struct Settings {
    pub seed: u64,
    pub faults: usize,
    pub kinds: Vec<Kind>,
    /// The agents' lease, by which the faults are timed too.
    pub lease: Duration,
    pub election_timeout: Duration,
    /// Adds faults until there has been enough traffic, where too little would otherwise fail the trial.
    pub awaits_traffic: bool,
}

pub struct Report {
    pub seed: u64,
    pub time: Duration,
    pub injected: BTreeMap<Kind, usize>,
    pub traffic: Traffic,
}

pub struct Failure {
    pub seed: u64,
    /// Holds the logs, the data folders, `faults.log` and `history.txt`.
    pub folder: PathBuf,
    /// In the order of the promises.
    pub broken: Vec<Breach>,
    /// What else went wrong, such as a crash, no progress or too little traffic.
    pub obstacle: Option<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, time, injected, traffic } = self;
        writeln!(formatter, "Injected:")?;
        injected.iter().try_for_each(|(kind, count)| writeln!(formatter, "{count:>8}  {kind}"))?;
        let (faults, seconds) = (injected.values().sum::<usize>(), time.as_secs());
        write!(formatter, "Checked:\n{traffic}All promises held through {faults} faults in {seconds} s (seed {seed}).")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for breaches in self.broken.chunk_by(|one, next| one.promise == next.promise) {
            let (shown, rest) = breaches.split_at(breaches.len().min(SHOWN_BREACHES_OF_A_PROMISE));
            shown.iter().try_for_each(|breach| writeln!(formatter, "{breach}"))?;
            if !rest.is_empty() {
                writeln!(formatter, "  and {} more", rest.len())?;
            }
        }
        self.obstacle.iter().try_for_each(|obstacle| writeln!(formatter, "{obstacle}"))?;
        write!(formatter, "Failed with seed {}. The logs and the history are in {}", self.seed, self.folder.display())
    }
}
