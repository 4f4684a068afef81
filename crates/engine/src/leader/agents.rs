//! Agents coming, renewing their leases, falling silent and going.

use std::collections::{BTreeMap, HashSet};

use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Grant, Hello, Profile, Rejection, Stop};
use quoron_proto::internal::AgentRecord;
use quoron_proto::v1::RunState;

use super::{Engine, LinkId, Order};
use crate::limits::MAX_AGENTS;
use crate::refusal::quoted;
use crate::state::{Live, RunKey, State};
use crate::time::{Micros, span};

/// What the log does not hold, so that an idle agent costs no writes.
pub(super) struct Presences {
    by_name: BTreeMap<String, Presence>,
    by_link: BTreeMap<LinkId, String>,
}

struct Presence {
    link: Option<LinkId>,
    /// Whether it has been granted a lease over this link.
    leased: bool,
    /// When its lease ends, on the monotonic clock. `None` once it has.
    expiry: Option<Micros>,
}

impl Presences {
    /// An earlier leader may have granted leases up to this moment, so each gets a whole one.
    pub fn new(state: &State, now: Micros) -> Self {
        let presence = |agent: &AgentRecord| {
            let expiry = agent.profile.as_ref().filter(|_| !agent.silent).map(|profile| now + span(profile.lease));
            Presence { link: None, leased: false, expiry }
        };
        let by_name = state.agents.iter().map(|(name, agent)| (name.clone(), presence(agent))).collect();
        Self { by_name, by_link: BTreeMap::new() }
    }

    /// The link over which an agent can be given work.
    pub fn leased_link(&self, name: &str) -> Option<LinkId> {
        self.by_name.get(name).filter(|presence| presence.leased)?.link
    }

    fn link(&self, name: &str) -> Option<LinkId> {
        self.by_name.get(name)?.link
    }
}

impl Engine {
    /// Takes in one message from an agent.
    pub fn hear(&mut self, link: LinkId, message: Said) {
        if let Said::Hello(hello) = message {
            return self.hello(link, *hello);
        }
        let Some(name) = self.agents.by_link.get(&link).cloned() else { return };
        match message {
            Said::Hello(_) => {}
            Said::Renew(renew) => self.renew(&name, link, renew.sequence),
            Said::Report(report) => self.report(&name, link, *report),
            Said::Retire(_) => self.edit_agent(&name, |agent| agent.retiring = true),
            Said::Goodbye(_) => self.goodbye(&name, link),
        }
    }

    /// The link has ended. The agent keeps its lease and its work.
    pub fn hang_up(&mut self, link: LinkId) {
        if let Some(presence) = self.agents.by_link.remove(&link).and_then(|name| self.agents.by_name.get_mut(&name)) {
            (presence.link, presence.leased) = (None, false);
        }
    }

    pub(super) fn send(&mut self, link: LinkId, message: Message) {
        self.orders.push(Order { link, message });
    }

    /// An agent without a link hears of it after its next hello.
    pub(super) fn send_stops(&mut self) {
        for (agent, fence) in std::mem::take(&mut self.draft.stops) {
            if let Some(link) = self.agents.link(&agent) {
                self.send(link, Message::Stop(Stop { fence }));
            }
        }
    }

    fn hello(&mut self, link: LinkId, hello: Hello) {
        let profile = hello.profile.unwrap_or_default();
        if let Some(message) = self.objection(&profile) {
            return self.send(link, Message::Rejection(Rejection { message }));
        }
        let name = profile.name.clone();
        self.hang_up(link);
        if let Some(old) = self.agents.link(&name) {
            self.hang_up(old);
            self.send(old, Message::Rejection(Rejection { message: "the agent has opened a newer link".to_owned() }));
        }
        let expiry = Some(self.now.monotonic + span(profile.lease));
        self.agents.by_name.insert(name.clone(), Presence { link: Some(link), leased: false, expiry });
        self.agents.by_link.insert(link, name.clone());

        // The old session's record is still in place, and tells whether it was stopped on purpose.
        let old = self.state().agents.get(&name).cloned().unwrap_or_default();
        hello.reports.into_iter().for_each(|report| self.report(&name, link, report));
        let same_session = old.profile.as_ref().is_some_and(|old| old.session == profile.session);
        let retiring = old.retiring && same_session;
        self.draft.put_agent(&name, Some(AgentRecord { profile: Some(profile.clone()), silent: false, retiring }));
        self.reconcile(link, &profile, hello.fences.into_iter().collect(), !old.retiring);
    }

