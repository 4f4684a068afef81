//! Which agents can take a run.

use std::collections::{BTreeMap, BTreeSet};

use quoron_proto::agent::Profile;
use quoron_proto::internal::AgentRecord;
use quoron_proto::v1::{Step, Task};

use super::{Claim, RunKey, State};
use crate::policy::kinds;

/// What a run needs of an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Needs {
    /// A name; empty for any.
    pub agent: String,
    pub labels: BTreeMap<String, String>,
    pub datasources: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    pub handlers: BTreeSet<String>,
    pub kinds: BTreeSet<&'static str>,
    pub may_use_dedicated: bool,
    /// Where the run would rather go on. It moves only if no able agent is there.
    pub host: String,
    pub claim: Claim,
    /// With a claim: the magnitude of its expected duration, which decides what gaps it fits.
    pub length_class: Option<u32>,
}

impl Needs {
    pub fn of(task: &Task, may_use_dedicated: bool) -> Self {
        let is_addressed = !task.agent.is_empty() || !task.agent_labels.is_empty();
        let mut needs = Self {
            agent: task.agent.clone(),
            labels: task.agent_labels.clone(),
            may_use_dedicated: may_use_dedicated && is_addressed,
            ..Self::default()
        };
        task.steps.iter().for_each(|step| needs.add(step));
        needs
    }

    fn add(&mut self, step: &Step) {
        self.kinds.extend(kinds(step).chain((!step.on_stop.is_empty()).then_some("shell")));
        self.secrets.extend(step.secrets.iter().map(|name| name.to_lowercase()));
        self.handlers.extend((!step.handler.is_empty()).then(|| step.handler.clone()));
        if !step.sql.is_empty() {
            self.datasources.insert(if step.datasource.is_empty() { "default" } else { &step.datasource }.to_owned());
        }
    }

    pub fn met_by(&self, agent: &Profile) -> bool {
        (self.agent.is_empty() || self.agent == agent.name)
            && (self.may_use_dedicated || !agent.dedicated)
            && self.claim.within(agent)
            && self.labels.iter().all(|(key, value)| agent.labels.get(key) == Some(value))
            && self.datasources.iter().all(|name| agent.datasources.contains(name))
            && self.handlers.iter().all(|name| agent.handlers.contains(name))
            && self.secrets.iter().all(|name| agent.secrets.contains(name))
            && (agent.step_kinds.is_empty()
                || self.kinds.iter().all(|kind| agent.step_kinds.iter().any(|own| own == kind)))
    }
}

/// The profile of an agent that takes new work.
pub(crate) fn working(agent: &AgentRecord) -> Option<&Profile> {
    agent.profile.as_ref().filter(|_| !agent.silent && !agent.retiring && !agent.drained)
}

impl State {
    pub(crate) fn needs(&self, key: RunKey) -> Needs {
        let run = &self.runs[&key];
        let host = run.cleanup.as_ref().map_or(&run.files_host, |cleanup| &cleanup.host).clone();
        let needs = Needs { host, ..Needs::of(self.definition_of(key).task(), run.may_use_dedicated) };
        let claim = if run.cleanup.is_some() {
            Claim::default()
        } else {
            self.claim(key.0, self.definition_of(key).task(), &needs)
        };
        let learned = self.task_state(key.0).learned.filter(|_| !claim.is_empty());
        Needs { claim, length_class: learned.and_then(|usage| usage.length_micros.checked_ilog2()), ..needs }
    }

    /// The agents that could take such a run, whether or not they have room.
    pub(crate) fn able_agents<'a>(&'a self, needs: &Needs) -> impl Iterator<Item = &'a Profile> {
        self.agents.values().filter_map(|agent| working(agent)).filter(|agent| needs.met_by(agent))
    }

    pub(crate) fn load(&self, agent: &str) -> u32 {
        self.loads.get(agent).copied().unwrap_or(0)
    }
}
