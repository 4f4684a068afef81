//! All that the checker knows of a trial.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chrono::Utc;
use prost_types::Timestamp;
use quoron_proto::time::date_time;
use quoron_proto::v1::{Run, Task};

/// Since 1970. Servers, agents, jobs and the harness share one clock.
pub type Micros = i64;
pub type Span = RangeInclusive<Micros>;

pub fn now() -> Micros {
    Utc::now().timestamp_micros()
}

pub fn micros(time: Option<Timestamp>) -> Option<Micros> {
    Some(date_time(time?)?.timestamp_micros())
}

#[derive(Debug, Default)]
pub struct History {
    /// Each caller's are in order, and no two callers share a task or an id.
    pub calls: Vec<Call>,
    pub probes: Probes,
    /// In the order of their starts.
    pub executions: Vec<Execution>,
    /// Of every task that exists in the end.
    pub journals: BTreeMap<String, Journal>,
    /// The tasks that were applied before the first fault, and the fires of those with a schedule.
    pub applied: BTreeMap<String, Option<Fires>>,
    pub agents: BTreeMap<String, Absences>,
    pub database_outages: Vec<Span>,
    /// In power cuts.
    pub bytes_lost: u64,
    /// Spans within which a new leader took office.
    pub elections: Vec<Span>,
    /// Every schedule was active at least until then.
    pub healed: Micros,
    /// All runs have ended. Otherwise the journals may be missing, or older than the executions.
    pub is_complete: bool,
}

/// A call that was repeated, under one request id, until it had an answer.
#[derive(Clone, Debug)]
pub struct Call {
    /// One that comes again is the same request, sent anew long after its answer.
    pub id: u64,
    pub task: String,
    pub action: Action,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Create,
    Edit,
    Delete,
    Run,
    Read,
    /// Reads the number of the newest run.
    CountRuns,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The task, as the call with this id wrote it.
    Version(u64),
    Number(u64),
    Deleted,
    NotFound,
    Refused(String),
}

/// Calls without a valid token.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    pub refused: usize,
    /// Those that got any other answer.
    pub answered: Vec<String>,
}

/// One execution of a step, as the job itself recorded it. A `once` step shows only if it took effect.
#[derive(Clone, Debug, Default)]
pub struct Execution {
    pub task: String,
    /// Tells apart the tasks that have had this name.
    pub life: u64,
    pub run: u64,
    pub step: u32,
    pub attempt: u32,
    pub scheduled: Micros,
    pub began: Micros,
    pub last_seen: Micros,
    pub finished: bool,
}

#[derive(Debug, Default)]
pub struct Journal {
    pub task: Task,
    pub life: u64,
    /// Oldest first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fires {
    pub first: Micros,
    pub period: Micros,
}

/// When an agent had a reason to lose its steps.
#[derive(Debug, Default)]
pub struct Absences {
    pub killed: Vec<Span>,
    /// It was frozen, or did not renew its lease in time.
    pub lapsed: Vec<Span>,
}
