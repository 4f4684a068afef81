//! One server or agent, kept in the state that the present faults ask for.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quoron_tests::Process;

use crate::check::{Breach, Promise};

/// Between starts of a process that stops by itself, as on a full disk.
const RESTART_PAUSE: Duration = Duration::from_millis(400);
/// The documented reasons for a process to stop: a full disk, and an agent's steps still dying. Removal is the third.
const REASONS_TO_STOP: [&str; 2] = ["No space left on device", "is in use"];
/// No fault harms what was synced, so a server that says this has relied on something that was not.
const DAMAGED: &str = "cannot start from that data folder";
const REMOVED: &str = "this server was removed";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Down,
    Running,
    Frozen,
}

#[derive(Default)]
pub struct Node {
    state: State,
    /// Where its present life begins in its log.
    log_start: usize,
    stopped: Option<Instant>,
}

impl Node {
    /// Fails if the process has ended for no good reason.
    pub fn steer(&mut self, process: &mut Process, wanted: State, is_leaving: bool) -> Result<()> {
        if self.state != State::Down && !process.is_running() {
            let log = process.log();
            let life = log.get(self.log_start..).unwrap_or(&log);
            let has_reason = REASONS_TO_STOP.iter().any(|it| life.contains(it)) || is_leaving && life.contains(REMOVED);
            let detail = format!("{} stopped by itself: {}", process.name(), life.lines().last().unwrap_or_default());
            ensure!(!detail.contains(DAMAGED), "{}", Breach { promise: Promise::ChangesSurvive, detail });
            ensure!(has_reason, detail);
            (self.state, self.stopped) = (State::Down, Some(Instant::now()));
        }
        match (self.state, wanted) {
            (State::Down, State::Running) if self.stopped.is_none_or(|time| time.elapsed() > RESTART_PAUSE) => {
                self.log_start = process.log().len();
                process.spawn();
            }
            (State::Down, _) | (State::Running, State::Running) | (State::Frozen, State::Frozen) => return Ok(()),
            (_, State::Down) => process.kill_if_running(),
            (State::Running, State::Frozen) => process.freeze(),
            (State::Frozen, State::Running) => process.thaw(),
        }
        self.state = wanted;
        Ok(())
    }

    pub fn state(&self) -> State {
        self.state
    }
}
