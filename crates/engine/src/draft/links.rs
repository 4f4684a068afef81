//! Editing the graph: what is refused, and what follows from a change of its edges.

use std::collections::{BTreeSet, HashMap, HashSet};

use quoron_proto::internal::Outcome;
use quoron_proto::v1::{LinkTasksRequest, Parent, Task, UnlinkTasksRequest};

use super::Draft;
use crate::definition::Definition;
use crate::refusal::{Problem, Reason, Refusal, listed, quoted};
use crate::state::TaskId;
use crate::validate;

impl Draft {
    pub fn link_tasks(&mut self, request: &LinkTasksRequest) -> Result<Task, Refusal> {
        self.state.find(&request.parent)?;
        let edge = Parent { task: request.parent.clone(), ignore_failure: request.ignore_failure, data: request.data };
        self.edit_parents(&request.child, |after| {
            match after.iter_mut().find(|known| known.task == edge.task) {
                Some(known) => *known = edge,
                None => after.push(edge),
            }
            Ok(())
        })
    }

    pub fn unlink_tasks(&mut self, request: &UnlinkTasksRequest) -> Result<Task, Refusal> {
        self.edit_parents(&request.child, |after| {
            let place = after.iter().position(|edge| edge.task == request.parent).ok_or_else(|| {
                let message = format!("task {} does not follow {}", quoted(&request.child), quoted(&request.parent));
                Refusal::new(Reason::NotPossibleNow, message)
            })?;
            after.remove(place);
            Ok(())
        })
    }

    fn edit_parents(
        &mut self,
        child: &str,
        edit: impl FnOnce(&mut Vec<Parent>) -> Result<(), Refusal>,
    ) -> Result<Task, Refusal> {
        let id = self.state.find(child)?;
        let mut task = self.state.tasks[&id].task().clone();
        edit(&mut task.after)?;
        self.store_task(Some(id), validate::task(Some(task))?)
    }

    /// Unknown parents and loops, if these tasks were stored and those were deleted.
    pub(super) fn graph_problems(
        &self,
        tasks: &[&Task],
        deleted: &HashSet<TaskId>,
        path: &dyn Fn(usize) -> String,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        if tasks.iter().all(|task| task.after.is_empty()) {
            return problems;
        }
        let given: HashMap<&str, usize> = tasks.iter().enumerate().map(|(index, task)| (&*task.name, index)).collect();
        let stored = |name: &str| {
            self.state.names.get(name).filter(|id| !deleted.contains(id)).map(|id| self.state.tasks[id].task())
        };
        let find = |name: &str| given.get(name).map(|index| tasks[*index]).or_else(|| stored(name));
        for (index, task) in tasks.iter().enumerate() {
            for (place, edge) in task.after.iter().enumerate().filter(|(_, edge)| find(&edge.task).is_none()) {
                // Looking for a likely name costs far more than the rest, so a flood of mistakes gets few hints.
                let hint = match problems.len() {
                    0..10 => self.state.nearest_name(&edge.task, given.keys().copied()),
                    _ => String::new(),
                };
                let message = format!("there is no parent task {}{hint}", quoted(&edge.task));
                problems.push(Problem::new(format!("{}.after[{place}]", path(index)), message));
            }
        }
        // A loop through a task that nothing follows cannot be, which spares a new leaf the walk.
        let followed: HashSet<&str> = tasks.iter().flat_map(|task| &task.after).map(|edge| &*edge.task).collect();
        let starts = tasks
            .iter()
            .copied()
            .filter(|task| followed.contains(&*task.name) || self.state.followers.contains_key(&task.name));
        if let Some(mut names) = find_loop(starts, &find) {
            let first = names.iter().position(|name| given.contains_key(name)).unwrap_or(0);
            names.rotate_left(first);
            let (field, start) = (format!("{}.after", path(given.get(names[0]).copied().unwrap_or(0))), names[0]);
            let message = format!(
                "this would make a cycle: {} after {start}",
                listed(names.into_iter().map(|name| self.state.shown(name)), " after ")
            );
            problems.push(Problem::new(field, message));
        }
        problems
    }

    /// Refuses to delete tasks that others follow. Those in `redefined` answer for their own parents.
    pub(super) fn check_no_followers(
        &self,
        deleted: &HashSet<TaskId>,
        redefined: &HashSet<TaskId>,
    ) -> Result<(), Refusal> {
        let stays = |child: &TaskId| !deleted.contains(child) && !redefined.contains(child);
        let followers = |id: TaskId| self.state.children(id).map(|(child, _)| child).filter(stays);
        let Some(id) = deleted.iter().copied().filter(|id| followers(*id).next().is_some()).min() else {
            return Ok(());
        };
        let names = listed(followers(id).map(|child| self.state.shown(self.state.tasks[&child].name())), ", ");
        let task = quoted(self.state.tasks[&id].name());
        Err(Refusal::new(
            Reason::NotPossibleNow,
            format!("task {task} is followed by {names}; unlink or delete those first"),
        ))
    }

