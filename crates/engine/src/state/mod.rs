//! The replicated state in memory: rows, and indexes that follow from them.

mod access;
mod admission;
mod budgets;
mod codec;
mod edges;
mod forecast;
mod indexes;
mod key;
mod lookup;
mod placement;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use quoron_proto::internal::{AgentRecord, LiveRun, Meta, Outbox, Outcome, Receipt, Resources, TaskState, TokenRecord};
use quoron_proto::v1::Settings;

pub(crate) use budgets::{Amounts, CLUSTER, Claim};
pub use codec::{Corrupt, recovery_mark};
pub(crate) use forecast::Deadline;
pub(crate) use key::{Cold, Key, OutboxKey, RunKey, TaskId};
pub(crate) use lookup::{Live, changed_at_once};
pub(crate) use placement::{Needs, working};

use crate::definition::Definition;
use crate::time::Micros;

/// The maps share structure with their clones, which is what makes the leader's overlay and readers' snapshots cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) meta: Arc<Meta>,
    pub(crate) tasks: OrdMap<TaskId, Arc<Definition>>,
    pub(crate) task_states: OrdMap<TaskId, Arc<TaskState>>,
    pub(crate) revisions: OrdMap<(TaskId, u64), Arc<Definition>>,
    pub(crate) runs: OrdMap<RunKey, Arc<LiveRun>>,
    pub(crate) agents: OrdMap<String, Arc<AgentRecord>>,
    pub(crate) receipts: OrdMap<u64, Arc<Receipt>>,
    pub(crate) announcements: OrdMap<String, Settings>,
    pub(crate) contents: OrdSet<String>,
    pub(crate) resources: Arc<Resources>,
    /// Unused results, by child and parent.
    pub(crate) outcomes: OrdMap<(TaskId, TaskId), Outcome>,
    /// Runs that failed upstream, as they were before that.
    pub(crate) mendable: OrdMap<RunKey, Arc<LiveRun>>,
    pub(crate) tokens: OrdMap<String, Arc<TokenRecord>>,
    pub(crate) outboxes: OrdMap<OutboxKey, Arc<Outbox>>,
    pub(crate) is_recovering: bool,

    /// Not a row: the prefix to which the present caller is confined.
    pub(crate) scope: String,
    token_names: OrdMap<Vec<u8>, String>,
    pub(crate) names: OrdMap<Arc<str>, TaskId>,
    /// Each label of each task, and its key alone: the hash, and the task.
    labelled: OrdSet<(u64, Arc<str>, TaskId)>,
    /// Deleted tasks whose runs have not stopped yet.
    pub(crate) leaving: OrdMap<Arc<str>, TaskId>,
    pub(crate) due: OrdSet<(Micros, TaskId)>,
    /// When each deadline is next looked at.
    pub(crate) watches: OrdSet<(Micros, TaskId)>,
    pub(crate) failing: OrdSet<TaskId>,
    pub(crate) inactive: OrdSet<TaskId>,
    /// Paused or held.
    pub(crate) stopped: OrdSet<TaskId>,
    /// Runs that have had an attempt.
    pub(crate) started: OrdSet<RunKey>,
    /// Runs that an agent has now, by fence.
    pub(crate) attempts: OrdMap<u64, RunKey>,
    /// How many attempts each agent has.
    pub(crate) loads: OrdMap<String, u32>,
    /// How many of the attempts are exempt.
    pub(crate) exempt: u64,
    /// What attempts have claimed, by agent.
    pub(crate) used: OrdMap<String, Amounts>,
    /// By a parent's name: its children, and its place in the `after` of each.
    pub(crate) followers: OrdMap<String, OrdMap<TaskId, usize>>,
    pub(crate) journal_bytes: u64,
    /// How many tasks are held on failure.
    pub(crate) held_tasks: u64,
}

pub(crate) fn replace<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
