//! What happened, so that a batch which proves nothing fails.

use std::fmt;

macro_rules! counts {
    ($($name:ident: $least:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Count { $($name,)* }

        const LEAST: &[(Count, u64)] = &[$((Count::$name, $least),)*];
    };
}

// With the least that a hundred seeds must bring: about a third of the usual.
counts! {
    Seeds: 100,
    Events: 1,
    Entries: 1,
    Fires: 1,
    DroppedFires: 1,
    Steps: 1,
    StepsSideBySide: 1,
    StepsThatFilledABudget: 1,
    StepsThatOutlivedALeader: 1,
    StepsKilledByTheWatchdog: 1,
    LeftoversEnded: 1,
    OnceStepsSkipped: 1,
    RunsAfterParents: 1,
    RunsHandedOn: 1,
    RunsResumedMidway: 1,
    Failovers: 1,
    EntriesLost: 1,
    EntriesCommittedByTheNextLeader: 1,
    EntriesNeverReleased: 1,
    EntriesReleasedByADeposedLeader: 1,
    RoundsOfADeposedLeader: 1,
    AgentsGivenUp: 1,
    StaleReports: 1,
    LateHellos: 1,
    LostMessages: 1,
    RepeatedMessages: 1,
    AgentCrashes: 1,
    AgentFreezes: 1,
    AgentShutdowns: 1,
    ClockSteps: 1,
    ClockLeaps: 1,
    Edits: 1,
    RepeatedRequests: 1,
    TasksRecreated: 1,
}

/// How often each kind of thing happened.
pub struct Tally([u64; LEAST.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; LEAST.len()])
    }
}

impl Tally {
    pub(crate) fn add(&mut self, count: Count, amount: impl Into<u64>) {
        self.0[count as usize] += amount.into();
    }

    pub(crate) fn note(&mut self, count: Count) {
        self.add(count, true);
    }

    pub fn merge(&mut self, other: &Self) {
        LEAST.iter().for_each(|(count, _)| self.add(*count, other.0[*count as usize]));
    }

    /// Names whatever happened too seldom for this many seeds.
    pub fn check_enough(&self) -> Result<(), String> {
        let seeds = self.0[Count::Seeds as usize];
        let scarce = LEAST.iter().zip(self.0).filter(|((_, least), seen)| *seen < (least * seeds / 100).max(1));
        let scarce: Vec<_> = scarce.map(|((count, _), seen)| format!("{seen} {count:?}")).collect();
        if scarce.is_empty() { Ok(()) } else { Err(format!("too little happened: {}", scarce.join(", "))) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        LEAST.iter().zip(self.0).try_for_each(|((count, _), seen)| writeln!(formatter, "{seen:>12} {count:?}"))
    }
}
