//! An agent that speaks the real protocol and only pretends to execute steps.

use std::collections::BTreeMap;
use std::time::Duration;

use quoron_engine::LinkId;
use quoron_engine::time::{Micros, stamp};
use quoron_proto::agent::{Assignment, Profile, Report};
use quoron_proto::v1::{StepResult, StepState};

use super::span;

/// What a step will do.
#[derive(Clone, Debug)]
pub struct Act {
    pub length: Micros,
    pub state: StepState,
    pub changes: Option<u64>,
    pub memory_bytes: u64,
    pub cpu: Micros,
}

impl Act {
    /// Reads words such as `sleep 5m fail` or `changes 3`.
    pub fn parse(script: &str) -> Self {
        let words: Vec<&str> = script.split_whitespace().collect();
        let after = |word| words.iter().position(|found| *found == word).map(|at| words[at + 1]);
        Self {
            length: after("sleep").map_or(0, span),
            state: [("fail", StepState::Failed), ("timeout", StepState::TimedOut)]
                .into_iter()
                .find_map(|(word, state)| words.contains(&word).then_some(state))
                .unwrap_or(StepState::Succeeded),
            memory_bytes: after("mebibytes").map_or(0, |count| count.parse::<u64>().unwrap() << 20),
            cpu: after("cpu").map_or(0, span),
            changes: after("changes").map(|count| count.parse().unwrap()),
        }
    }
}

pub struct Held {
    pub assignment: Assignment,
    pub step: u32,
    /// The step in progress and when it ends.
    pub executing: Option<(Micros, Act)>,
    pub unacknowledged: Option<Report>,
    pub stopped: bool,
}

pub struct Agent {
    pub profile: Profile,
    pub link: Option<LinkId>,
    pub next_renewal: Micros,
    pub held: BTreeMap<u64, Held>,
}

impl Held {
    pub fn end_step(&mut self, state: StepState, now: Micros) -> Report {
        let error = if state == StepState::Succeeded { "" } else { "it did not succeed" };
        let mut result = StepResult { step: self.step, state: state.into(), error: error.into(), ..Default::default() };
        if let Some((end, act)) = &self.executing {
            (result.start_time, result.end_time) = (Some(stamp(end - act.length)), Some(stamp(now)));
            (result.changes, result.peak_memory_bytes) = (act.changes, act.memory_bytes);
            result.cpu_time = Duration::from_micros(act.cpu as u64).try_into().ok();
        }
        self.executing = None;
        self.unacknowledged.insert(Report { fence: self.assignment.fence, result: Some(result) }).clone()
    }
}
