//! Which faults come when. The seed decides that; the system's timing it cannot replay.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

const FAULTS_IN_A_ROUND: std::ops::RangeInclusive<usize> = 5..=9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    KillServer,
    FreezeServer,
    KillAgent,
    FreezeAgent,
    Partition,
    OneWayPartition,
    AgentPartition,
    Delay,
    SlowDisk,
    FullDisk,
    AddServer,
    RemoveServer,
    ReplaceServer,
    Transfer,
    DatabaseRestart,
    PowerCut,
    PowerCutOfAll,
}

impl Kind {
    fn changes_members(self) -> bool {
        matches!(self, Self::AddServer | Self::RemoveServer | Self::ReplaceServer)
    }

    /// Whether the fault becomes another when it outlasts a lease.
    fn may_be_long(self) -> bool {
        !matches!(self, Self::DatabaseRestart | Self::ReplaceServer | Self::FullDisk)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no kind is hidden").get_name())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// From the start of its round.
    pub start: Duration,
    pub length: Duration,
    /// For its victim and details.
    pub seed: u64,
}

/// Deals the kinds like cards, so that each comes once before any comes again. Every second pack lacks the
/// changes of members, which would otherwise be more than the rounds.
///
/// The faults of a round overlap, in the order of their starts. At most one of them changes the members, as two wiped
/// disks could be a majority.
pub fn rounds(seed: u64, count: usize, kinds: &[Kind], lease: Duration) -> Vec<Vec<Fault>> {
    let mut random = Rng::with_seed(seed);
    let mut deck = Vec::new();
    for has_changes in [true, false].into_iter().cycle().take(2 * count) {
        let mut pack: Vec<_> = kinds.iter().copied().filter(|kind| has_changes || !kind.changes_members()).collect();
        random.shuffle(&mut pack);
        deck.extend(pack.into_iter().take(count - deck.len()));
    }
    // The cluster has one spare place, so it grows and shrinks by turns.
    let resizes = deck.iter_mut().filter(|kind| matches!(kind, Kind::AddServer | Kind::RemoveServer));
    resizes.zip([Kind::AddServer, Kind::RemoveServer].into_iter().cycle()).for_each(|(kind, turn)| *kind = turn);

    let mut rounds = Vec::new();
    while !deck.is_empty() {
        let (mut room, mut may_change) = (random.usize(FAULTS_IN_A_ROUND), true);
        let dealt = deck.extract_if(.., |kind| {
            let fits = room > 0 && (may_change || !kind.changes_members());
            room -= usize::from(fits);
            may_change &= !kind.changes_members();
            fits
        });
        let mut round: Vec<_> = dealt.map(|kind| draw(kind, lease, &mut random)).collect();
        round.sort_by_key(|fault| fault.start);
        rounds.push(round);
    }
    rounds
}

/// A long fault starts early, so that rounds stay short.
fn draw(kind: Kind, lease: Duration, random: &mut Rng) -> Fault {
    let is_long = kind.may_be_long() && random.u8(..5) < if kind == Kind::PowerCutOfAll { 1 } else { 2 };
    let (start, length) = if is_long { (0..40, 110..150) } else { (0..140, 5..40) };
    let [start, length] = [start, length].map(|percent| lease * random.u32(percent) / 100);
    Fault { kind, start, length, seed: random.u64(..) }
}

/// A round that makes the rarer traffic: steps that span a change of leader, and runs that lose their agent.
pub fn encore(seed: u64) -> Vec<Fault> {
    let fault = |kind, start| Fault { kind, start, length: Duration::ZERO, seed };
    vec![fault(Kind::KillAgent, Duration::ZERO), fault(Kind::Transfer, Duration::from_secs(2))]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(seed: u64, count: usize) -> Vec<Vec<Fault>> {
        rounds(seed, count, Kind::value_variants(), Duration::from_secs(2))
    }

    #[test]
    fn the_first_faults_are_one_of_each_kind() {
        for seed in 0..100 {
            let mut kinds: Vec<_> =
                plan(seed, Kind::value_variants().len()).concat().iter().map(|it| it.kind).collect();
            kinds.sort();
            assert_eq!(kinds, Kind::value_variants());
        }
    }

    #[test]
    fn members_change_one_at_a_time_and_grow_and_shrink_by_turns() {
        for seed in 0..20 {
            let (rounds, mut size) = (plan(seed, 300), 3);
            assert_eq!((rounds.concat().len(), &rounds), (300, &plan(seed, 300)));
            for round in rounds {
                let count = |kind| round.iter().filter(|fault| fault.kind == kind).count();
                assert!(round.iter().filter(|fault| fault.kind.changes_members()).count() <= 1);
                size = size + count(Kind::AddServer) - count(Kind::RemoveServer);
                assert!((3..=4).contains(&size));
            }
        }
    }
}
