//! Agents coming, renewing their leases, falling silent and going.

use std::collections::{BTreeMap, HashSet};

use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Hello, Profile, Rejection, Stop};
use quoron_proto::internal::AgentRecord;
use quoron_proto::v1::{StepResult, StepState};

use super::{Engine, LinkId, Order};
use crate::limits::{MAX_AGENTS, SILENT_AGENT_LIFETIME};
use crate::refusal::quoted;
use crate::state::{Live, RunKey, State};
use crate::time::{Micros, span};

const NEWER_LINK: &str = "the agent has opened a newer link";

/// What the log does not hold, so that an idle agent costs no writes.
pub(super) struct Presences {
    pub by_name: BTreeMap<String, Presence>,
    by_link: BTreeMap<LinkId, String>,
    /// When silent agents were last looked for.
    last_look: Option<Micros>,
}

pub(super) struct Presence {
    pub link: Option<LinkId>,
    /// The link of its latest hello, open or not.
    pub newest_link: LinkId,
    /// Whether it has been granted a lease over this link.
    pub leased: bool,
    /// When its lease ends, on the monotonic clock. `None` once it has.
    pub expiry: Option<Micros>,
}

impl Presences {
    /// An earlier leader may have granted leases up to this moment, so each gets a whole one.
    pub fn new(state: &State, now: Micros) -> Self {
        let presence = |agent: &AgentRecord| {
            let expiry = agent.profile.as_ref().filter(|_| !agent.silent).map(|profile| now + span(profile.lease));
            Presence { link: None, newest_link: 0, leased: false, expiry }
        };
        let by_name = state.agents.iter().map(|(name, agent)| (name.clone(), presence(agent))).collect();
        Self { by_name, by_link: BTreeMap::new(), last_look: None }
    }

    /// The link over which an agent can be given work.
    pub fn leased_link(&self, name: &str) -> Option<LinkId> {
        self.by_name.get(name).filter(|presence| presence.leased)?.link
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        self.by_link.contains_key(&link)
    }

    pub fn link(&self, name: &str) -> Option<LinkId> {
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
            Said::Hello(_) | Said::OutputPiece(_) => {}
            Said::Renew(renew) => self.renew(&name, link, renew.sequence),
            Said::Report(report) => self.report(&name, link, *report),
            Said::Retire(_) => self.draft.edit_agent(&name, |agent| agent.retiring = true),
            Said::Offer(offer) => {
                self.draft.edit_agent(&name, |agent| agent.profile.get_or_insert_default().handlers = offer.handlers)
            }
            Said::Goodbye(goodbye) => self.goodbye(&name, link, goodbye.declined_fences.into_iter().collect()),
        }
    }

    /// The link over which an agent can be asked for output.
    pub fn link_of(&self, agent: &str) -> Option<LinkId> {
        self.agents.link(agent)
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
        if !self.state().agents.contains_key(&profile.name) {
            self.forget_silent_agents();
        }
        if let Some(message) = self.objection(link, &profile) {
            return self.send(link, Message::Rejection(Rejection { message }));
        }
        let name = profile.name.clone();
        self.hang_up(link);
        if let Some(old) = self.agents.link(&name) {
            self.hang_up(old);
            self.send(old, Message::Rejection(Rejection { message: NEWER_LINK.to_owned() }));
        }
        let expiry = Some(self.now.monotonic + span(profile.lease));
        self.agents
            .by_name
            .insert(name.clone(), Presence { link: Some(link), newest_link: link, leased: false, expiry });
        self.agents.by_link.insert(link, name.clone());

        // The old session's record is still in place, and tells whether it was stopped on purpose.
        let old = self.state().agents.get(&name).cloned().unwrap_or_default();
        hello.reports.into_iter().for_each(|report| self.report(&name, link, report));
        let same_session = old.profile.as_ref().is_some_and(|old| old.session == profile.session);
        let retiring = old.retiring && same_session;
        let record =
            AgentRecord { profile: Some(profile.clone()), retiring, drained: old.drained, ..Default::default() };
        self.draft.put_agent(&name, Some(record));
        self.draft.note_agent_resources(profile.capacity.keys());
        self.reconcile(link, &profile, hello.fences.into_iter().collect(), !old.retiring);
    }

    fn objection(&self, link: LinkId, profile: &Profile) -> Option<String> {
        if profile.name.is_empty() || profile.instance.is_empty() || span(profile.lease) == 0 {
            return Some("a hello needs a name, an instance and a lease".to_owned());
        }
        // A hello that was overtaken knows nothing of the steps that have begun since, and would have them handed on.
        if self.agents.by_name.get(&profile.name).is_some_and(|presence| presence.newest_link > link) {
            return Some(NEWER_LINK.to_owned());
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
            self.set_known(key);
            match (held.remove(&attempt.fence), run.wants_stop()) {
                (true, false) => {}
                (true, true) => self.send(link, Message::Stop(Stop { fence: attempt.fence })),
                (false, false) => self.send_assignment(link, key),
                (false, true) => {
                    let never_began = StepResult { state: StepState::Cancelled.into(), ..StepResult::default() };
                    self.draft.end_step(key, never_began, false);
                }
            }
        }
        let mut stale: Vec<u64> = held.into_iter().collect();
        stale.sort_unstable();
        stale.into_iter().for_each(|fence| self.send(link, Message::Stop(Stop { fence })));
    }

    fn goodbye(&mut self, name: &str, link: LinkId, declined: HashSet<u64>) {
        for key in self.attempts_of_instance(name) {
            let run = &self.state().runs[&key];
            if run.attempt.as_ref().is_some_and(|attempt| declined.contains(&attempt.fence)) && !run.wants_stop() {
                self.draft.withdraw_attempt(key);
            } else {
                self.draft.lose_attempt(key, "its agent was stopped", false);
            }
        }
        self.hang_up(link);
        self.agents.by_name.remove(name);
        self.draft.dismiss_agent(name);
    }

    /// Agents with ever new names, as containers have, must not fill the list. A drain outlasts any
    /// absence, unless there is no other room.
    fn forget_silent_agents(&mut self) {
        // Looking costs all agents, so a crowd that arrives together pays for it once.
        if self.agents.last_look.replace(self.now.monotonic) == Some(self.now.monotonic) {
            return;
        }
        let is_full = self.state().agents.len() >= MAX_AGENTS;
        for (name, agent) in self.state().agents.clone() {
            let is_old = agent.silent && self.now.wall - agent.silent_micros > SILENT_AGENT_LIFETIME;
            if is_old
                && (is_full || !agent.drained)
                && self.state().load(&name) == 0
                && self.agents.link(&name).is_none()
            {
                self.agents.by_name.remove(&name);
                self.draft.put_agent(&name, None);
            }
        }
    }

    /// Leaves out those of an earlier agent of the same name, about which this one knows nothing.
    pub(super) fn attempts_of_instance(&self, name: &str) -> Vec<RunKey> {
        let state = self.state();
        let Some(profile) = state.agents[name].profile.as_ref().filter(|_| state.load(name) > 0) else {
            return Vec::new();
        };
        let is_own = |key: &RunKey| {
            state.runs[key].attempt.as_ref().is_some_and(|at| at.agent == name && at.instance == profile.instance)
        };
        state.attempts.values().copied().filter(is_own).collect()
    }
}
