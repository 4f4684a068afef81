//! What runs claim, and what is left.

use std::collections::BTreeMap;

use quoron_proto::agent::Profile;
use quoron_proto::internal::Attempt;
use quoron_proto::quantity::{self, AUTO, CPU, ONE};
use quoron_proto::v1::Task;

use super::{Needs, State, TaskId, replace};

/// Thousandths by resource.
pub(crate) type Amounts = BTreeMap<String, u64>;

/// Learned claims are rounded up to these, so that similar tasks wait in one line.
const CPU_STEP: u64 = 100;
const MEMORY_STEP: u64 = (16 << 20) * ONE;
/// In `State::used`, the owner of the pools. No agent has an empty name.
pub(crate) const CLUSTER: &str = "";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub agent: Amounts,
    pub pools: Amounts,
}

impl Claim {
    pub fn is_empty(&self) -> bool {
        self.agent.is_empty() && self.pools.is_empty()
    }

    /// Whether the agent could meet it with nothing else to do.
    pub fn within(&self, agent: &Profile) -> bool {
        self.agent.iter().all(|(name, amount)| agent.capacity.get(name).is_some_and(|capacity| amount <= capacity))
    }
}

impl State {
    pub(crate) fn claim(&self, id: TaskId, task: &Task, needs: &Needs) -> Claim {
        let mut claim = Claim::default();
        for (name, text) in &task.resources {
            let amount =
                if text == AUTO { self.learned_claim(id, name, needs) } else { quantity::parse(text).unwrap_or(0) };
            let amounts = if self.resources.pools.contains_key(name) { &mut claim.pools } else { &mut claim.agent };
            amounts.extend((amount > 0).then(|| (name.clone(), amount)));
        }
        claim
    }

    /// What earlier runs used, but never so much that some able agent could not take it. The first run claims a core.
    fn learned_claim(&self, id: TaskId, resource: &str, needs: &Needs) -> u64 {
        let learned = self.task_state(id).learned;
        let amount = match resource {
            CPU => learned.map_or(ONE, |usage| usage.millicores.max(1).next_multiple_of(CPU_STEP)),
            _ => learned.map_or(0, |usage| usage.memory_bytes.min(1 << 50) * ONE).next_multiple_of(MEMORY_STEP),
        };
        let capacity = |agent: &Profile, name: &str| agent.capacity.get(name).copied().unwrap_or(0);
        // One agent must fit both amounts, so both are judged by the same one.
        let largest =
            self.able_agents(needs).max_by_key(|agent| (capacity(agent, quantity::MEMORY), capacity(agent, CPU)));
        largest.map_or(amount, |agent| amount.min(capacity(agent, resource)))
    }

    pub(crate) fn used(&self, owner: &str, resource: &str) -> u64 {
        self.used.get(owner).and_then(|amounts| amounts.get(resource)).copied().unwrap_or(0)
    }

    /// What is left of an agent's resource or, for `CLUSTER`, of a pool.
    pub(crate) fn free(&self, owner: &str, resource: &str) -> u64 {
        let capacities = match owner {
            CLUSTER => Some(&self.resources.pools),
            agent => self.agents.get(agent).and_then(|agent| Some(&agent.profile.as_ref()?.capacity)),
        };
        capacities
            .and_then(|all| all.get(resource))
            .map_or(0, |capacity| capacity.saturating_sub(self.used(owner, resource)))
    }

    /// The first of these amounts for which the owner has no room now.
    pub(crate) fn short_of<'a>(&self, owner: &str, amounts: &'a Amounts) -> Option<&'a str> {
        amounts.iter().find(|(name, amount)| **amount > self.free(owner, name)).map(|(name, _)| name.as_str())
    }

    /// The first pool that could not meet the claim even if it were unused.
    pub(crate) fn too_small_pool<'a>(&self, claim: &'a Claim) -> Option<&'a str> {
        claim
            .pools
            .iter()
            .find(|(name, amount)| self.resources.pools.get(*name) < Some(amount))
            .map(|(name, _)| name.as_str())
    }

    pub(super) fn book(&mut self, attempt: &Attempt, is_start: bool) {
        let change =
            |total: u64, amount: u64| if is_start { total.wrapping_add(amount) } else { total.wrapping_sub(amount) };
        let load = change(self.load(&attempt.agent).into(), 1) as u32;
        match self.loads.get_mut(&attempt.agent).filter(|_| load > 0) {
            Some(known) => *known = load,
            None => drop(replace(&mut self.loads, attempt.agent.clone(), (load > 0).then_some(load))),
        }
        self.exempt = change(self.exempt, attempt.exempt.into());
        for (owner, claim) in [(attempt.agent.as_str(), &attempt.agent_claim), (CLUSTER, &attempt.pool_claim)] {
            if claim.is_empty() {
                continue;
            }
            let mut amounts = self.used.get(owner).cloned().unwrap_or_default();
            for (name, amount) in claim {
                let total = amounts.entry(name.clone()).or_default();
                *total = change(*total, *amount);
            }
            amounts.retain(|_, total| *total != 0);
            replace(&mut self.used, owner.to_owned(), (!amounts.is_empty()).then_some(amounts));
        }
    }
}
