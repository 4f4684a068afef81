//! Each fire of a schedule, and each result of a parent, is in the journal exactly once.

use std::collections::BTreeMap;

use quoron_proto::v1::{DropReason, Run, RunState};

use super::{Promise, Verdict};
use crate::history::{Fires, History, Journal, Micros, micros};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (name, journal) in &history.journals {
        for (expected, run) in (1..).zip(&journal.runs) {
            verdict
                .demand(run.number == expected, Promise::FiresAreAccountedFor, || format!("{name}.{expected} is gone"));
            if run.number != expected {
                break;
            }
        }
        for run in &journal.runs {
            let is_early = micros(run.start_time).is_some_and(|start| start < scheduled(run));
            verdict.demand(!is_early, Promise::NeverEarlyOrTwice, || format!("{name}.{} started early", run.number));
        }
        if let Some(Some(fires)) = history.applied.get(name) {
            check_schedule(journal, *fires, history.healed, verdict);
        }
        for parent in journal.task.after.iter().filter_map(|parent| history.journals.get(&parent.task)) {
            check_edge(parent, journal, verdict);
        }
    }
}

pub(super) fn scheduled(run: &Run) -> Micros {
    micros(run.scheduled_time).unwrap_or_default()
}

/// The first and last fire that a record stands for.
fn range(run: &Run) -> (Micros, Micros) {
    let times = run.dropped.and_then(|dropped| micros(dropped.first_time).zip(micros(dropped.last_time)));
    times.unwrap_or((scheduled(run), scheduled(run)))
}

fn check_schedule(journal: &Journal, Fires { first, period }: Fires, healed: Micros, verdict: &mut Verdict) {
    let name = &journal.task.name;
    let mut records: Vec<_> = journal.runs.iter().collect();
    records.sort_by_key(|run| range(run));
    let mut next = first;
    for run in records {
        let ((from, to), number) = (range(run), run.number);
        verdict.demand(from >= next, Promise::NeverEarlyOrTwice, || format!("{name}.{number} takes {from} again"));
        verdict.demand(from <= next, Promise::FiresAreAccountedFor, || format!("{name} has no record of {next}"));
        let count = run.dropped.map_or(1, |dropped| dropped.count.cast_signed());
        let has_reason = run.dropped.is_some_and(|dropped| dropped.reason() != DropReason::Unspecified);
        let is_sound = to - from == (count - 1) * period && has_reason == (run.state() == RunState::Dropped);
        verdict.demand(is_sound, Promise::FiresAreAccountedFor, || format!("{name}.{number} is {:?}", run.dropped));
        next = next.max(to + period);
    }
    verdict.demand(next > healed, Promise::FiresAreAccountedFor, || format!("{name} has no record of {next}"));
}

/// The graph has one source, so a cycle has one scheduled time all the way down.
fn check_edge(parent: &Journal, child: &Journal, verdict: &mut Verdict) {
    let (name, parent_name) = (&child.task.name, &parent.task.name);
    let results = parent.runs.iter().filter(|run| run.state() != RunState::Dropped);
    let mut unused: BTreeMap<_, _> = results.map(|run| (scheduled(run), run)).collect();
    for run in &child.runs {
        let ((from, to), number) = (range(run), run.number);
        let used: Vec<_> = unused.extract_if(from..=to, |_, _| true).map(|(_, result)| result).collect();
        if run.state() == RunState::Dropped {
            continue;
        }
        let precedes = |result: &&Run| {
            run.start_time.is_none()
                || result.state() == RunState::Succeeded && micros(result.end_time) <= micros(run.start_time)
        };
        verdict.demand(used.iter().any(precedes), Promise::NeverEarlyOrTwice, || {
            format!("{name}.{number} had no unused success of {parent_name} for its cycle")
        });
    }
    for result in unused.values() {
        verdict.demand(false, Promise::FiresAreAccountedFor, || {
            format!("{name} has no record for the result of {parent_name}.{}", result.number)
        });
    }
}
