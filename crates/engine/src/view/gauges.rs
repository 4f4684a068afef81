//! Totals for monitoring. Their cost follows the agents and pools, never the tasks or runs.

use quoron_proto::v1::AgentState;

use crate::state::{CLUSTER, State};
use crate::time::Micros;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    /// Every state, also those that no agent is in.
    pub agents: Vec<(AgentState, usize)>,
    pub drained_agents: usize,
    pub held_tasks: u64,
    pub pools: usize,
    /// The share of its capacity that is claimed in the fullest pool.
    pub fullest_pool: f64,
    pub journal_bytes: u64,
}

impl State {
    /// How long after their scheduled time the fires of this task are meant to start.
    pub fn jitter_offset(&self, task: &str) -> Micros {
        self.names.get(task).map_or(0, |id| self.tasks[id].offset())
    }

    pub fn gauges(&self) -> Gauges {
        let states: Vec<_> = self.agents.values().map(|agent| self.agent_view(agent).state()).collect();
        let agents_in = |wanted| (wanted, states.iter().filter(|state| **state == wanted).count());
        let shares = self.resources.pools.iter().filter(|(_, capacity)| **capacity > 0);
        let shares = shares.map(|(name, capacity)| self.used(CLUSTER, name) as f64 / *capacity as f64);
        Gauges {
            agents: [AgentState::Alive, AgentState::Silent, AgentState::Stopping].map(agents_in).into(),
            drained_agents: self.agents.values().filter(|agent| agent.drained).count(),
            held_tasks: self.held_tasks,
            pools: self.resources.pools.len(),
            fullest_pool: shares.fold(0.0, f64::max),
            journal_bytes: self.journal_bytes,
        }
    }
}
