//! The runs that wait only for an agent or a free place.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::state::{Needs, RunKey, TaskId};
use crate::time::Micros;

/// Work that has begun is finished before more begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Cleanup,
    Started,
    Fresh,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub stage: Stage,
    pub scheduled: Micros,
    pub run: RunKey,
}

/// Holds the next run of each task, in one line for each kind of need. If the head of a line finds
/// no agent, neither would the rest, so a round costs the lines and not the runs.
#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<Arc<Needs>, BTreeSet<Rank>>,
    places: HashMap<TaskId, (Arc<Needs>, Rank)>,
    heads: BTreeMap<Rank, Arc<Needs>>,
}

impl Queue {
    pub fn set(&mut self, task: TaskId, place: Option<(Needs, Rank)>) {
        if let Some((needs, rank)) = self.places.remove(&task) {
            self.edit_line(needs, |line| line.remove(&rank));
        }
        if let Some((needs, rank)) = place {
            let needs = self.lines.get_key_value(&needs).map_or_else(|| Arc::new(needs), |(known, _)| known.clone());
            self.places.insert(task, (needs.clone(), rank));
            self.edit_line(needs, |line| line.insert(rank));
        }
    }

    /// The best head of a line that comes after `passed`.
    pub fn next_head(&self, passed: Option<Rank>) -> Option<(Rank, Arc<Needs>)> {
        let from = passed.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded);
        self.heads.range((from, std::ops::Bound::Unbounded)).next().map(|(rank, needs)| (*rank, needs.clone()))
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
