//! The runs that wait only for an agent or for room, in the order in which they get it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use crate::state::{Needs, RunKey, TaskId};
use crate::time::Micros;

/// The first two need no place under the cluster's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Cleanup,
    Exempt,
    Ordinary,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub stage: Stage,
    pub priority: Reverse<i32>,
    /// Zero, or for a task that keeps overtaking another, its place at the back. The queue sets it.
    pub penalty: u64,
    /// Work that has begun is finished before more begins.
    pub is_fresh: bool,
    pub remaining_path: Reverse<Micros>,
    pub scheduled: Micros,
    pub run: RunKey,
}

struct Place {
    needs: Arc<Needs>,
    rank: Rank,
    ticket: u64,
}

/// Holds the next run of each task, in one line for each kind of need. If the head of a line finds
/// no agent, neither would the rest, so a round costs the lines and not the runs.
#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<Arc<Needs>, BTreeSet<Rank>>,
    places: HashMap<TaskId, Place>,
    heads: BTreeMap<Rank, Arc<Needs>>,
    /// Drawn in order by tasks that begin to wait and by those that start.
    last_ticket: u64,
    waiting_tickets: BTreeSet<u64>,
    /// The tickets of each task's last two starts, older first, while anything waits.
    starts: HashMap<TaskId, [u64; 2]>,
}

impl Queue {
    pub fn set(&mut self, task: TaskId, wanted: Option<(Needs, Rank)>) {
        let old = self.places.remove(&task);
        if let Some(Place { needs, rank, ticket }) = &old {
            self.waiting_tickets.remove(ticket);
            self.edit_line(needs.clone(), |line| line.remove(rank));
        }
        let Some((needs, mut rank)) = wanted else {
            if self.places.is_empty() && !self.starts.is_empty() {
                self.starts = HashMap::new();
            }
            return;
        };
        // A run that takes the place of a coalesced one keeps its turn.
        let (ticket, penalty) = old.map_or_else(|| self.newcomer(task), |old| (old.ticket, old.rank.penalty));
        rank.penalty = penalty;
        let needs = self.lines.get_key_value(&needs).map_or_else(|| Arc::new(needs), |(known, _)| known.clone());
        self.waiting_tickets.insert(ticket);
        self.places.insert(task, Place { needs: needs.clone(), rank, ticket });
        self.edit_line(needs, |line| line.insert(rank));
    }

    /// Ordering by path would let long tasks that keep firing starve a short one. So a task that has
    /// started twice while another was waiting goes to the back.
    fn newcomer(&mut self, task: TaskId) -> (u64, u64) {
        self.last_ticket += 1;
        let overtakes = self
            .starts
            .get(&task)
            .zip(self.waiting_tickets.first())
            .is_some_and(|(starts, oldest)| starts[0] > *oldest);
        (self.last_ticket, if overtakes { self.last_ticket } else { 0 })
    }

    pub fn note_start(&mut self, task: TaskId) {
        self.last_ticket += 1;
        let starts = self.starts.entry(task).or_default();
        *starts = [starts[1], self.last_ticket];
        self.set(task, None);
    }

    /// The best head of a line that comes after `passed`.
    pub fn next_head(&self, passed: Option<Rank>) -> Option<(Rank, Arc<Needs>)> {
        let from = passed.map_or(Bound::Unbounded, Bound::Excluded);
        self.heads.range((from, Bound::Unbounded)).next().map(|(rank, needs)| (*rank, needs.clone()))
    }

    pub fn holds(&self, task: TaskId) -> bool {
        self.places.contains_key(&task)
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    fn edit_line(&mut self, needs: Arc<Needs>, edit: impl FnOnce(&mut BTreeSet<Rank>) -> bool) {
        let line = self.lines.entry(needs.clone()).or_default();
        line.first().and_then(|head| self.heads.remove(head));
        edit(line);
        match line.first() {
            Some(head) => drop(self.heads.insert(*head, needs)),
            None => drop(self.lines.remove(&needs)),
        }
    }
}
