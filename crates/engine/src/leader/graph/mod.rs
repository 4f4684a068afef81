//! What the leader derives about each task's ancestors and descendants.
//!
//! A task must know whether an ancestor still has a run to come, and whether a descendant is still
//! busy. Walking the graph for that would make a chain cost its length at each hop. So each node
//! publishes a summary to its children (`downward`) and one to its parents (`upward`), and a change
//! spreads only as far as it changes a summary. None of this is stored: a connected part of the
//! graph is built from the state when something happens in it, and forgotten when it is edited.

mod downward;
mod times;
mod upward;

use std::collections::{BTreeSet, HashMap, HashSet};

use downward::Down;
use times::Times;
use upward::Up;

use crate::draft::Draft;
use crate::state::{State, TaskId};
use crate::time::{MINUTE, Micros, SECOND};

/// What a task that has never succeeded is assumed to take.
const UNKNOWN_LENGTH: Micros = SECOND;

#[derive(Default)]
pub(super) struct Graph {
    nodes: HashMap<TaskId, Node>,
    /// By the id of their first member.
    parts: HashMap<TaskId, Part>,
    /// Nodes to visit in each pass, by depth.
    falling: BTreeSet<(usize, TaskId)>,
    rising: BTreeSet<(usize, TaskId)>,
}

struct Part {
    /// Parents before children.
    members: Vec<TaskId>,
    /// How many durations were learned since the paths were measured, and when that was.
    stale: usize,
    measured: Micros,
}

#[derive(Default)]
struct Node {
    part: TaskId,
    /// Its place among the members.
    depth: usize,
    parents: Vec<TaskId>,
    children: Vec<TaskId>,
    /// Parents whose result it lacks.
    missing: HashSet<TaskId>,
    /// The expected time from its start to the end of its last descendant.
    path: Micros,

    down: Down,
    parents_due: Times,
    parents_stuck: Times,
    missing_coming: Times,
    /// It has, or waits for, work that keeps its ancestors from starting.
    is_busy: bool,
    /// It lacks a result that is on its way, for the cycle whose other results it holds. Its run will
    /// be scheduled for this time at the earliest.
    awaited_cycle: Option<Micros>,

    up: Up,
    busy_children: u32,
    asking_children: u32,
    children_demands: Times,
}

fn expected_length(state: &State, id: TaskId) -> Micros {
    state.task_state(id).learned.map_or(UNKNOWN_LENGTH, |usage| usage.length_micros)
}

impl Graph {
    /// Takes in what happened to these tasks, releases the children that may go, and returns the
    /// tasks whose hold may have changed.
    pub fn update(&mut self, draft: &mut Draft, touched: &BTreeSet<TaskId>) -> Vec<TaskId> {
        let mut woken = Vec::new();
        for id in std::mem::take(&mut draft.reshaped) {
            let part = self.nodes.get(&id).and_then(|node| self.parts.remove(&node.part));
            for member in part.into_iter().flat_map(|part| part.members) {
                self.nodes.remove(&member);
                woken.push(member);
            }
        }
        for id in std::mem::take(&mut draft.learned) {
            self.nodes
                .get(&id)
                .and_then(|node| self.parts.get_mut(&node.part))
                .into_iter()
                .for_each(|part| part.stale += 1);
        }
        for id in touched.iter().chain(&woken).copied() {
            if self.nodes.contains_key(&id) {
                self.wake(id);
            } else if draft.state.has_edges(id) && is_stirring(&draft.state, id) {
                self.build(&draft.state, id, draft.now);
            }
        }
        self.fall(draft);
        woken.extend(self.rise(&draft.state));
        woken
    }

    /// How long the graph is expected to go on once this task starts.
    pub fn remaining_path(&mut self, state: &State, id: TaskId, now: Micros) -> Micros {
        let Some(part) = self.nodes.get(&id).map(|node| node.part) else { return expected_length(state, id) };
        // Measuring costs the whole part, so it waits until enough has been learned to pay for it.
        let Part { members, stale, measured } = &self.parts[&part];
        if *stale > 0 && (stale * 8 >= members.len() || (now - measured).abs() > MINUTE) {
            self.measure(state, part, now);
        }
        self.nodes[&id].path
    }

    fn measure(&mut self, state: &State, part: TaskId, now: Micros) {
        let Some(part) = self.parts.get_mut(&part) else { return };
        (part.stale, part.measured) = (0, now);
        for id in part.members.iter().rev() {
            let below = self.nodes[id].children.iter().map(|child| self.nodes[child].path).max().unwrap_or(0);
            self.nodes.entry(*id).and_modify(|node| node.path = below.saturating_add(expected_length(state, *id)));
        }
    }

    fn build(&mut self, state: &State, start: TaskId, now: Micros) {
        let (mut found, mut next) = (vec![start], 0);
        self.nodes.insert(start, Node::default());
        while let Some(id) = found.get(next).copied() {
            let parents: Vec<TaskId> = state.parents(id).map(|(parent, _)| parent).collect();
            let children: Vec<TaskId> = state.children(id).map(|(child, _)| child).collect();
            for neighbour in parents.iter().chain(&children) {
                self.nodes.entry(*neighbour).or_insert_with(|| {
                    found.push(*neighbour);
                    Node::default()
                });
            }
            let missing = parents.iter().copied().filter(|parent| state.lacks(id, *parent)).collect();
            self.nodes.insert(id, Node { part: start, parents, children, missing, ..Node::default() });
            next += 1;
        }
        let members = state.in_order(&found);
        for (depth, id) in members.iter().enumerate() {
            self.node(*id).depth = depth;
            self.wake(*id);
        }
        self.parts.insert(start, Part { members, stale: 0, measured: now });
        self.measure(state, start, now);
    }

    fn node(&mut self, id: TaskId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a part holds all the neighbours of its members")
    }

    fn wake(&mut self, id: TaskId) {
        self.falling.insert((self.nodes[&id].depth, id));
    }

    /// Takes in the results that have arrived or been used since the last call.
    fn read_edges(&mut self, draft: &mut Draft) {
        for (child, parent) in std::mem::take(&mut draft.changed_edges) {
            let (Some(above), Some(node)) = (self.nodes.get(&parent), self.nodes.get(&child)) else { continue };
            // An edge that has just been removed is in no node.
            let is_edge = draft
                .state
                .followers
                .get(draft.state.tasks[&parent].name())
                .is_some_and(|all| all.contains_key(&child));
            let lacks = is_edge && draft.state.lacks(child, parent);
            if lacks == node.missing.contains(&parent) {
                continue;
            }
            let (coming, asks, depth) = (above.down.coming, node.up.asks, above.depth);
            let node = self.node(child);
            if lacks {
                node.missing.insert(parent);
                node.missing_coming.swap(None, coming);
            } else {
                node.missing.remove(&parent);
                node.missing_coming.swap(coming, None);
            }
            if asks {
                adjust(&mut self.node(parent).asking_children, !lacks, lacks);
                self.rising.insert((depth, parent));
            }
            self.wake(child);
        }
    }
}

/// Whether anything is going on at a task for which its part of the graph must be known.
fn is_stirring(state: &State, id: TaskId) -> bool {
    state.task_state(id).live_runs > 0 || state.graph_state(id).newest_micros.is_some()
}

fn adjust(count: &mut u32, was: bool, is: bool) {
    *count = *count + u32::from(is) - u32::from(was);
}