    fn objection(&self, profile: &Profile) -> Option<String> {
        if profile.name.is_empty() || profile.instance.is_empty() || span(profile.lease) == 0 {
            return Some("a hello needs a name, an instance and a lease".to_owned());
        }
        let Some(known) = self.state().agents.get(&profile.name) else {
            return (self.state().agents.len() >= MAX_AGENTS).then(|| format!("the limit is {MAX_AGENTS} agents"));
        };
        let other = known.profile.as_ref().filter(|other| other.instance != profile.instance && !known.silent)?;
        Some(format!(
            "another agent named {}, on host {}, holds a lease; give each agent a name of its own",
            quoted(&profile.name),
            quoted(&other.host)
        ))
    }

    /// Brings what an agent holds and what the state says it holds into line.
    fn reconcile(&mut self, link: LinkId, profile: &Profile, mut held: HashSet<u64>, blamed: bool) {
        for key in self.attempts_of_instance(&profile.name) {
            let run = self.state().runs[&key].clone();
            let Some(attempt) = &run.attempt else { continue };
            if attempt.session != profile.session {
                self.draft.lose_attempt(key, "its agent was restarted", blamed);
                continue;
            }
            self.set_known(key, true);
            match (held.remove(&attempt.fence), run.stop_message.is_empty()) {
                (true, true) => {}
                (true, false) => self.send(link, Message::Stop(Stop { fence: attempt.fence })),
                (false, true) => self.send_assignment(link, key),
                (false, false) => drop(self.draft.finish(key, RunState::Cancelled, run.stop_message.clone())),
            }
        }
        let mut stale: Vec<u64> = held.into_iter().collect();
        stale.sort_unstable();
        stale.into_iter().for_each(|fence| self.send(link, Message::Stop(Stop { fence })));
    }

    fn renew(&mut self, name: &str, link: LinkId, sequence: u64) {
        let agent = self.state().agents[name].clone();
        if agent.silent {
            self.edit_agent(name, |agent| agent.silent = false);
            self.attempts_of_instance(name).into_iter().for_each(|key| self.set_known(key, true));
        }
        let expiry = agent.profile.as_ref().map(|profile| self.now.monotonic + span(profile.lease));
        self.agents.by_name.insert(name.to_owned(), Presence { link: Some(link), leased: true, expiry });
        self.send(link, Message::Grant(Grant { sequence }));
    }

    fn goodbye(&mut self, name: &str, link: LinkId) {
        for key in self.attempts_of_instance(name) {
            self.draft.lose_attempt(key, "its agent was stopped", false);
        }
        self.hang_up(link);
        self.agents.by_name.remove(name);
        self.draft.put_agent(name, None);
    }

    pub(super) fn next_expiry(&self) -> Option<Micros> {
        self.agents.by_name.values().filter_map(|presence| presence.expiry).min()
    }

    pub(super) fn expire_leases(&mut self) {
        let now = self.now.monotonic;
        let lapsed = self
            .agents
            .by_name
            .iter_mut()
            .filter_map(|(name, presence)| presence.expiry.take_if(|expiry| *expiry <= now).map(|_| name.clone()));
        for name in lapsed.collect::<Vec<_>>() {
            self.edit_agent(&name, |agent| agent.silent = true);
            for key in self.attempts_of_instance(&name) {
                if self.state().runs[&key].attempt.as_ref().is_some_and(|attempt| attempt.bound) {
                    self.set_known(key, false);
                } else {
                    self.draft.lose_attempt(key, "its agent fell silent, and its lease ran out", true);
                }
            }
        }
    }

    /// Leaves out those of an earlier agent of the same name, about which this one knows nothing.
    fn attempts_of_instance(&self, name: &str) -> Vec<RunKey> {
        let instance = self.state().agents[name].profile.as_ref().map(|profile| &profile.instance);
        let mut keys = self.state().attempts_of(name);
        keys.retain(|key| self.state().runs[key].attempt.as_ref().map(|attempt| &attempt.instance) == instance);
        keys
    }

    fn set_known(&mut self, key: RunKey, known: bool) {
        let state = if known { RunState::Running } else { RunState::Unknown };
        if self.state().runs[&key].run().state() != state {
            self.draft.edit_run(key, |run| run.run_mut().set_state(state));
        }
    }

    fn edit_agent(&mut self, name: &str, edit: impl FnOnce(&mut AgentRecord)) {
        let mut agent = AgentRecord::clone(&self.state().agents[name]);
        edit(&mut agent);
        self.draft.put_agent(name, Some(agent));
    }
}