    /// Notes that a task is being added, deleted, switched or redefined; `old` is what it was.
    pub(super) fn note_graph_edit(&mut self, id: TaskId, old: Option<&Definition>) {
        let old_parents = old.map_or(&[][..], Definition::parents);
        if self.state.has_edges(id) || !old_parents.is_empty() {
            self.edited.entry(id).or_insert_with(|| old_parents.iter().map(|edge| edge.task.clone()).collect());
        }
    }

    /// Brings edges and inherited facts into line, once all the tasks of a request are stored.
    pub(crate) fn finish_graph_edits(&mut self) {
        let mut stale = BTreeSet::new();
        for (id, old_parents) in std::mem::take(&mut self.edited) {
            self.reshaped.insert(id);
            let is_there = self.state.tasks.get(&id).is_some_and(|task| !task.deleted);
            let parents: HashSet<TaskId> =
                if is_there { self.state.parents(id).map(|(id, _)| id).collect() } else { HashSet::new() };
            let is_active = is_there && !self.state.task_state(id).inactive;
            let unwanted = self
                .state
                .unused_results(id)
                .map(|(parent, _)| parent)
                .filter(|parent| !is_active || !parents.contains(parent));
            unwanted.collect::<Vec<_>>().into_iter().for_each(|parent| self.put_outcome(id, parent, None));
            if !is_there {
                continue;
            }
            for parent in parents.into_iter().collect::<BTreeSet<_>>() {
                self.reshaped.insert(parent);
                stale.insert(parent);
                if is_active && !old_parents.contains(self.state.tasks[&parent].name()) {
                    self.inherit_result(id, parent);
                }
            }
            self.settle_own_fire(id);
            stale.insert(id);
        }
        // In waves, so that a child of many stale parents is not refreshed after each of them.
        while !stale.is_empty() {
            for id in std::mem::take(&mut stale) {
                self.touched.insert(id);
                if self.refresh_inherited(id) {
                    self.reshaped.insert(id);
                    stale.extend(self.state.children(id).map(|(child, _)| child));
                }
            }
        }
        self.rearm_deadlines();
    }

    /// A new edge may use the parent's result of the present cycle, so the child need not miss a night.
    fn inherit_result(&mut self, child: TaskId, parent: TaskId) {
        let Some(last) = self.state.task_state(parent).last_outcome.as_deref().copied() else { return };
        let Some(scheduled) = last.scheduled_micros else { return };
        let cycle = last.cycle_micros.max(self.state.tasks[&parent].interval_after(scheduled));
        if self.now - scheduled < cycle {
            self.put_outcome(child, parent, Some(Outcome { inherited: true, cycle_micros: cycle, ..last }));
            // What the parent changed before there was an edge was not counted for this child.
            self.edit_graph_state(child, |graph| graph.received.get_or_insert_default().uncounted += 1);
        }
    }

    /// Returns whether anything changed that the children inherit.
    fn refresh_inherited(&mut self, id: TaskId) -> bool {
        let definition = &self.state.tasks[&id];
        let parents = || self.state.parents(id).map(|(parent, _)| self.state.graph_state(parent));
        let only_follows = definition.schedule().is_none() && !definition.parents().is_empty();
        let dormant = self.state.task_state(id).inactive || (only_follows && parents().all(|parent| parent.dormant));
        let inherited = || parents().map(|parent| parent.zone.clone()).find(|zone| !zone.is_empty());
        let zone = definition.own_zone().map(|zone| zone.name().to_owned()).or_else(inherited).unwrap_or_default();
        let graph = self.state.graph_state(id);
        let changed = (graph.dormant, &graph.zone) != (dormant, &zone);
        if changed {
            self.edit_graph_state(id, |graph| (graph.dormant, graph.zone) = (dormant, zone));
        }
        changed
    }
}

/// The names on a loop, each followed by its parent. It keeps its own stack, as a graph may be very deep.
fn find_loop<'a>(
    starts: impl Iterator<Item = &'a Task>,
    find: &dyn Fn(&str) -> Option<&'a Task>,
) -> Option<Vec<&'a str>> {
    let mut on_path: HashMap<&str, bool> = HashMap::new();
    for start in starts {
        let mut path = vec![(start, start.after.iter())];
        if on_path.insert(&start.name, true).is_some() {
            on_path.insert(&start.name, false);
            continue;
        }
        while let Some((task, parents)) = path.last_mut() {
            let Some(edge) = parents.next() else {
                on_path.insert(&task.name, false);
                path.pop();
                continue;
            };
            match (on_path.get(&*edge.task), find(&edge.task)) {
                (Some(true), _) => {
                    return Some(
                        path.iter().map(|(task, _)| &*task.name).skip_while(|name| *name != edge.task).collect(),
                    );
                }
                (None, Some(parent)) => {
                    on_path.insert(&parent.name, true);
                    path.push((parent, parent.after.iter()));
                }
                _ => {}
            }
        }
    }
    None
}
