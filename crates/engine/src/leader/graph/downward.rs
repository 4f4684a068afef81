//! From parents to children: which runs are still to come, and so who may start.

use quoron_proto::v1::RunState;

use super::Graph;
use crate::draft::Draft;
use crate::state::{Live, State, TaskId};
use crate::time::Micros;

/// What a task tells its children. Each is the earliest scheduled time of its kind.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Down {
    /// Of the runs to come, at this task or above. Repeats and runs by hand do not count.
    due: Option<Micros>,
    /// Of those among them that cannot move.
    stuck: Option<Micros>,
    /// Of the runs under way that will bring this task's next result nearer.
    pub coming: Option<Micros>,
}

fn earliest<const N: usize>(times: [Option<Micros>; N]) -> Option<Micros> {
    times.into_iter().flatten().min()
}

/// Such a task holds nobody.
fn is_stuck(state: &State, id: TaskId) -> bool {
    let task = state.task_state(id);
    let next = || state.started_runs(id).next().or_else(|| state.live_runs(id).next());
    task.paused
        || task.inactive
        || task.held_by_run != 0
        || next().is_some_and(|(key, run)| match run.run().state() {
            RunState::Running => false,
            RunState::Unknown => run.attempt.as_ref().is_some_and(|attempt| attempt.bound),
            _ => state.hopeless(&state.needs(key)).is_some(),
        })
}

impl Graph {
    /// Visits the woken nodes, parents first, so that a result is passed on before its absence is.
    pub(super) fn fall(&mut self, draft: &mut Draft) {
        self.read_edges(draft);
        while let Some((depth, id)) = self.falling.pop_first() {
            self.gather(draft, id);
            self.falling.remove(&(depth, id));
            self.rising.insert((depth, id));
            let (new, node) = (self.summarise(&draft.state, id), self.node(id));
            let old = std::mem::replace(&mut node.down, new);
            if old == new {
                continue;
            }
            for child in node.children.clone() {
                let node = self.node(child);
                node.parents_due.swap(old.due, new.due);
                node.parents_stuck.swap(old.stuck, new.stuck);
                if node.missing.contains(&id) {
                    node.missing_coming.swap(old.coming, new.coming);
                }
                self.wake(child);
            }
        }
    }

    /// Pairs a task's results once it has them all, and uses them once no ancestor's run is due before them.
    fn gather(&mut self, draft: &mut Draft, id: TaskId) {
        let graph = draft.state.graph_state(id);
        let has_fire = graph.own_fire_micros.is_some() || draft.state.tasks[&id].schedule().is_none();
        let has_all = graph.newest_micros.is_some() && has_fire && self.nodes[&id].missing.is_empty();
        match (has_all, graph.paired_micros) {
            (true, None) => draft.pair(id),
            (false, Some(_)) => draft.unpair(id),
            _ => {}
        }
        let paired = draft.state.graph_state(id).paired_micros;
        if paired.is_some_and(|time| self.nodes[&id].parents_due.least().is_none_or(|due| due > time)) {
            draft.release(id);
        }
        self.read_edges(draft);
    }

    fn summarise(&mut self, state: &State, id: TaskId) -> Down {
        let (task, graph, definition) = (state.task_state(id), state.graph_state(id), &state.tasks[&id]);
        let is_stuck = is_stuck(state, id);
        let node = self.node(id);
        let waits_for_stuck = |time| node.parents_stuck.least().is_some_and(|stuck| stuck <= time);
        let is_paired = graph.paired_micros.is_some_and(|time| !waits_for_stuck(time));
        let same_cycle = |(newest, coming): (Micros, Micros)| coming <= newest + graph.cycle_micros / 2;
        let awaited =
            graph.newest_micros.zip(node.missing_coming.least()).filter(|times| !is_stuck && same_cycle(*times));
        node.awaited_cycle = awaited.map(|(newest, coming)| newest.max(coming));
        node.is_busy =
            !is_stuck && (is_paired || awaited.is_some() || state.live_runs(id).any(|(_, run)| run.awaited == 0));
        if task.inactive || task.held_by_run != 0 {
            return Down::default();
        }

        let own_run = state.next_result(id).map(|run| run.scheduled());
        // With jitter, or when fires are behind, a fire can be due before it is a run.
        let next_fire = task.due_micros.filter(|_| node.parents.is_empty()).map(|due| due - definition.offset());
        let own = earliest([own_run, graph.paired_micros, next_fire]);
        let coming = own_run.or(graph.paired_micros.filter(|_| is_paired)).or(node.missing_coming.least());
        Down {
            due: earliest([own, node.parents_due.least()]),
            stuck: earliest([own.filter(|_| is_stuck), node.parents_stuck.least()]),
            coming: coming.filter(|_| !is_stuck),
        }
    }
}
