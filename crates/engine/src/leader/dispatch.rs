//! Giving runs to agents.

use std::collections::{BTreeMap, HashMap};

use quoron_proto::agent::Profile;

use super::queue::Stage;
use super::reservations::{Reservation, holders};
use super::{Engine, LinkId};
use crate::state::{CLUSTER, Live, Needs, working};
use crate::time::{Micros, SECOND};

/// How long a new cluster waits for a second server's agent. Without that, its first runs would be
/// bound to whichever agent happened to attach first, and would not fail over.
const GATHERING: Micros = SECOND;
/// How many different claims are tried in vain in one round before the rest wait for the next.
const MAX_PASSED: usize = 1000;
/// Renewals of leases are answered only between rounds.
const STARTS_PER_ROUND: usize = 1000;

impl Engine {
    pub(super) fn dispatch(&mut self) {
        while let Some(id) = self.wakeups.pop_due(self.now.wall) {
            self.draft.touched.insert(id);
        }
        self.refresh_queue();
        let enabled = self.state().resolved_settings().enabled;
        // One for each resource that a run is short of.
        let mut reservations: BTreeMap<String, Reservation> = BTreeMap::new();
        let mut passed_over = HashMap::new();
        let (mut passed, mut tries, mut starts) = (None, 0, 0);
        while let Some((rank, needs)) = self.queue.next_head(passed)
            && (rank.stage == Stage::Cleanup || enabled)
            && (rank.stage != Stage::Ordinary || self.state().has_free_place())
            && tries < MAX_PASSED
            && starts < STARTS_PER_ROUND
        {
            let (key, claim) = (rank.run, &needs.claim);
            // The clock has stepped back since the fire was taken, or an earlier leader's was ahead.
            if rank.scheduled > self.now.wall && self.state().runs[&key].is_waiting_fire() {
                self.wakeups.hasten(key.0, rank.scheduled);
                self.queue.set(key.0, None);
                continue;
            }
            let end = self.state().task_state(key.0).learned.map(|usage| self.now.wall + usage.length_micros);
            let may_pass = |agent: &Profile| reservations.values().all(|held| held.lets_pass(&agent.name, claim, end));
            if let Some((agent, link)) = self.choose_agent(&needs, may_pass) {
                reservations.values_mut().for_each(|held| held.pass(&agent.name, claim, end));
                let bound = self.state().able_agents(&needs).nth(1).is_none();
                let random_id = self.random_id();
                self.draft.begin_attempt(key, &agent, claim, bound, random_id);
                self.send_assignment(link, key);
                self.queue.note_start(key.0);
                self.passed_over.remove(&key.0);
                self.refresh_queue();
                starts += 1;
                continue;
            }
            (passed, tries) = (Some(rank), tries + 1);
            if let Some(resource) = self.bottleneck(&needs).filter(|resource| !reservations.contains_key(*resource)) {
                let last_elder = self.passed_over.get(&key.0).copied().unwrap_or(self.state().meta.last_fence);
                passed_over.insert(key.0, last_elder);
                reservations.extend(self.reserve(&needs, last_elder).map(|held| (resource.to_owned(), held)));
            }
        }
        self.has_more_to_start = starts == STARTS_PER_ROUND;
        self.passed_over.retain(|id, _| self.queue.holds(*id));
        self.passed_over.extend(passed_over);
    }

    /// The agents that a run may go to now, whether or not they have room.
    fn candidates<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = (&'a Profile, LinkId)> {
        let gathering = self.gathering_until().is_some();
        let stays = !needs.host.is_empty() && self.state().able_agents(needs).any(|agent| agent.host == needs.host);
        (self.state().able_agents(needs))
            .filter(move |agent| !stays || agent.host == needs.host)
            .filter(move |agent| !(gathering && self.term.servers.contains(&agent.name)))
            .filter_map(|agent| Some((agent, self.agents.leased_link(&agent.name)?)))
    }

    /// The least busy agent with room for the run; among equals, this server's own.
    fn choose_agent(&self, needs: &Needs, may_pass: impl Fn(&Profile) -> bool) -> Option<(Profile, LinkId)> {
        if self.state().short_of(CLUSTER, &needs.claim.pools).is_some() {
            return None;
        }
        let (agent, link) = (self.candidates(needs))
            .filter(|(agent, _)| self.state().short_of(&agent.name, &needs.claim.agent).is_none() && may_pass(agent))
            .min_by_key(|(agent, _)| (self.state().load(&agent.name), agent.name != self.term.server))?;
        Some((agent.clone(), link))
    }

    fn bottleneck<'a>(&'a self, needs: &'a Needs) -> Option<&'a str> {
        let on_agents =
            || self.candidates(needs).find_map(|(agent, _)| self.state().short_of(&agent.name, &needs.claim.agent));
        self.state().short_of(CLUSTER, &needs.claim.pools).or_else(on_agents)
    }

    fn reserve(&self, needs: &Needs, last_elder: u64) -> Option<Reservation> {
        let (state, holders) = (self.state(), holders(self.state()));
        let on =
            |agent: &Profile| Reservation::new(state, &holders, &agent.name, &needs.claim, self.now.wall, last_elder);
        self.candidates(needs).map(|(agent, _)| on(agent)).min_by_key(Reservation::start)
    }

    pub(super) fn gathering_until(&self) -> Option<Micros> {
        let until = self.term_start + GATHERING;
        let gathering = self.now.monotonic < until
            && self.term.servers.len() > 1
            && !self.queue.is_empty()
            && self.state().agents.values().filter_map(|agent| working(agent)).nth(1).is_none();
        gathering.then_some(until)
    }
}
