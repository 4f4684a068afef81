//! The keys of the replicated state. Their encoding is part of the stored format.

use std::ops::Range;

use bytes::{BufMut, Bytes};

pub(crate) type TaskId = u64;
/// A task and a run number.
pub(crate) type RunKey = (TaskId, u64);
/// A task and a place in its `notify`.
pub(crate) type OutboxKey = (TaskId, u64);

/// A row that every server keeps in memory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Meta,
    Task(TaskId),
    TaskState(TaskId),
    /// An earlier revision of a task, which a run still executes.
    Revision(TaskId, u64),
    Run(RunKey),
    Agent(String),
    Receipt(u64),
    Announcement(String),
    Content(String),
    Resources,
    /// A child and a parent.
    Outcome(TaskId, TaskId),
    Mendable(RunKey),
    Token(String),
    /// Present from a restore until the first leader has acted on it.
    Recovery,
    Outbox(OutboxKey),
}

/// A table that stays on disk.
#[derive(Clone, Copy)]
pub(crate) enum Cold {
    /// By run number.
    Runs = 0x80,
    /// By run number and order of arrival.
    StepResults = 0x81,
    /// By day.
    Days = 0x82,
    Events = 0x83,
    Audit = 0x84,
}

fn numeric(tag: u8, numbers: &[u64]) -> Bytes {
    let mut key = Vec::with_capacity(1 + 8 * numbers.len());
    key.push(tag);
    numbers.iter().for_each(|number| key.put_u64(*number));
    key.into()
}

fn textual(tag: u8, text: &str) -> Bytes {
    [&[tag], text.as_bytes()].concat().into()
}

impl Key {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Meta => numeric(1, &[]),
            Self::Task(id) => numeric(2, &[*id]),
            Self::TaskState(id) => numeric(3, &[*id]),
            Self::Revision(id, revision) => numeric(4, &[*id, *revision]),
            Self::Run((id, number)) => numeric(5, &[*id, *number]),
            Self::Agent(name) => textual(6, name),
            Self::Receipt(sequence) => numeric(7, &[*sequence]),
            Self::Announcement(server) => textual(8, server),
            Self::Content(id) => textual(9, id),
            Self::Resources => numeric(10, &[]),
            Self::Outcome(child, parent) => numeric(11, &[*child, *parent]),
            Self::Mendable((id, number)) => numeric(12, &[*id, *number]),
            Self::Token(name) => textual(13, name),
            Self::Recovery => numeric(14, &[]),
            Self::Outbox((id, place)) => numeric(15, &[*id, *place]),
        }
    }

    pub fn decode(key: &[u8]) -> Option<Self> {
        let (tag, rest) = key.split_first()?;
        let number = |index: usize| Some(u64::from_be_bytes(*rest.get(index * 8..)?.first_chunk()?));
        let text = || String::from_utf8(rest.to_vec()).ok();
        Some(match tag {
            1 => Self::Meta,
            2 => Self::Task(number(0)?),
            3 => Self::TaskState(number(0)?),
            4 => Self::Revision(number(0)?, number(1)?),
            5 => Self::Run((number(0)?, number(1)?)),
            6 => Self::Agent(text()?),
            7 => Self::Receipt(number(0)?),
            8 => Self::Announcement(text()?),
            9 => Self::Content(text()?),
            10 => Self::Resources,
            11 => Self::Outcome(number(0)?, number(1)?),
            12 => Self::Mendable((number(0)?, number(1)?)),
            13 => Self::Token(text()?),
            14 => Self::Recovery,
            15 => Self::Outbox((number(0)?, number(1)?)),
            _ => return None,
        })
    }
}

impl Cold {
    /// The tables whose keys start with a task's id.
    pub const OF_TASKS: [Self; 3] = [Self::Runs, Self::StepResults, Self::Days];

    pub fn holds(key: &[u8]) -> bool {
        key.first().is_some_and(|tag| *tag >= Self::Runs as u8)
    }

    pub fn key(self, numbers: &[u64]) -> Bytes {
        numeric(self as u8, numbers)
    }

    /// A task's keys whose second number lies in `numbers`.
    pub fn range(self, task: TaskId, numbers: Range<u64>) -> Range<Bytes> {
        self.key(&[task, numbers.start])..self.key(&[task, numbers.end])
    }
}
