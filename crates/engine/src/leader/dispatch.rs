//! Giving runs to agents.

use std::mem::take;

use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Assignment, Profile};

use super::queue::Rank;
use super::{Engine, LinkId};
use crate::state::{Live, Needs, RunKey, working};
use crate::time::{Micros, SECOND, date_time, stamp};

/// How long a new cluster waits for a second server's agent. Without that, its first runs would be
/// bound to whichever agent happened to attach first, and would not fail over.
const GATHERING: Micros = SECOND;

impl Engine {
    pub(super) fn dispatch(&mut self) {
        self.refresh_queue();
        if !self.state().resolved_settings().enabled {
            return;
        }
        let mut passed = None;
        while self.state().has_free_place()
            && let Some((rank, needs)) = self.queue.next_head(passed)
        {
            match self.choose_agent(&needs) {
                Some((agent, link)) => {
                    let bound = self.state().able_agents(&needs).nth(1).is_none();
                    let random_id = self.random_id();
                    self.draft.begin_attempt(rank.run, &agent, bound, random_id);
                    self.send_assignment(link, rank.run);
                    self.refresh_queue();
                }
                None => passed = Some(rank),
            }
        }
    }

    fn refresh_queue(&mut self) {
        for id in take(&mut self.draft.touched) {
            let state = &self.draft.state;
            let place = state.next_to_start(id).ok().map(|key| {
                let run = &state.runs[&key];
                (state.needs(key), Rank { is_fresh: !run.has_started(), scheduled: run.scheduled(), run: key })
            });
            self.queue.set(id, place);
        }
    }

    /// The least busy agent that can take the run; among equals, this server's own.
    fn choose_agent(&self, needs: &Needs) -> Option<(Profile, LinkId)> {
        let gathering = self.gathering_until().is_some();
        let (agent, link) = (self.state().able_agents(needs))
            .filter(|agent| !(gathering && self.term.servers.contains(&agent.name)))
            .filter_map(|agent| Some((agent, self.agents.leased_link(&agent.name)?)))
            .min_by_key(|(agent, _)| (self.state().load(&agent.name), agent.name != self.term.server))?;
        Some((agent.clone(), link))
    }

    pub(super) fn gathering_until(&self) -> Option<Micros> {
        let until = self.term_start + GATHERING;
        let gathering = self.now.monotonic < until
            && self.term.servers.len() > 1
            && !self.queue.is_empty()
            && self.state().agents.values().filter_map(|agent| working(agent)).nth(1).is_none();
        gathering.then_some(until)
    }

    pub(super) fn send_assignment(&mut self, link: LinkId, key: RunKey) {
        let state = self.state();
        let (run, definition) = (&state.runs[&key], state.definition_of(key));
        let Some(attempt) = &run.attempt else { return };
        let mut params = definition.task().params.clone();
        params.extend(run.run().params.clone());
        let assignment = Assignment {
            fence: attempt.fence,
            task: Some(definition.task().clone()),
            number: key.1,
            run_id: run.run_id.clone(),
            attempt: run.run().attempts,
            first_step: run.next_step,
            params,
            scheduled_time: run.run().scheduled_time,
            scheduled_date: definition.zone().local(date_time(run.scheduled())).date_naive().to_string(),
            last_success_time: state.task_state(key.0).last_success_micros.map(stamp),
            bound: attempt.bound,
            lock_name: format!("{}/{}", state.meta.salt, definition.name()),
        };
        self.send(link, Message::Assignment(Box::new(assignment)));
    }
}
