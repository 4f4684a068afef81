//! The engine: a draft, and what only the leader of one term knows.

mod agents;
mod alarms;
mod assignments;
mod deliveries;
mod dispatch;
mod graph;
mod leases;
mod queue;
mod readiness;
mod receipts;
mod reports;
mod reservations;
mod timers;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;

use quoron_proto::agent::attach_response::Message;
use quoron_proto::internal::Change;
use quoron_proto::v1::Event;

pub use receipts::{Caller, Envelope};

use crate::draft::Draft;
use crate::state::{State, TaskId};
use crate::time::{Micros, Now};

/// Names one connection of an agent. A link that is opened later has a greater id.
pub type LinkId = u64;

/// A message for an agent. After a rejection, the link is closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub link: LinkId,
    pub message: Message,
}

/// What the engine decided. The orders, and the replies to the requests that led to it, wait until
/// the changes are committed or, if there are none, until a quorum has confirmed the leader.
#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub orders: Vec<Order>,
    /// They are among the changes too; these copies are for metrics.
    pub events: Vec<Event>,
}

/// What a leader brings to its term.
#[derive(Clone, Debug, Default)]
pub struct Term {
    /// This server's name. Its embedded agent is the nearest.
    pub server: String,
    pub servers: BTreeSet<String>,
    /// Random; the ids of runs are derived from it.
    pub seed: u128,
    pub zone_data_version: String,
}

/// Drive it in rounds: [`advance`](Self::advance), any requests and agents' messages, then [`settle`](Self::settle).
pub struct Engine {
    draft: Draft,
    term: Term,
    now: Now,
    term_start: Micros,
    ids_drawn: u64,
    orders: Vec<Order>,
    agents: agents::Presences,
    /// By fence, on the monotonic clock: when a silent agent's attempts are handed on.
    overdue: alarms::Alarms,
    /// By task, on the wall clock: the next retry or start deadline.
    wakeups: alarms::Alarms,
    graph: graph::Graph,
    deliveries: deliveries::Deliveries,
    queue: queue::Queue,
    /// By task: the newest fence at the time when its waiting run first found no room.
    passed_over: HashMap<TaskId, u64>,
    receipts: receipts::Index,
    sweep: timers::Sweep,
    /// The next task whose stored fire may have come from other zone data.
    zone_cursor: Option<TaskId>,
    /// The last round started as many runs as a round may.
    has_more_to_start: bool,
}

impl Engine {
    /// Takes note that the cluster's members have changed.
    pub fn set_servers(&mut self, servers: BTreeSet<String>) {
        self.term.servers = servers;
    }

    /// Takes over committed state. The cost follows the live runs and the agents, not the tasks.
    pub fn new(state: State, term: Term, now: Now) -> Self {
        let mut draft = Draft::new(state, now.wall);
        draft.recover();
        let mut engine = Self {
            agents: agents::Presences::new(&draft.state, now.monotonic),
            receipts: receipts::Index::new(&draft.state),
            draft,
            term,
            now,
            term_start: now.monotonic,
            ids_drawn: 0,
            orders: Vec::new(),
            overdue: alarms::Alarms::default(),
            wakeups: alarms::Alarms::default(),
            graph: graph::Graph::default(),
            deliveries: deliveries::Deliveries::default(),
            queue: queue::Queue::default(),
            passed_over: HashMap::new(),
            sweep: timers::Sweep::default(),
            zone_cursor: None,
            has_more_to_start: false,
        };
        if engine.draft.state.meta.salt.is_empty() {
            engine.draft.edit_meta().salt = engine.random_id();
            engine.draft.edit_meta().sweep_micros = now.wall;
        }
        engine.touch_live_tasks();
        // A child that has some of its parents' results must notice when it need not wait for the others.
        engine.draft.touched.extend(engine.draft.state.outcomes.keys().map(|(child, _)| *child));
        engine.draft.changed_outboxes = engine.draft.state.outboxes.keys().copied().collect();
        engine.await_unknown_runs();
        engine.notice_outage();
        engine.notice_other_zone_data();
        engine
    }

    /// The state with all decisions so far, committed or not.
    pub fn state(&self) -> &State {
        &self.draft.state
    }

    /// Takes what has come due, starts what can start, and hands over all decisions since the last call.
    ///
    /// Timers come after the round's input, so a run that ends exactly at a fire does not overlap it.
    pub fn settle(&mut self) -> Batch {
        self.expire_leases();
        self.adopt_zone_data();
        self.take_fires();
        self.dispatch();
        self.look_at_deadlines();
        self.deliver_notices();
        self.send_stops();
        self.sweep_journals();
        let events = self.draft.write_history();
        if self.draft.changed_rows() > 0 {
            self.expire_receipts();
            self.draft.note_time();
        }
        Batch { changes: self.draft.take_changes(), orders: take(&mut self.orders), events }
    }

    fn random_id(&mut self) -> String {
        self.ids_drawn += 1;
        let source = [self.term.seed.to_le_bytes(), u128::from(self.ids_drawn).to_le_bytes()];
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(source.as_flattened()))
    }
}
