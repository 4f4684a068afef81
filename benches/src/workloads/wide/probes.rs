//! Tasks that are always about to fire, and show how long fires are held up.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use chrono::{SecondsFormat, TimeDelta, Utc};
use quoron_proto::time::date_time;
use quoron_proto::v1::{HandlerCall, Task};
use quoron_tests::{Cluster, wait_for};

use crate::clock::Time;
use crate::systems::handlers::Handlers;
use crate::systems::quoron::apply;

/// The shortest that a schedule may have. The probes are spread evenly over it.
const INTERVAL: TimeDelta = TimeDelta::milliseconds(100);
const COUNT: i32 = 5;

/// Each probe's fires that ran, from when they were due to when they started.
#[derive(Clone, Default)]
struct Waits(Arc<Mutex<HashMap<String, Vec<Range<Time>>>>>);

impl Waits {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Range<Time>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Probes {
    waits: Waits,
    _handlers: Handlers,
}

impl Probes {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let waits = Waits::default();
        let noted = waits.clone();
        let note = move |call: HandlerCall| {
            if let Some(due) = call.scheduled_time.and_then(date_time).filter(|_| call.task.starts_with("probe-")) {
                noted.lock().entry(call.task).or_default().push(due..Utc::now());
            }
        };
        let (probes, now) = (Self { waits, _handlers: Handlers::serve(cluster, &cluster.servers, note) }, Utc::now());
        let probe = |number| Task {
            name: format!("probe-{number}"),
            schedule: format!("@every {}ms", INTERVAL.num_milliseconds()),
            start: (now + INTERVAL / COUNT * number).to_rfc3339_opts(SecondsFormat::Millis, true),
            steps: vec![Handlers::step()],
            ..Task::default()
        };
        apply(cluster, (0..COUNT).map(probe).collect())?;
        probes.wait_past(now);
        Ok(probes)
    }

    /// The longest wait of a fire that was due in this time. One that was dropped waited until the next one started.
    pub fn longest_wait(&self, during: &Range<Time>) -> Duration {
        self.wait_past(during.end);
        self.waits.lock().values().map(|waits| longest(waits, during)).max().unwrap_or_default()
    }

    pub fn wait_past(&self, time: Time) {
        let is_past = |waits: &&Vec<Range<Time>>| waits.last().is_some_and(|wait| wait.start > time);
        wait_for("the probes to fire", || self.waits.lock().values().filter(is_past).count() == COUNT as usize);
    }
}

fn longest(waits: &[Range<Time>], during: &Range<Time>) -> Duration {
    let wait = |pair: &[Range<Time>]| {
        let (due, started) = (pair[0].start + INTERVAL, pair[1].end);
        (due <= during.end && started >= during.start).then(|| (started - due.max(during.start)).to_std().ok())?
    };
    waits.windows(2).filter_map(wait).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_fire_counts_from_its_own_time() {
        let span =
            |from, to| Time::UNIX_EPOCH + TimeDelta::milliseconds(from)..Time::UNIX_EPOCH + TimeDelta::milliseconds(to);
        let waits = [span(0, 1), span(100, 103), span(500, 510), span(600, 602)];
        assert_eq!(longest(&waits, &span(50, 150)).as_millis(), 3);
        assert_eq!(longest(&waits, &span(150, 250)).as_millis(), 310);
        assert_eq!(longest(&waits, &span(550, 650)).as_millis(), 2);
    }
}
