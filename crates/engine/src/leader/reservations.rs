//! Letting small runs fill gaps without starving large ones.
//!
//! The first run that finds no room is promised the earliest moment at which there will be some. A
//! later run may pass it if that cannot break the promise: it ends before then, or takes only what
//! will be spare anyway. Where a duration is not known it may also pass, but only while the runs
//! that were in the way from the first are still there, so the delay is at most one such run.

use std::collections::BTreeMap;

use quoron_proto::internal::Attempt;

use crate::state::{Amounts, CLUSTER, Claim, State};
use crate::time::Micros;

/// An agent's name or `CLUSTER`, and one of its resources.
type Budget<'a> = (&'a str, &'a str);

pub(super) struct Reservation {
    /// What will be left of each budget that the run claims, once it has started.
    spare: BTreeMap<(String, String), u64>,
    start: Micros,
    /// Whether `start` rests on durations that are known and not yet exceeded.
    is_reliable: bool,
    /// Whether it still waits for a run that was there before it was first passed over.
    waits_for_elder: bool,
}

fn budgets<'a>(
    agent: &'a str,
    on_agent: &'a Amounts,
    in_pools: &'a Amounts,
) -> impl Iterator<Item = (Budget<'a>, u64)> {
    let of = |owner: &'a str, amounts: &'a Amounts| {
        amounts.iter().map(move |(name, amount)| ((owner, name.as_str()), *amount))
    };
    of(agent, on_agent).chain(of(CLUSTER, in_pools))
}

/// The attempts that claim anything, in the order in which they are expected to end.
pub(super) fn holders(state: &State) -> Vec<&Attempt> {
    let attempts = state.attempts.values().filter_map(|key| state.runs[key].attempt.as_ref());
    let mut holders: Vec<&Attempt> =
        attempts.filter(|at| !at.agent_claim.is_empty() || !at.pool_claim.is_empty()).collect();
    holders.sort_by_key(|attempt| (attempt.expected_end_micros.unwrap_or(Micros::MAX), attempt.fence));
    holders
}

impl Reservation {
    /// `last_elder` is the newest fence at the time when the run was first passed over.
    pub fn new(state: &State, holders: &[&Attempt], agent: &str, claim: &Claim, now: Micros, last_elder: u64) -> Self {
        let mut balance: BTreeMap<Budget, i128> = budgets(agent, &claim.agent, &claim.pools)
            .map(|(budget, amount)| (budget, i128::from(state.free(budget.0, budget.1)) - i128::from(amount)))
            .collect();
        let (mut start, mut is_reliable, mut waits_for_elder) = (now, true, false);
        for holder in holders {
            if balance.values().all(|left| *left >= 0) {
                break;
            }
            let mut helps = false;
            for (budget, amount) in budgets(&holder.agent, &holder.agent_claim, &holder.pool_claim) {
                if let Some(left) = balance.get_mut(&budget) {
                    helps |= *left < 0;
                    *left += i128::from(amount);
                }
            }
            if helps {
                start = start.max(holder.expected_end_micros.unwrap_or(now));
                is_reliable &= holder.expected_end_micros >= Some(now);
                waits_for_elder |= holder.fence <= last_elder;
            }
        }
        let spare =
            balance.into_iter().map(|((owner, name), left)| ((owner.to_owned(), name.to_owned()), left.max(0) as u64));
        Self { spare: spare.collect(), start, is_reliable, waits_for_elder }
    }

    pub fn start(&self) -> Micros {
        self.start
    }

    /// Whether a run that is expected to end at `end` may start on this agent first.
    pub fn lets_pass(&self, agent: &str, claim: &Claim, end: Option<Micros>) -> bool {
        let fits = |((owner, name), amount): (Budget, u64)| {
            self.spare.get(&(owner.to_owned(), name.to_owned())).is_none_or(|spare| amount <= *spare)
        };
        self.ends_in_time(end)
            || (self.waits_for_elder && (end.is_none() || !self.is_reliable))
            || budgets(agent, &claim.agent, &claim.pools).all(fits)
    }

    /// Takes what a passing run will still hold at the promised moment out of what is spare.
    pub fn pass(&mut self, agent: &str, claim: &Claim, end: Option<Micros>) {
        let counts = !self.ends_in_time(end);
        for ((owner, name), amount) in budgets(agent, &claim.agent, &claim.pools).filter(|_| counts) {
            self.spare
                .entry((owner.to_owned(), name.to_owned()))
                .and_modify(|spare| *spare = spare.saturating_sub(amount));
        }
    }

    fn ends_in_time(&self, end: Option<Micros>) -> bool {
        end.is_some_and(|end| end <= self.start)
    }
}
