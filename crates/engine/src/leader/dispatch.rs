//! Giving runs to agents.

use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Assignment, Profile};
use quoron_proto::v1::Overlap;

use super::queue::{Rank, Stage};
use super::{Engine, LinkId};
use crate::state::{Live, Needs, RunKey, TaskId, working};
use crate::time::{Micros, SECOND, date_time, stamp};

/// How long a new cluster waits for a second server's agent. Without that, its first runs would be
/// bound to whichever agent happened to attach first, and would not fail over.
const GATHERING: Micros = SECOND;

impl Engine {
    pub(super) fn dispatch(&mut self) {
        while let Some(id) = self.wakeups.pop_due(self.now.wall) {
            self.draft.touched.insert(id);
        }
        self.refresh_queue();
        let enabled = self.state().resolved_settings().enabled;
        let mut passed = None;
        while let Some((rank, needs)) = self.queue.next_head(passed)
            && (rank.stage == Stage::Cleanup || (enabled && self.state().has_free_place()))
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
        while let Some(id) = self.draft.touched.pop_first() {
            let wakeup = [self.draft.drop_late_fires(id), self.end_retry_waits(id)].into_iter().flatten().min();
            self.wakeups.set(id, wakeup);
            self.draft.touched.remove(&id);
            let state = &self.draft.state;
            let place = state.next_to_start(id).map(|key| {
                let run = &state.runs[&key];
                let stage = match (&run.cleanup, run.started) {
                    (Some(_), _) => Stage::Cleanup,
                    (None, true) => Stage::Started,
                    (None, false) => Stage::Fresh,
                };
                (state.needs(key), Rank { stage, scheduled: run.scheduled(), run: key })
            });
            self.queue.set(id, place);
        }
    }

    /// Returns when the next of the task's retries is due.
    fn end_retry_waits(&mut self, id: TaskId) -> Option<Micros> {
        let waits = self.state().started_runs(id).filter_map(|(key, run)| Some((run.retry_micros?, key)));
        let (due, later): (Vec<_>, Vec<_>) = waits.partition(|(time, _)| *time <= self.now.wall);
        due.into_iter().for_each(|(_, key)| self.draft.edit_run(key, |run| run.retry_micros = None));
        later.into_iter().map(|(time, _)| time).min()
    }

    /// The least busy agent that can take the run; among equals, this server's own.
    fn choose_agent(&self, needs: &Needs) -> Option<(Profile, LinkId)> {
        let gathering = self.gathering_until().is_some();
        let stays = !needs.host.is_empty() && self.state().able_agents(needs).any(|agent| agent.host == needs.host);
        let (agent, link) = (self.state().able_agents(needs))
            .filter(|agent| !stays || agent.host == needs.host)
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
        let task_state = state.task_state(key.0);
        // Runs that may execute side by side must not take each other for leftovers.
        let lock_number = if definition.task().overlap() == Overlap::Allow { key.1 } else { 0 };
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
            last_success_time: task_state.last_success_micros.map(stamp),
            bound: attempt.bound,
            lock_name: format!("{}/{}.{lock_number}", state.meta.salt, definition.name()),
            cleanup: run.cleanup.is_some(),
            marker_scope: format!("{}/{}", state.meta.salt, key.0),
            oldest_retryable_number: task_state.survivors.first().copied().unwrap_or(task_state.truncated_number + 1),
        };
        self.send(link, Message::Assignment(Box::new(assignment)));
    }
}
