//! Which run may start. Dispatch and the reasons shown to people both come from here.

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{Overlap, RunCause, WaitReason};

use super::{CLUSTER, Live, Needs, RunKey, State, TaskId};
use crate::policy::Policy;

impl State {
    /// The run of a task that is next to get an agent: one that has started, else a repeat, else the oldest.
    pub(crate) fn next_to_start(&self, id: TaskId) -> Option<RunKey> {
        let state = self.task_states.get(&id).filter(|state| state.live_runs > 0)?;
        let is_free = |(key, run): &(RunKey, &LiveRun)| run.attempt.is_none() && self.obstacle(*key, run).is_none();
        if let Some((key, _)) = self.started_runs(id).find(is_free) {
            return Some(key);
        }
        let task = self.tasks[&id].task();
        let holds_all = self.graph_state(id).hold.is_some_and(|hold| hold == Default::default());
        if state.paused || holds_all || self.started_runs(id).count() >= task.parallel_limit() {
            return None;
        }
        let mut fresh = self.live_runs(id).filter(|(_, run)| !run.started).filter(is_free);
        let oldest = fresh.next()?;
        if self.is_stranded(oldest) {
            return Some(fresh.find(|(_, run)| run.may_use_dedicated).unwrap_or(oldest).0);
        }
        let repeat = (task.repeat > 0 && !oldest.1.requested).then(|| fresh.find(|(_, run)| run.is_repeat())).flatten();
        Some(repeat.unwrap_or(oldest).0)
    }

    /// Whether a fire would overlap a run.
    pub(crate) fn is_busy(&self, id: TaskId) -> bool {
        self.task_state(id).live_runs > 0 && !self.live_runs(id).all(|run| self.is_stranded(run))
    }

    /// A person's run that only a dedicated agent could take. It must not hold back that agent's own work.
    fn is_stranded(&self, (key, run): (RunKey, &LiveRun)) -> bool {
        let has_agent = |may_use_dedicated| {
            self.able_agents(&Needs::of(self.definition_of(key).task(), may_use_dedicated)).next().is_some()
        };
        !run.started && !run.may_use_dedicated && !has_agent(false) && has_agent(true)
    }

    /// What holds back a run, other than the task's earlier runs and the lack of an agent or of room.
    fn obstacle(&self, key @ (id, _): RunKey, run: &LiveRun) -> Option<WaitReason> {
        let state = self.task_state(id);
        if run.retry_micros.is_some() {
            Some(WaitReason::Retry)
        } else if run.cleanup.is_some() {
            // Work that should have stopped is ended whatever else stands still.
            None
        } else if state.paused {
            Some(WaitReason::Paused)
        } else if run.awaited > 0 {
            Some(WaitReason::Parents)
        } else if self.leaving.contains_key(self.tasks[&id].name()) {
            Some(WaitReason::Predecessor)
        } else if run.started {
            None
        } else if run.revision != 0 && self.runs_alone(key) && self.started_runs(id).any(|(it, _)| self.runs_alone(it))
        {
            // A retry from before the task allowed overlap. Two such runs would end each other's SQL sessions.
            Some(WaitReason::Overlap)
        } else if state.held_by_run != 0 && !run.requested {
            Some(WaitReason::Held)
        } else {
            self.is_held_by_descendants(id, run).then_some(WaitReason::Descendants)
        }
    }

    fn runs_alone(&self, key: RunKey) -> bool {
        self.definition_of(key).task().overlap() != Overlap::Allow
    }

    pub(crate) fn is_held_by_descendants(&self, id: TaskId, run: &LiveRun) -> bool {
        self.graph_state(id).hold.is_some_and(|hold| {
            let is_awaited = hold.spares_next || Some(run.scheduled()) <= hold.spares_until_micros;
            !(is_awaited && !run.requested && run.run().cause() != RunCause::Repeat)
        })
    }

    /// The run that one which waits for its turn comes after.
    pub(crate) fn run_ahead(&self, key: RunKey) -> Option<RunKey> {
        self.started_runs(key.0).chain(self.live_runs(key.0)).map(|(other, _)| other).find(|other| *other != key)
    }

    pub(crate) fn concurrent(&self) -> usize {
        self.resolved_settings().concurrent as usize
    }

    pub(crate) fn has_free_place(&self) -> bool {
        self.attempts.len() - (self.exempt as usize) < self.concurrent()
    }

    /// Why no agent could take such a run, however long it waited.
    pub(crate) fn hopeless(&self, needs: &Needs) -> Option<WaitReason> {
        if self.able_agents(needs).next().is_some() {
            return self.too_small_pool(&needs.claim).map(|_| WaitReason::ClaimTooLarge);
        }
        let unclaiming = Needs { claim: Default::default(), ..needs.clone() };
        Some(if self.able_agents(&unclaiming).next().is_some() { WaitReason::ClaimTooLarge } else { WaitReason::Agent })
    }

    /// Why a run that no agent has is not starting.
    pub(crate) fn wait_reason(&self, key: RunKey) -> WaitReason {
        let run = &self.runs[&key];
        let is_cleanup = run.cleanup.is_some();
        if let Some(obstacle) = self.obstacle(key, run) {
            return obstacle;
        } else if !is_cleanup && !self.resolved_settings().enabled {
            return WaitReason::Paused;
        } else if !run.started && self.next_to_start(key.0) != Some(key) {
            return WaitReason::Overlap;
        }
        let needs = self.needs(key);
        let has_room = self.short_of(CLUSTER, &needs.claim.pools).is_none()
            && self.able_agents(&needs).any(|agent| self.short_of(&agent.name, &needs.claim.agent).is_none());
        if let Some(reason) = self.hopeless(&needs) {
            reason
        } else if has_room && !is_cleanup && !self.definition_of(key).task().exempt && !self.has_free_place() {
            WaitReason::Concurrency
        } else if needs.claim.is_empty() {
            WaitReason::Agent
        } else {
            WaitReason::Resources
        }
    }
}
