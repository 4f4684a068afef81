//! Counts what this server has committed as the leader.

use std::collections::HashMap;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use quoron_engine::time::{Micros, micros, span};
use quoron_proto::v1::{DropReason, Event, EventKind, RunCause, RunState};

use super::{Label, label};

const LATENESS_SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];
const DURATION_SECONDS: [f64; 12] = [0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];
const COMMIT_SECONDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

/// A counter for each value of an enum. All exist from the start, so that the first increase is seen as one.
struct Counters {
    family: Family<Label, Counter>,
    by_number: HashMap<i32, Counter>,
}

impl Counters {
    fn new<E: TryFrom<i32>>(label: impl Fn(E) -> Option<Label>) -> Self {
        let family = Family::<Label, Counter>::default();
        let values = (1..).map_while(|number| Some((number, E::try_from(number).ok()?)));
        let counters = values.filter_map(|(number, value)| Some((number, family.get_or_create_owned(&label(value)?))));
        Self { by_number: counters.collect(), family }
    }

    fn add(&self, number: i32, count: u64) {
        if let Some(counter) = self.by_number.get(&number) {
            counter.inc_by(count);
        }
    }
}

pub struct Activity {
    attempts: Counter,
    outcomes: Counters,
    drops: Counters,
    lateness: Histogram,
    duration: Histogram,
    commits: Histogram,
}

impl Activity {
    pub(super) fn new() -> Self {
        let outcome = |state| match state {
            RunState::Queued | RunState::Running | RunState::Unknown | RunState::Dropped => None,
            _ => Some(label("outcome", state)),
        };
        Self {
            attempts: Counter::default(),
            outcomes: Counters::new(outcome),
            drops: Counters::new(|reason: DropReason| Some(label("reason", reason))),
            lateness: Histogram::new(LATENESS_SECONDS),
            duration: Histogram::new(DURATION_SECONDS),
            commits: Histogram::new(COMMIT_SECONDS),
        }
    }

    pub fn note_commit(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn note_events(&self, events: &[Event], jitter_offset: impl Fn(&str) -> Micros) {
        let seconds = |length: Micros| length.max(0) as f64 / 1e6;
        for (event, run) in events.iter().filter_map(|event| Some((event, event.run.as_ref()?))) {
            match (event.kind(), run.dropped) {
                (EventKind::RunStarted, _) => {
                    self.attempts.inc();
                    // Catch-ups and backfills are late on purpose.
                    if run.attempts == 1 && run.cause() == RunCause::Schedule {
                        let due = micros(run.scheduled_time) + jitter_offset(&event.task);
                        self.lateness.observe(seconds(micros(run.start_time) - due));
                    }
                }
                (EventKind::RunEnded, _) => {
                    self.outcomes.add(run.state, 1);
                    // Several attempts together do not show how long the work takes.
                    if run.attempts == 1 && run.state() != RunState::Uncertain {
                        self.duration.observe(seconds(span(run.duration)));
                    }
                }
                (EventKind::FiresDropped, Some(fires)) => self.drops.add(fires.reason, fires.count),
                _ => {}
            }
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("attempts_started", "Attempts at runs that were given to an agent", self.attempts.clone());
        registry.register("runs_ended", "Runs that ended", self.outcomes.family.clone());
        registry.register("fires_dropped", "Fires that did not run", self.drops.family.clone());
        registry.register("run_lateness_seconds", "From a fire to the start of its run", self.lateness.clone());
        registry.register("run_duration_seconds", "The length of runs that took one attempt", self.duration.clone());
        registry.register("raft_commit_seconds", "From a proposal until it is applied", self.commits.clone());
    }
}

#[cfg(test)]
mod tests {
    use quoron_engine::time::stamp;
    use quoron_proto::v1::Run;

    use super::*;

    #[test]
    fn jitter_retries_and_catching_up_are_not_lateness() {
        let started = |cause: RunCause, attempts| {
            let (scheduled_time, start_time) = (Some(stamp(1_000_000)), Some(stamp(301_500_000)));
            let run = Run { cause: cause.into(), attempts, scheduled_time, start_time, ..Run::default() };
            Event { kind: EventKind::RunStarted.into(), run: Some(run), ..Event::default() }
        };
        let activity = Activity::new();
        let events = [started(RunCause::Schedule, 1), started(RunCause::Schedule, 2), started(RunCause::CatchUp, 1)];
        activity.note_events(&events, |_| 300_000_000);
        let (mut registry, mut text) = (Registry::default(), String::new());
        activity.register(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        for sample in ["attempts_started_total 3", "run_lateness_seconds_count 1", "run_lateness_seconds_sum 0.5"] {
            assert!(text.lines().any(|line| line == sample), "{text}");
        }
    }
}
