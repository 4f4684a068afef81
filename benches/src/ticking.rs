//! Tasks that fire every second for a while, and the account of each fire.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, SubsecRound, TimeDelta, Utc};
use quoron_proto::time::date_time;
use quoron_proto::v1::{Counts, Step, Task};
use quoron_tests::{Cluster, Server};

use crate::clock::{Time, sleep_until};
use crate::systems::handlers::Handlers;
use crate::systems::quoron::{apply, wait_until_idle};

const PREFIX: &str = "tick-";
/// An apply is given a second for each of these, and one more.
const SLOWEST_TASKS_PER_SECOND: u32 = 15_000;

#[derive(Clone)]
pub struct Ticking {
    pub tasks: u32,
    pub seconds: u32,
    pub first: Time,
    seen: Arc<Mutex<Seen>>,
}

/// What the steps themselves have told.
struct Seen {
    /// By task and then by second.
    starts: Vec<u8>,
    last_start: Time,
    mistake: Option<anyhow::Error>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Account {
    pub succeeded: u64,
    /// Fires that the journal has as coalesced or missed.
    pub dropped: u64,
}

impl Ticking {
    pub fn plan(tasks: u32, seconds: u32) -> Self {
        let first = Utc::now().trunc_subsecs(0) + TimeDelta::seconds((2 + tasks / SLOWEST_TASKS_PER_SECOND).into());
        let seen = Seen { starts: vec![0; tasks as usize * seconds as usize], last_start: first, mistake: None };
        Self { tasks, seconds, first, seen: Arc::new(Mutex::new(seen)) }
    }

    pub fn due(&self, second: u32) -> Time {
        self.first + TimeDelta::seconds(second.into())
    }

    /// Each task has the step for its number, which must lead to [`Self::note_start`].
    pub fn schedule(&self, cluster: &Cluster, step: impl Fn(u32) -> Step) -> Result<()> {
        let text = |second| self.due(second).to_rfc3339_opts(SecondsFormat::Secs, true);
        let task = |number| Task {
            name: format!("{PREFIX}{number}"),
            schedule: "@every 1s".to_owned(),
            start: text(0),
            end: text(self.seconds - 1),
            steps: vec![step(number)],
            ..Task::default()
        };
        apply(cluster, (0..self.tasks).map(task).collect())?;
        ensure!(Utc::now() < self.first, "the tasks were due before they were stored: is the machine busy?");
        Ok(())
    }

    /// Serves [`Handlers::step`] beside these servers, and notes its starts.
    pub fn serve(&self, cluster: &Cluster, servers: &[Server]) -> Handlers {
        let ticking = self.clone();
        Handlers::serve(cluster, servers, move |call| {
            ticking.note_start(&call.task, call.scheduled_time.and_then(date_time))
        })
    }

    pub fn note_start(&self, task: &str, scheduled: Option<Time>) {
        let (now, mut seen) = (Utc::now(), self.seen());
        seen.last_start = now;
        let slot = || {
            let (number, scheduled) = (self.number(task)?, scheduled.filter(|&time| time <= now)?);
            let second = u32::try_from((scheduled - self.first).num_seconds()).ok()?;
            (second < self.seconds && self.due(second) == scheduled)
                .then_some(number * self.seconds as usize + second as usize)
        };
        match slot().with_context(|| format!("at {now}, {task} started for {scheduled:?}, which was not due")) {
            Ok(slot) => seen.starts[slot] = seen.starts[slot].saturating_add(1),
            Err(mistake) => seen.mistake = Some(mistake),
        }
    }

    /// From the first fire to the last start.
    pub fn busy_seconds(&self) -> f64 {
        (self.seen().last_start - self.first).as_seconds_f64()
    }

    pub fn wait_for_end(&self, cluster: &Cluster) {
        sleep_until(self.due(self.seconds));
        wait_until_idle(cluster);
    }

    /// Waits for the end. Each fire must have started once and succeeded, or be in the journal as dropped.
    pub fn finish(&self, cluster: &Cluster) -> Result<Account> {
        self.wait_for_end(cluster);
        let count = |task: Task| Some((task.name, task.status?.counts.unwrap_or_default()));
        self.account(cluster.tasks().into_iter().filter_map(count))
    }

    fn account(&self, journals: impl IntoIterator<Item = (String, Counts)>) -> Result<Account> {
        let mut seen = self.seen();
        seen.mistake.take().map_or(Ok(()), Err)?;
        let (mut total, fires) = (Account::default(), self.seconds as usize);
        for (name, counts) in journals {
            let Some(number) = self.number(&name) else { continue };
            let starts = &seen.starts[number * fires..][..fires];
            ensure!(starts.iter().all(|&count| count <= 1), "a fire of {name} started more than once");
            let started = starts.iter().filter(|&&count| count == 1).count() as u64;
            let dropped = counts.dropped_coalesced + counts.dropped_missed;
            ensure!(
                counts.succeeded == started && started + dropped == fires as u64,
                "{name} had {fires} fires and {started} starts, but its journal counts {counts:?}"
            );
            total = Account { succeeded: total.succeeded + started, dropped: total.dropped + dropped };
        }
        ensure!(total.succeeded + total.dropped == seen.starts.len() as u64, "tasks were lost");
        Ok(total)
    }

    fn number(&self, task: &str) -> Option<usize> {
        task.strip_prefix(PREFIX)?.parse().ok().filter(|&number| number < self.tasks as usize)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One task with three fires.
    fn account(starts: &[u32], succeeded: u64, dropped_coalesced: u64) -> Result<Account, String> {
        let ticking = Ticking { first: Time::UNIX_EPOCH, ..Ticking::plan(1, 3) };
        starts.iter().for_each(|&second| ticking.note_start("tick-0", Some(ticking.due(second))));
        let counts = Counts { succeeded, dropped_coalesced, ..Counts::default() };
        ticking.account([("tick-0".to_owned(), counts)]).map_err(|error| error.to_string())
    }

    #[test]
    fn lost_doubled_and_invented_fires_are_caught() {
        assert_eq!(account(&[0, 2], 2, 1), Ok(Account { succeeded: 2, dropped: 1 }));
        assert!(account(&[0, 2], 2, 0).unwrap_err().contains("3 fires and 2 starts"));
        assert!(account(&[0, 2], 3, 0).unwrap_err().contains("3 fires and 2 starts"));
        assert!(account(&[0, 1, 1, 2], 3, 0).unwrap_err().contains("more than once"));
        assert!(account(&[0, 1, 3], 3, 0).unwrap_err().contains("not due"));
        assert!(Ticking::plan(1, 3).account([]).is_err());
    }
}
