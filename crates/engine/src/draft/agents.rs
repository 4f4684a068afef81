//! What people change about agents.

use quoron_proto::internal::AgentRecord;
use quoron_proto::v1::{Agent, DrainAgentRequest};

use super::Draft;
use crate::refusal::{Reason, Refusal, quoted, suggestion};

impl Draft {
    pub fn drain_agent(&mut self, request: &DrainAgentRequest) -> Result<Agent, Refusal> {
        if !self.state.agents.contains_key(&request.name) {
            let hint = suggestion(&request.name, self.state.agents.keys().map(String::as_str));
            return Err(Refusal::new(
                Reason::AgentNotFound,
                format!("there is no agent {}{hint}", quoted(&request.name)),
            ));
        }
        self.edit_agent(&request.name, |agent| agent.drained = !request.undo);
        Ok(self.state.agent_view(&self.state.agents[&request.name]))
    }

    /// Forgets an agent that has gone, unless it is to stay drained when it returns.
    pub(crate) fn dismiss_agent(&mut self, name: &str) {
        let now = self.now;
        if self.state.agents[name].drained {
            self.edit_agent(name, |agent| (agent.silent, agent.silent_micros) = (true, now));
        } else {
            self.put_agent(name, None);
        }
    }

    pub(crate) fn edit_agent(&mut self, name: &str, edit: impl FnOnce(&mut AgentRecord)) {
        let mut agent = AgentRecord::clone(&self.state.agents[name]);
        edit(&mut agent);
        self.put_agent(name, Some(agent));
    }
}
