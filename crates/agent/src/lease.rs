//! The right to execute steps that another agent would otherwise be given.

use std::time::Duration;

use tokio::sync::watch;

use crate::clock::Moment;

const MIN_MARGIN: Duration = Duration::from_millis(200);

/// An unbroken series of grants.
#[derive(Clone, Copy, Default)]
struct Period {
    number: u64,
    /// When steps are killed: a margin before the lease ends, so that they are dead by then.
    deadline: Moment,
}

pub struct Lease {
    usable: Duration,
    period: watch::Sender<Period>,
}

impl Lease {
    pub fn new(length: Duration) -> Self {
        Self { usable: length.saturating_sub(MIN_MARGIN.max(length / 10)), period: watch::Sender::default() }
    }

    pub fn is_valid(&self) -> bool {
        !self.period.borrow().deadline.has_come()
    }

    pub fn grant(&self, asked: Moment) {
        self.period.send_modify(|period| {
            // The leader may have handed runs on during a gap, so a late grant revives none of them.
            period.number += u64::from(period.deadline.has_come());
            period.deadline = period.deadline.max(asked.after(self.usable));
        });
    }

    pub fn tenure(&self, bound: bool) -> Tenure {
        Tenure { period: self.period.subscribe(), number: (!bound).then(|| self.period.borrow().number) }
    }
}

/// One attempt's view of the lease. It ends with the period in which the attempt began.
#[derive(Clone)]
pub struct Tenure {
    period: watch::Receiver<Period>,
    /// `None` for a bound attempt.
    number: Option<u64>,
}

impl Tenure {
    pub fn deadline(&self) -> Moment {
        let period = *self.period.borrow();
        match self.number {
            None => Moment::NEVER,
            Some(number) if number == period.number => period.deadline,
            Some(_) => Moment::default(),
        }
    }

    pub fn holds(&self) -> bool {
        // The clock is read under the lock that `grant` takes, so that a tenure once seen to end stays ended.
        let period = self.period.borrow();
        self.number.is_none_or(|number| number == period.number && !period.deadline.has_come())
    }

    /// Waits until the deadline may have changed.
    pub async fn changed(&mut self) {
        if self.number.is_none() || self.period.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn ended(&mut self) {
        while self.holds() {
            tokio::select! {
                () = self.deadline().reached() => {}
                () = self.changed() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_counts_from_the_request_and_keeps_a_margin() {
        let (lease, asked) = (Lease::new(Duration::from_secs(100)), Moment::now());
        assert!(!lease.is_valid());
        lease.grant(asked);
        let tenure = lease.tenure(false);
        assert_eq!(tenure.deadline(), asked.after(Duration::from_secs(90)));
        lease.grant(asked.after(Duration::from_secs(5)));
        lease.grant(asked);
        assert_eq!(tenure.deadline(), asked.after(Duration::from_secs(95)));
    }

    #[test]
    fn a_grant_after_a_gap_serves_only_new_and_bound_attempts() {
        let lease = Lease::new(Duration::from_secs(100));
        lease.grant(Moment::now());
        let (old, bound) = (lease.tenure(false), lease.tenure(true));
        lease.period.send_modify(|period| period.deadline = Moment::now());
        assert_eq!((old.holds(), bound.holds()), (false, true));
        lease.grant(Moment::now());
        assert_eq!((old.holds(), bound.holds(), lease.tenure(false).holds()), (false, true, true));
    }
}
