//! A task with parents: from holding their results to having a run.

use quoron_proto::internal::RunReference;
use quoron_proto::v1::{DropReason, RunCause};

use super::Draft;
use super::fires::Fires;
use crate::state::TaskId;
use crate::time::Micros;

/// A result that a task holds.
struct Input {
    /// `None` for a fire of its own schedule.
    parent: Option<TaskId>,
    time: Micros,
    /// When the one after it is due.
    next: Option<Micros>,
}

impl Draft {
    /// The newest fire waits for the parents, as one more result.
    pub(super) fn hold_own_fire(&mut self, id: TaskId, time: Micros) {
        let cycle = self.state.tasks[&id].interval_after(time);
        self.edit_graph_state(id, |graph| graph.own_fire_micros = Some(time));
        self.note_arrival(id, time, cycle);
    }

    pub(super) fn drop_own_fire(&mut self, id: TaskId, reason: DropReason) {
        if let Some(time) = self.state.graph_state(id).own_fire_micros {
            self.edit_graph_state(id, |graph| graph.own_fire_micros = None);
            self.record_drop(id, None, Fires::one(time).dropped(reason));
        }
    }

    pub(super) fn note_arrival(&mut self, id: TaskId, time: Micros, cycle: Micros) {
        let graph = self.state.graph_state(id);
        let noted = (graph.newest_micros.max(Some(time)), graph.cycle_micros.max(cycle));
        if noted != (graph.newest_micros, graph.cycle_micros) {
            self.edit_graph_state(id, |graph| (graph.newest_micros, graph.cycle_micros) = noted);
        }
    }

    /// After an edit: a task that is inactive, or has no parents left, gathers nothing.
    pub(super) fn settle_own_fire(&mut self, id: TaskId) {
        let (inactive, definition) = (self.state.task_state(id).inactive, self.state.tasks[&id].clone());
        if inactive {
            self.drop_own_fire(id, DropReason::Inactive);
        }
        if inactive || definition.parents().is_empty() {
            if let Some(time) = self.state.graph_state(id).own_fire_micros {
                self.admit(id, &definition, Fires::one(time), RunCause::Schedule);
            }
            self.forget_gathered(id);
        }
    }

    pub(super) fn forget_gathered(&mut self, id: TaskId) {
        self.edit_graph_state(id, |graph| {
            (graph.own_fire_micros, graph.newest_micros, graph.paired_micros, graph.cycle_micros) =
                (None, None, None, 0);
        });
    }

    /// Fixes the scheduled time of a task that has a result of each parent, unless those are out of phase.
    pub(crate) fn pair(&mut self, id: TaskId) {
        let (graph, definition) = (self.state.graph_state(id), &self.state.tasks[&id]);
        if graph.own_fire_micros.is_none() && self.state.unused_results(id).all(|(_, outcome)| outcome.inherited) {
            return self.forget_gathered(id);
        }
        let mut cycle = graph.cycle_micros;
        let mut inputs = Vec::from_iter(graph.own_fire_micros.map(|time| Input {
            parent: None,
            time,
            next: definition.fire_after(time),
        }));
        for (parent, outcome) in self.state.unused_results(id) {
            let (source, time) = (&self.state.tasks[&parent], outcome.scheduled_micros.unwrap_or_default());
            let next =
                if source.parents().is_empty() { source.fire_after(time) } else { Some(time + outcome.cycle_micros) };
            inputs.push(Input { parent: Some(parent), time, next });
            cycle = cycle.max(outcome.cycle_micros);
        }
        inputs.sort_by_key(|input| input.time);
        let stale = out_of_phase(&inputs, cycle);
        for input in &inputs[..stale] {
            match input.parent {
                Some(parent) => self.put_outcome(id, parent, None),
                None => self.drop_own_fire(id, DropReason::Unpaired),
            }
        }
        let newest = inputs.last().map(|input| input.time).filter(|_| stale == 0);
        self.edit_graph_state(id, |graph| (graph.paired_micros, graph.cycle_micros) = (newest, cycle));
    }

    pub(crate) fn unpair(&mut self, id: TaskId) {
        self.edit_graph_state(id, |graph| graph.paired_micros = None);
    }

    /// Uses the results up. They count as one fire, which the task's overlap policy admits.
    pub(crate) fn release(&mut self, id: TaskId) {
        let (graph, definition) = (self.state.graph_state(id).clone(), self.state.tasks[&id].clone());
        let Some(time) = graph.paired_micros else { return };
        let blamed: Vec<RunReference> = (self.state.parents(id).filter(|(_, edge)| !edge.ignore_failure))
            .filter_map(|(task, _)| {
                self.state.unused(id, task).filter(|outcome| outcome.failed).map(|outcome| (task, outcome.number))
            })
            .map(|(task, number)| RunReference { task, number })
            .collect();
        let used: Vec<TaskId> = self.state.unused_results(id).map(|(parent, _)| parent).collect();
        used.into_iter().for_each(|parent| self.put_outcome(id, parent, None));
        self.forget_gathered(id);

        let cause = if graph.own_fire_micros.is_some() { RunCause::Schedule } else { RunCause::Parents };
        if self.state.task_state(id).held_by_run != 0 {
            return self.drop_while_held(id, Fires::one(time), graph.cycle_micros);
        }
        if let Some(key) = self.admit(id, &definition, Fires::one(time), cause) {
            self.edit_run(key, |run| (run.blamed, run.may_skip, run.cycle_micros) = (blamed, true, graph.cycle_micros));
        }
    }
}

/// How many of the oldest inputs to give up, because their successors will lie closer to the rest.
fn out_of_phase(inputs: &[Input], cycle: Micros) -> usize {
    let (Some(oldest), Some(newest)) = (inputs.first(), inputs.last()) else { return 0 };
    let mut best = (newest.time - oldest.time, 0);
    if best.0 <= cycle / 2 {
        return 0;
    }
    let (mut earliest, mut latest) = (newest.time, newest.time);
    for (count, pair) in (1..).zip(inputs.windows(2)) {
        let Some(next) = pair[0].next else { break };
        (earliest, latest) = (earliest.min(next), latest.max(next));
        best = best.min((latest - earliest.min(pair[1].time), count));
    }
    best.1
}
