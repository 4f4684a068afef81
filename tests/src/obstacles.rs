//! What a relay does to the bytes of some callers, in one direction.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, thread};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Obstacle {
    /// The process whose connections it affects. `None` stands for all.
    pub caller: Option<u32>,
    /// Whether it affects what the caller sends, or else what it receives.
    pub outward: bool,
    /// `None` holds the bytes back until the obstacle is taken away.
    pub delay: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Obstacles {
    present: Mutex<Vec<Obstacle>>,
    changed: Condvar,
}

impl Obstacles {
    pub fn set(&self, obstacles: Vec<Obstacle>) {
        let mut present = self.present();
        if *present != obstacles {
            *present = obstacles;
            self.changed.notify_all();
        }
    }

    /// Returns when bytes may pass.
    pub fn overcome(&self, caller: &mut Caller, outward: bool) {
        loop {
            // A copy, as judging the caller under the lock could keep the obstacles from being taken away.
            let seen = self.present().clone();
            let met = seen.iter().filter(|it| it.outward == outward && it.caller.is_none_or(|pid| caller.is(pid)));
            match met.map(|obstacle| obstacle.delay).sum() {
                Some(delay) => return thread::sleep(delay),
                None => drop(self.changed.wait_while(self.present(), |present| *present == seen)),
            }
        }
    }

    fn present(&self) -> MutexGuard<'_, Vec<Obstacle>> {
        self.present.lock().expect("no holder panics")
    }
}

/// The calling end of a connection. Finding its process is slow, so the answers are kept.
pub(crate) struct Caller {
    port: u16,
    accepted: Instant,
    sockets: Option<Vec<PathBuf>>,
    judged: BTreeMap<u32, bool>,
}

impl Caller {
    pub fn at(port: u16) -> Self {
        Self { port, accepted: Instant::now(), sockets: None, judged: BTreeMap::new() }
    }

    pub fn is(&mut self, pid: u32) -> bool {
        let sockets = self.sockets.get_or_insert_with(|| sockets_at(self.port, self.accepted));
        *self.judged.entry(pid).or_insert_with(|| {
            let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| sockets.contains(&file))
        })
    }
}

/// The TCP sockets with this local port, as `/proc` names them among a process's files.
fn sockets_at(port: u16, since: Instant) -> Vec<PathBuf> {
    /// One reading serves all connections that are older.
    static TABLE: Mutex<(Option<Instant>, String)> = Mutex::new((None, String::new()));
    let mut table = TABLE.lock().expect("no holder panics");
    if table.0 < Some(since) {
        *table = (Some(Instant::now()), fs::read_to_string("/proc/net/tcp").expect("Linux's /proc"));
    }
    let local = format!(":{port:04X}");
    let rows = table.1.lines().filter(|line| line.contains(&local)).map(|it| it.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1].ends_with(&local)).map(|row| format!("socket:[{}]", row[9]).into()).collect()
}
