//! Which run may start, and where. Dispatch and the reasons shown to people both come from here.

use std::collections::BTreeSet;

use quoron_proto::agent::Profile;
use quoron_proto::internal::AgentRecord;
use quoron_proto::v1::WaitReason;

use super::{RunKey, State, TaskId};

/// What a run needs of an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Needs {
    pub datasources: BTreeSet<String>,
}

impl Needs {
    pub fn met_by(&self, agent: &Profile) -> bool {
        self.datasources.iter().all(|name| agent.datasources.contains(name))
    }
}

/// The profile of an agent that takes new work.
pub(crate) fn working(agent: &AgentRecord) -> Option<&Profile> {
    agent.profile.as_ref().filter(|_| !agent.silent && !agent.retiring)
}

impl State {
    /// The run of a task that is next to get an agent, or why none is.
    pub(crate) fn next_to_start(&self, id: TaskId) -> Result<RunKey, WaitReason> {
        let Some((key, _)) = self.live_runs(id).find(|(_, run)| run.attempt.is_none()) else {
            return Err(WaitReason::Unspecified);
        };
        if self.task_state(id).paused {
            Err(WaitReason::Paused)
        } else if self.leaving.contains_key(self.tasks[&id].name()) {
            Err(WaitReason::Predecessor)
        } else if self.started_runs(id).any(|(other, _)| other != key) {
            Err(WaitReason::Overlap)
        } else {
            Ok(key)
        }
    }

    pub(crate) fn needs(&self, key: RunKey) -> Needs {
        let sql_steps = self.definition_of(key).task().steps.iter().filter(|step| !step.sql.is_empty());
        let datasources = sql_steps.map(|step| if step.datasource.is_empty() { "default" } else { &step.datasource });
        Needs { datasources: datasources.map(str::to_owned).collect() }
    }

    /// The agents that could take such a run, whether or not they have room.
    pub(crate) fn able_agents<'a>(&'a self, needs: &Needs) -> impl Iterator<Item = &'a Profile> {
        self.agents.values().filter_map(|agent| working(agent)).filter(|agent| needs.met_by(agent))
    }

    pub(crate) fn has_free_place(&self) -> bool {
        self.attempts.len() < self.resolved_settings().concurrent as usize
    }

    /// Why a run that no agent has is not starting.
    pub(crate) fn wait_reason(&self, key: RunKey) -> WaitReason {
        match self.next_to_start(key.0) {
            _ if !self.resolved_settings().enabled => WaitReason::Paused,
            Err(reason) => reason,
            Ok(next) if next != key => WaitReason::Overlap,
            Ok(_) if self.has_free_place() || self.able_agents(&self.needs(key)).next().is_none() => WaitReason::Agent,
            Ok(_) => WaitReason::Concurrency,
        }
    }
}
