//! The promises, held against a record of what people asked for and what really executed.
//!
//! The record takes from the engine only what it says to others: answers, orders and the journal.

mod attempts;
mod definitions;
mod executions;
mod fires;
mod parents;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use attempts::Renewals;
use quoron_engine::time::Micros;
use quoron_proto::agent::Assignment;
use quoron_proto::v1::{EventKind, RunState, Task, TaskStatus};

use crate::client::Reply;
use crate::leader::Entry;
use crate::machine::End;
use crate::steps::StepKey;
use crate::tally::Count;
use crate::world::{Verdict, World};

macro_rules! ensure {
    ($holds:expr, $($problem:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($problem)*));
        }
    };
}
pub(crate) use ensure;

/// A place in `Record::lives`, and a run's number.
pub type RunKey = (usize, u64);

#[derive(Default)]
pub struct Record {
    /// Every task that ever was.
    lives: Vec<Life>,
    names: BTreeMap<String, usize>,
    /// The life to which a definition belongs, by its name and description.
    versions: BTreeMap<(String, String), usize>,
    is_paused: bool,
    drained: BTreeSet<String>,
    /// The first committed reply to each request.
    replies: BTreeMap<usize, Reply>,
    runs: BTreeMap<RunKey, RunFacts>,
    attempts: BTreeMap<u64, Rc<Attempt>>,
    /// Each step that began, and how it ended.
    steps: BTreeMap<StepKey, Option<End>>,
    /// The latest that any leader's clock has shown in a committed round, before the first leap.
    latest_wall: Micros,
    has_leapt: bool,
}

/// A task from its creation to its deletion.
#[derive(Default)]
struct Life {
    task: Task,
    is_active: bool,
    is_paused: bool,
    is_deleted: bool,
    /// Whether any of its definitions had these.
    had_parents: bool,
    had_repeats: bool,
    had_replace: bool,
    had_if_changed: bool,
    /// Its edges or its schedule were edited, or it was switched off.
    is_rewired: bool,
    spans: Vec<fires::Span>,
    /// The run that was started for each fire.
    fires_started: BTreeMap<Micros, u64>,
    /// The runs that people were told they had started.
    requested: BTreeSet<u64>,
    /// How many of its runs really got through their last step, and when the latest did.
    successes: u64,
    succeeded_at: Micros,
    /// How many runs its parents' results have started.
    runs_after_parents: u64,
}

#[derive(Default)]
struct RunFacts {
    last_fence: Option<u64>,
    /// The last step that an agent was told is committed.
    recorded_step: u32,
    /// The first step that may have left files, and their host.
    files: Option<(u32, String)>,
    may_restart: bool,
    /// A person has asked for it again, or for the parent's run that made it fail.
    is_retried: bool,
    /// How many runs at once its task allowed when it was given out.
    parallel_limit: usize,
    /// Attempts up to these fences were cancelled, and cancelled by force.
    cancelled_through: u64,
    forced_through: u64,
    /// The runs of parents that were asked for together with it, and must succeed first.
    awaits: Vec<RunKey>,
    has_succeeded: bool,
    /// The `once` steps that have taken effect.
    effects: BTreeSet<u32>,
}

pub struct Attempt {
    pub assignment: Assignment,
    pub run: RunKey,
    agent: usize,
    life: u32,
    /// True time.
    decided: Micros,
    term: u64,
}

impl Attempt {
    pub fn task(&self) -> &Task {
        self.assignment.task.as_ref().expect("an assignment has a task")
    }

    fn title(&self) -> String {
        format!("{}.{} (fence {})", self.task().name, self.run.1, self.assignment.fence)
    }
}

impl Record {
    pub fn run_of(&self, fence: u64) -> RunKey {
        self.attempts[&fence].run
    }

    /// `cancel --force` frees a task without proof that its step has stopped.
    fn is_forced(&self, fence: u64) -> bool {
        fence <= self.runs[&self.run_of(fence)].forced_through
    }

    fn has_succeeded(&self, step: StepKey) -> bool {
        matches!(self.steps.get(&step), Some(Some(End::Succeeded { .. })))
    }
}

impl World {
    /// The entry has just been committed.
    pub fn check_entry(&mut self, entry: &Entry) -> Verdict {
        let expiries = entry.batch.events.iter().filter(|event| event.kind() == EventKind::AgentLeft);
        self.tally.add(Count::AgentsGivenUp, expiries.count() as u64);
        self.note_clock(entry.decided);
        entry.answers.iter().try_for_each(|answer| self.note_answer(answer, entry.decided.wall))?;
        if !entry.answers.is_empty() {
            self.check_definitions()?;
        }
        for event in &entry.batch.events {
            // Only a retry brings such a run back.
            if let Some(run) = event.run.as_ref().filter(|run| run.state() == RunState::UpstreamFailed)
                && let Some(life) = self.record.names.get(&event.task)
            {
                self.record.runs.entry((*life, run.number)).or_default().is_retried = true;
            }
        }
        self.check_due_fires(entry.decided.wall)?;
        entry.batch.orders.iter().try_for_each(|order| self.check_order(order, entry.decided))
    }

    pub fn status(&self, task: &str) -> Option<TaskStatus> {
        self.cluster.log.state.get_task(task).ok()?.status.map(|status| *status)
    }
}
