//! A step's time limits.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use quoron_proto::time::duration;
use quoron_proto::v1::{Step, Task};
use tokio::sync::watch;

use crate::clock::Moment;

const CLEANUP_TIME: Duration = Duration::from_secs(10 * 60);
/// A timer that is this late shows that the agent itself stood still.
const STALL: Duration = Duration::from_millis(500);

/// A limit, and its value as the task gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Task(Duration),
    Step(Duration),
    TaskIdle(Duration),
    StepIdle(Duration),
    Cleanup(Duration),
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (words, value) = match *self {
            Self::Task(value) => ("exceeded the task's timeout", value),
            Self::Step(value) => ("exceeded the step's timeout", value),
            Self::TaskIdle(value) => ("printed nothing for the task's idle_timeout", value),
            Self::StepIdle(value) => ("printed nothing for the step's idle_timeout", value),
            Self::Cleanup(value) => ("exceeded the clean-up's limit", value),
        };
        write!(formatter, "{words} of {}", humantime::format_duration(value))
    }
}

/// Each with the time that it leaves the step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    total: Option<(Duration, Limit)>,
    idle: Option<(Duration, Limit)>,
}

impl Limits {
    pub const CLEANUP: Self = Self { total: Some((CLEANUP_TIME, Limit::Cleanup(CLEANUP_TIME))), idle: None };

    /// `spent` is what the attempt's earlier steps took.
    pub fn new(task: &Task, step: &Step, spent: Duration) -> Self {
        let limit = |setting, kind: fn(Duration) -> Limit| {
            Some(duration(setting)).filter(|value| !value.is_zero()).map(|value| (value, kind(value)))
        };
        let of_task = limit(task.timeout, Limit::Task).map(|(value, limit)| (value.saturating_sub(spent), limit));
        Self {
            total: of_task.into_iter().chain(limit(step.timeout, Limit::Step)).min_by_key(|(left, _)| *left),
            idle: limit(step.idle_timeout, Limit::StepIdle).or(limit(task.idle_timeout, Limit::TaskIdle)),
        }
    }
}

#[derive(Clone, Copy)]
struct Progress {
    start_time: DateTime<Utc>,
    began: Moment,
    printed: Moment,
}

/// Clones share their state.
#[derive(Clone)]
pub struct Timer {
    limits: Limits,
    progress: watch::Sender<Option<Progress>>,
}

impl Timer {
    pub fn new(limits: Limits) -> Self {
        Self { limits, progress: watch::Sender::default() }
    }

    /// The step's waiting is over. Only the first call counts.
    pub fn begin(&self) {
        self.progress.send_modify(|progress| {
            let began = Moment::now();
            progress.get_or_insert(Progress { start_time: Utc::now(), began, printed: began });
        });
    }

    pub fn note_output(&self) {
        // This only postpones a limit, so nobody is woken.
        self.progress.send_if_modified(|progress| {
            progress.iter_mut().for_each(|progress| progress.printed = Moment::now());
            false
        });
    }

    pub fn start_time(&self) -> Option<DateTime<Utc>> {
        self.progress.borrow().map(|progress| progress.start_time)
    }

    pub fn elapsed(&self) -> Duration {
        self.progress.borrow().map_or(Duration::ZERO, |progress| progress.began.elapsed())
    }

    /// The limit that leaves the step no time at all.
    pub fn used_up(&self) -> Option<Limit> {
        self.limits.total.filter(|(left, _)| left.is_zero()).map(|(_, limit)| limit)
    }

    fn next_limit(&self) -> Option<(Moment, Limit)> {
        let Progress { began, printed, .. } = (*self.progress.borrow())?;
        let total = self.limits.total.map(|(left, limit)| (began.after(left), limit));
        let idle = self.limits.idle.map(|(left, limit)| (printed.after(left), limit));
        total.into_iter().chain(idle).min_by_key(|(due, _)| *due)
    }

    /// Can be cancelled without loss.
    pub async fn expired(&self) -> Limit {
        let _ = self.progress.subscribe().wait_for(Option::is_some).await;
        while let Some((due, limit)) = self.next_limit() {
            match limit {
                _ if !due.has_come() => due.reached().await,
                // The step may have printed what the agent could not read.
                Limit::TaskIdle(_) | Limit::StepIdle(_) if due.elapsed() > STALL => self.note_output(),
                _ => return limit,
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use quoron_proto::time::proto_duration;

    use super::*;

    #[test]
    fn the_nearer_timeout_and_the_steps_own_idle_timeout_apply() {
        let seconds = Duration::from_secs;
        let setting = |value| Some(proto_duration(seconds(value)));
        let task = Task { timeout: setting(60), idle_timeout: setting(5), ..Task::default() };
        let step = Step { timeout: setting(30), idle_timeout: setting(9), ..Step::default() };

        let early = Limits::new(&task, &step, seconds(10));
        assert_eq!(early.total, Some((seconds(30), Limit::Step(seconds(30)))));
        assert_eq!(early.idle, Some((seconds(9), Limit::StepIdle(seconds(9)))));
        assert_eq!(Limits::new(&task, &step, seconds(45)).total, Some((seconds(15), Limit::Task(seconds(60)))));

        let late = Limits::new(&task, &Step::default(), seconds(61));
        assert_eq!(late.idle, Some((seconds(5), Limit::TaskIdle(seconds(5)))));
        assert_eq!(Timer::new(late).used_up(), Some(Limit::Task(seconds(60))));
        assert_eq!(Limits::new(&Task::default(), &Step::default(), seconds(61)), Limits::default());
    }
}
