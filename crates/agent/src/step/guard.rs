//! What can end a step before its time.

use quoron_proto::v1::{StepResult, StepState};
use tokio::sync::watch;

use crate::attempt::Standing;
use crate::lease::Tenure;

#[derive(Clone, Copy, Debug)]
pub enum Interruption {
    Cancelled,
    Shutdown,
    LeaseRanOut,
    WatchdogDied,
}

impl Interruption {
    pub fn result(self) -> StepResult {
        match self {
            Self::Cancelled => super::ended(StepState::Cancelled, "stopped on request"),
            Self::Shutdown => super::ended(StepState::Lost, "the agent was shut down"),
            Self::LeaseRanOut => super::ended(StepState::Lost, "the agent could not renew its lease"),
            Self::WatchdogDied => super::ended(StepState::Lost, "the agent's watchdog died"),
        }
    }
}

pub struct Guard {
    pub tenure: Tenure,
    standing: watch::Receiver<Standing>,
}

impl Guard {
    pub fn new(tenure: Tenure, standing: watch::Receiver<Standing>) -> Self {
        Self { tenure, standing }
    }

    /// Why a step may not start now.
    pub fn obstacle(&self) -> Option<Interruption> {
        let halted = self.standing.borrow().halted;
        halted.or_else(|| (!self.tenure.holds()).then_some(Interruption::LeaseRanOut))
    }

    /// Waits for an order to stop the running step. The lease is each kind of step's own concern.
    pub async fn stopped(&mut self) -> Interruption {
        let standing = self.standing.wait_for(|standing| standing.stopped.is_some()).await;
        standing.ok().and_then(|standing| standing.stopped).unwrap_or(Interruption::Shutdown)
    }
}
