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
    Events: 40_000,
    Entries: 2_000,
    Fires: 500,
    DroppedFires: 100,
    Steps: 900,
    StepsSideBySide: 30,
    StepsThatFilledABudget: 400,
    StepsThatOutlivedALeader: 30,
    StepsKilledByTheWatchdog: 4,
    LeftoversEnded: 8,
    OnceStepsSkipped: 1,
    RunsAfterParents: 30,
    RunsHandedOn: 30,
    RunsResumedMidway: 10,
    Failovers: 100,
    EntriesLost: 30,
    EntriesCommittedByTheNextLeader: 30,
    EntriesNeverReleased: 10,
    EntriesReleasedByADeposedLeader: 10,
    RoundsOfADeposedLeader: 60,
    AgentsGivenUp: 90,
    StaleReports: 10,
    LateHellos: 70,
    LostMessages: 300,
    RepeatedMessages: 300,
    AgentCrashes: 60,
    AgentFreezes: 60,
    AgentShutdowns: 60,
    ClockSteps: 70,
    ClockLeaps: 8,
    Edits: 1_000,
    RepeatedRequests: 500,
    TasksRecreated: 40,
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
