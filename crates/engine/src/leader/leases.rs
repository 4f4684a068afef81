//! Leases, and what becomes of an agent's runs when its lease ends.

use quoron_proto::agent::Grant;
use quoron_proto::agent::attach_response::Message;
use quoron_proto::v1::RunState;

use super::agents::Presence;
use super::{Engine, LinkId};
use crate::state::{Live, RunKey};
use crate::time::{Micros, span};

impl Engine {
    pub(super) fn renew(&mut self, name: &str, link: LinkId, sequence: u64) {
        let agent = self.state().agents[name].clone();
        if agent.silent {
            self.draft.edit_agent(name, |agent| agent.silent = false);
            self.attempts_of_instance(name).into_iter().for_each(|key| self.set_known(key));
        }
        let expiry = agent.profile.as_ref().map(|profile| self.now.monotonic + span(profile.lease));
        self.agents
            .by_name
            .insert(name.to_owned(), Presence { link: Some(link), newest_link: link, leased: true, expiry });
        self.send(link, Message::Grant(Grant { sequence }));
    }

    pub(super) fn next_expiry(&self) -> Option<Micros> {
        let leases = self.agents.by_name.values().filter_map(|presence| presence.expiry);
        leases.chain(self.overdue.first()).min()
    }

    pub(super) fn expire_leases(&mut self) {
        let now = self.now;
        let lapsed = self.agents.by_name.iter_mut().filter_map(|(name, presence)| {
            presence.expiry.take_if(|expiry| *expiry <= now.monotonic).map(|expiry| (name.clone(), expiry))
        });
        for (name, expiry) in lapsed.collect::<Vec<_>>() {
            self.draft.edit_agent(&name, |agent| (agent.silent, agent.silent_micros) = (true, now.wall));
            let lease = self.state().agents[&name].profile.as_ref().map_or(0, |profile| span(profile.lease));
            for key in self.attempts_of_instance(&name) {
                self.draft.edit_run(key, |run| run.run_mut().set_state(RunState::Unknown));
                self.await_failover(key, expiry - lease);
            }
        }
        while let Some(fence) = self.overdue.pop_due(now.monotonic) {
            if let Some(key) = self.state().attempts.get(&fence).copied() {
                self.draft.lose_attempt(key, "its agent fell silent, and its lease ran out", true);
            }
        }
    }

    /// An earlier leader may have heard from a silent agent at the last moment of its term.
    pub(super) fn await_unknown_runs(&mut self) {
        let keys = self.state().attempts.values().copied();
        for key in keys.filter(|key| self.state().runs[key].run().state() == RunState::Unknown).collect::<Vec<_>>() {
            self.await_failover(key, self.now.monotonic);
        }
    }

    /// A bound run is never handed on. Any other is, once its task's `failover_after` has passed too.
    fn await_failover(&mut self, key: RunKey, last_heard: Micros) {
        let patience = span(self.state().definition_of(key).task().failover_after);
        if let Some(fence) = self.state().runs[&key].attempt.as_ref().filter(|at| !at.bound).map(|at| at.fence) {
            self.overdue.set(fence, Some(last_heard + patience));
        }
    }

    pub(super) fn set_known(&mut self, key: RunKey) {
        let run = self.state().runs[&key].clone();
        if let Some(attempt) = run.attempt.as_ref().filter(|_| run.run().state() == RunState::Unknown) {
            self.overdue.set(attempt.fence, None);
            self.draft.edit_run(key, |run| run.run_mut().set_state(RunState::Running));
        }
    }
}
