//! One attempt's way through its steps.

use std::sync::Arc;
use std::time::Duration;

use quoron_proto::agent::{Assignment, Report};
use quoron_proto::v1::StepState;
use tokio::sync::{mpsc, oneshot, watch};

use crate::clock::Moment;
use crate::lease::Tenure;
use crate::machine::Machine;
use crate::spool::Saved;
use crate::step::{Guard, Interruption, Job};

/// How long the leader must be silent before a bound attempt goes on without it.
const SILENCE: Duration = Duration::from_secs(1);

/// What the session has learnt about an attempt.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// The last step whose report is committed.
    pub acknowledged: u32,
    /// No further step starts.
    pub halted: Option<Interruption>,
    /// The running step is stopped, too.
    pub stopped: Option<Interruption>,
    /// The leader wants no further report.
    pub over: bool,
}

impl Standing {
    pub fn halt(&mut self, reason: Interruption) {
        self.halted.get_or_insert(reason);
    }

    pub fn stop(&mut self, reason: Interruption) {
        self.halt(reason);
        self.stopped.get_or_insert(reason);
    }
}

pub struct Attempt<M> {
    pub assignment: Box<Assignment>,
    pub machine: Arc<M>,
    pub tenure: Tenure,
    pub standing: watch::Receiver<Standing>,
    /// When the leader last said anything.
    pub heard: watch::Receiver<Moment>,
    pub reports: mpsc::UnboundedSender<(Report, Saved)>,
}

impl<M: Machine> Attempt<M> {
    /// Returns the fence.
    pub async fn execute(mut self) -> u64 {
        let fence = self.assignment.fence;
        let step_count = self.assignment.task.as_ref().map_or(0, |task| task.steps.len());
        let mut unacknowledged_since = Moment::now();
        let mut spent = Duration::ZERO;
        for number in self.assignment.first_step..=u32::MAX {
            let job = Job::new(&self.assignment, number);
            let mut guard = Guard::new(self.tenure.clone(), self.standing.clone(), job.limits(spent));
            let result = match guard.obstacle() {
                Some(interruption) => job.result(interruption.result()),
                None => self.machine.execute_step(&job, &mut guard).await,
            };
            spent += guard.timer.elapsed();
            let is_last =
                self.assignment.cleanup || result.state() != StepState::Succeeded || number as usize >= step_count;
            let (saved, is_saved) = oneshot::channel();
            let _ = self.reports.send((Report { fence, result: Some(result) }, saved));
            if is_last {
                break;
            }
            if number == self.assignment.first_step || self.standing.borrow().acknowledged + 1 == number {
                unacknowledged_since = Moment::now();
            }
            self.await_turn(number, unacknowledged_since, is_saved).await;
        }
        fence
    }

    /// Waits until the step after `reported` can be started, or given up.
    async fn await_turn(&mut self, reported: u32, unacknowledged_since: Moment, is_saved: oneshot::Receiver<()>) {
        let next = self.assignment.task.as_ref().and_then(|task| task.steps.get(reported as usize));
        let may_outlive_agent = next.is_some_and(|step| !step.sql.is_empty() || !step.on_stop.is_empty());
        let silence = async {
            // After a crash, the leader has the step after the last report cleaned up, and no later one.
            if may_outlive_agent && is_saved.await.is_err() {
                std::future::pending().await
            }
            let due = || unacknowledged_since.max(*self.heard.borrow()).after(SILENCE);
            while !due().has_come() {
                due().reached().await;
            }
        };
        tokio::select! {
            _ = self.standing.wait_for(|standing| standing.acknowledged >= reported || standing.halted.is_some()) => {}
            () = self.tenure.ended() => {}
            () = silence, if self.assignment.bound => {}
        }
    }
}
