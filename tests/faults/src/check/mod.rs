//! Judges a history by the promises, which docs/promises.md states.

mod calls;
mod fires;
mod steps;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::history::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    ChangesSurvive = 1,
    NeverEarlyOrTwice,
    FiresAreAccountedFor,
    NoOverlap,
    FailoverDisturbsNothing,
    RunsResume,
    ClosedToStrangers,
}

#[derive(Debug)]
pub struct Breach {
    pub promise: Promise,
    pub detail: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "promise {} is broken ({:?}): {}", self.promise as u8, self.promise, self.detail)
    }
}

#[derive(Default)]
struct Verdict(Vec<Breach>);

impl Verdict {
    fn demand(&mut self, holds: bool, promise: Promise, detail: impl FnOnce() -> String) {
        if !holds {
            self.0.push(Breach { promise, detail: detail() });
        }
    }
}

/// The part that needs neither the journals nor the jobs' marks.
pub fn answers(history: &History) -> Vec<Breach> {
    let mut verdict = Verdict::default();
    calls::replay(&history.calls, &mut verdict);
    verdict.demand(history.probes.answered.is_empty(), Promise::ClosedToStrangers, || {
        format!("without a valid token, {}", history.probes.answered.join(", "))
    });
    verdict.0
}

pub fn everything(history: &History) -> Vec<Breach> {
    let mut verdict = Verdict(answers(history));
    if history.is_complete {
        calls::compare_tasks(history, &mut verdict);
        fires::check(history, &mut verdict);
    }
    steps::check(history, &mut verdict);
    verdict.0.sort_by_key(|breach| breach.promise);
    verdict.0
}
