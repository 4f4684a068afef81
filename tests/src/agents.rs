//! `quoron agent` processes beside a cluster. Make them after it, so that they are dropped first.

use quoron_proto::v1::{Agent, AgentState, ListAgentsRequest};

use crate::{Cluster, Process, wait_for};

impl Cluster {
    /// An agent that is not started yet. It keeps its data folder over restarts.
    pub fn agent(&self, name: &str, flags: &[&str]) -> Process {
        let mut command = self.quoron();
        command.args(["agent", "--name", name, "--data-dir", &format!("{name}-data")]).args(flags);
        self.sandbox.process(name, command)
    }

    /// Starts an agent with these flags and variables, and waits until it is attached.
    #[track_caller]
    pub fn start_agent(&self, name: &str, flags: &[&str], variables: &[(&str, &str)]) -> Process {
        let mut agent = self.agent(name, flags);
        agent.command().envs(variables.iter().copied());
        self.attach(&mut agent);
        agent
    }

    /// Starts an agent, or starts it again, and waits until this life of it holds a lease.
    #[track_caller]
    pub fn attach(&self, agent: &mut Process) {
        let attachments = |agent: &Process| agent.log().matches("attached to the leader").count();
        let before = attachments(agent);
        agent.spawn();
        wait_for("an agent to attach", || {
            assert!(agent.is_running(), "the agent {} has ended", agent.name());
            attachments(agent) > before
        });
    }

    /// The first thousand, by name.
    #[track_caller]
    pub fn agents(&self) -> Vec<Agent> {
        let request = ListAgentsRequest { page_size: 1000, ..Default::default() };
        self.call(|client| client.list_agents(request)).expect("the agents").agents
    }

    #[track_caller]
    pub fn wait_for_agent(&self, name: &str, state: AgentState) {
        wait_for(&format!("the agent {name} to be {state:?}"), || {
            self.agents().iter().any(|agent| agent.name == name && agent.state() == state)
        });
    }
}
