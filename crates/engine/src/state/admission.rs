//! Which run may start. Dispatch and the reasons shown to people both come from here.

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::WaitReason;

use super::{RunKey, State, TaskId};
use crate::policy::Policy;

impl State {
    /// The run of a task that is next to get an agent. Those that have started go first.
    pub(crate) fn next_to_start(&self, id: TaskId) -> Option<RunKey> {
        let free = |(key, run): &(RunKey, &LiveRun)| run.attempt.is_none() && self.obstacle(*key, run).is_none();
        let is_held = self.task_states.get(&id)?.held_by_run != 0;
        let next_fresh = || self.live_runs(id).find(|(_, run)| !run.started && (run.requested || !is_held));
        let has_room = || self.started_runs(id).count() < self.tasks[&id].task().parallel_limit();
        let next = self.started_runs(id).find(free).or_else(|| has_room().then(next_fresh)?.filter(free));
        next.map(|(key, _)| key)
    }

    /// What holds back a run whose turn it is within its task.
    fn obstacle(&self, (id, _): RunKey, run: &LiveRun) -> Option<WaitReason> {
        let state = self.task_state(id);
        if run.retry_micros.is_some() {
            Some(WaitReason::Retry)
        } else if run.cleanup.is_some() {
            // Work that should have stopped is ended whatever else stands still.
            None
        } else if state.paused {
            Some(WaitReason::Paused)
        } else if self.leaving.contains_key(self.tasks[&id].name()) {
            Some(WaitReason::Predecessor)
        } else if state.held_by_run != 0 && !run.started && !run.requested {
            Some(WaitReason::Held)
        } else {
            None
        }
    }

    pub(crate) fn concurrent(&self) -> usize {
        self.resolved_settings().concurrent as usize
    }

    pub(crate) fn has_free_place(&self) -> bool {
        self.attempts.len() < self.concurrent()
    }

    /// Why a run that no agent has is not starting.
    pub(crate) fn wait_reason(&self, key: RunKey) -> WaitReason {
        let run = &self.runs[&key];
        let is_cleanup = run.cleanup.is_some();
        if let Some(obstacle) = self.obstacle(key, run) {
            obstacle
        } else if !is_cleanup && !self.resolved_settings().enabled {
            WaitReason::Paused
        } else if !run.started && self.next_to_start(key.0) != Some(key) {
            WaitReason::Overlap
        } else if is_cleanup || self.has_free_place() || self.able_agents(&self.needs(key)).next().is_none() {
            WaitReason::Agent
        } else {
            WaitReason::Concurrency
        }
    }
}
