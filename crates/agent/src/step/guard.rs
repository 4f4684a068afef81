//! What can end a step before its time.

use quoron_proto::v1::{StepResult, StepState};
use tokio::sync::watch;

use super::timer::{Limit, Limits, Timer};
use crate::attempt::Standing;
use crate::lease::Tenure;

#[derive(Clone, Copy, Debug)]
pub enum Interruption {
    Cancelled,
    Shutdown,
    LeaseRanOut,
    WatchdogDied,
    TimedOut(Limit),
}

impl Interruption {
    pub fn result(self) -> StepResult {
        match self {
            Self::Cancelled => super::ended(StepState::Cancelled, "stopped on request"),
            Self::Shutdown => super::ended(StepState::Lost, "the agent was shut down"),
            Self::LeaseRanOut => super::ended(StepState::Lost, "the agent could not renew its lease"),
            Self::WatchdogDied => super::ended(StepState::Lost, "the agent's watchdog died"),
            Self::TimedOut(limit) => super::ended(StepState::TimedOut, limit.to_string()),
        }
    }
}

pub struct Guard {
    pub tenure: Tenure,
    pub timer: Timer,
    standing: watch::Receiver<Standing>,
}

impl Guard {
    pub fn new(tenure: Tenure, standing: watch::Receiver<Standing>, limits: Limits) -> Self {
        Self { tenure, timer: Timer::new(limits), standing }
    }

    /// Why a step may not start now.
    pub fn obstacle(&self) -> Option<Interruption> {
        let halted = self.standing.borrow().halted;
        let lost = (!self.tenure.holds()).then_some(Interruption::LeaseRanOut);
        halted.or(lost).or(self.timer.used_up().map(Interruption::TimedOut))
    }

    /// As `stopped`, for steps that no watchdog stops when the lease ends.
    pub async fn stopped_or_lost(&mut self) -> Interruption {
        let mut tenure = self.tenure.clone();
        tokio::select! {
            biased;
            reason = self.stopped() => reason,
            () = tenure.ended() => Interruption::LeaseRanOut,
        }
    }

    /// Waits for an order to stop the running step, or for a time limit.
    pub async fn stopped(&mut self) -> Interruption {
        tokio::select! {
            biased;
            standing = self.standing.wait_for(|standing| standing.stopped.is_some()) => {
                standing.ok().and_then(|standing| standing.stopped).unwrap_or(Interruption::Shutdown)
            }
            limit = self.timer.expired() => Interruption::TimedOut(limit),
        }
    }
}
