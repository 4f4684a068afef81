//! Reading agents and pools.

use std::ops::Bound;

use quoron_proto::internal::AgentRecord;
use quoron_proto::quantity;
use quoron_proto::v1::{Agent, AgentState, Budget, ListAgentsRequest, ListAgentsResponse, ListPoolsResponse};

use super::{first_name, page_by_name};
use crate::refusal::Refusal;
use crate::selector::Selector;
use crate::state::{Amounts, CLUSTER, State};
use crate::time::stamp;

impl State {
    pub fn list_agents(&self, request: &ListAgentsRequest) -> Result<ListAgentsResponse, Refusal> {
        let selector = Selector::parse("selector", &request.selector)?;
        let rest = self.agents.range::<_, str>((Bound::Included(first_name(&request.page_token)?), Bound::Unbounded));
        let agents = rest.map(|(name, agent)| (name.as_str(), self.agent_view(agent)));
        let (agents, next_page_token) =
            page_by_name(agents.filter(|(_, agent)| selector.matches(&agent.labels)), request.page_size)?;
        Ok(ListAgentsResponse { agents, next_page_token })
    }

    pub fn list_pools(&self) -> ListPoolsResponse {
        ListPoolsResponse { pools: self.budgets(CLUSTER, &self.resources.pools) }
    }

    fn budgets(&self, owner: &str, capacities: &Amounts) -> Vec<Budget> {
        let budget = |(name, capacity): (&String, &u64)| Budget {
            name: name.clone(),
            capacity: quantity::format(*capacity),
            used: quantity::format(self.used(owner, name)),
        };
        capacities.iter().map(budget).collect()
    }

    pub(crate) fn agent_view(&self, agent: &AgentRecord) -> Agent {
        let profile = agent.profile.clone().unwrap_or_default();
        let state = match (agent.silent, agent.retiring) {
            (true, _) => AgentState::Silent,
            (false, true) => AgentState::Stopping,
            (false, false) => AgentState::Alive,
        };
        Agent {
            resources: self.budgets(&profile.name, &profile.capacity),
            running: self.load(&profile.name),
            name: profile.name,
            state: state.into(),
            host: profile.host,
            labels: profile.labels,
            datasources: profile.datasources,
            secrets: profile.secrets,
            step_kinds: profile.step_kinds,
            handlers: profile.handlers,
            dedicated: profile.dedicated,
            drained: agent.drained,
            lease: profile.lease,
            silent_time: agent.silent.then(|| stamp(agent.silent_micros)),
        }
    }
}
