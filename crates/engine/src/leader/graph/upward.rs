//! From children to parents: who is still busy, and so who is held.

use quoron_proto::internal::Hold;
use quoron_proto::v1::Overlap;

use super::{Graph, adjust};
use crate::state::{State, TaskId};
use crate::time::Micros;

/// What a task tells its parents.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Up {
    /// It or a descendant is busy.
    busy: bool,
    /// It, or a descendant through it, waits for the next result of each parent whose result it lacks.
    pub asks: bool,
    /// It or a descendant waits for all ancestors' runs up to this scheduled time.
    demand: Option<Micros>,
}

impl Graph {
    /// Visits the nodes whose summaries may have changed, children first, and returns them.
    pub(super) fn rise(&mut self, state: &State) -> Vec<TaskId> {
        let mut visited = Vec::new();
        while let Some((_, id)) = self.rising.pop_last() {
            visited.push(id);
            let node = self.node(id);
            let new = Up {
                busy: node.is_busy || node.busy_children > 0,
                asks: node.awaited_cycle.is_some() || (node.asking_children > 0 && state.next_result(id).is_none()),
                demand: node
                    .children_demands
                    .greatest()
                    .max(state.graph_state(id).paired_micros)
                    .max(node.awaited_cycle),
            };
            let old = std::mem::replace(&mut node.up, new);
            if old == new {
                continue;
            }
            let parents: Vec<_> = node.parents.iter().map(|parent| (*parent, node.missing.contains(parent))).collect();
            for (parent, is_missing) in parents {
                let node = self.node(parent);
                adjust(&mut node.busy_children, old.busy, new.busy);
                adjust(&mut node.asking_children, old.asks && is_missing, new.asks && is_missing);
                node.children_demands.swap(old.demand, new.demand);
                let depth = node.depth;
                self.rising.insert((depth, parent));
            }
        }
        visited
    }

    /// Set while the task's last result is still working its way down.
    pub fn hold(&self, state: &State, id: TaskId) -> Option<Hold> {
        let node = self.nodes.get(&id).filter(|node| node.busy_children > 0)?;
        let hold =
            Hold { spares_next: node.asking_children > 0, spares_until_micros: node.children_demands.greatest() };
        (state.tasks[&id].task().overlap() != Overlap::Allow).then_some(hold)
    }
}
