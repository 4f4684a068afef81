//! The right to execute steps that another agent would otherwise be given.

use std::collections::BTreeMap;
use std::time::Duration;

use quoron_proto::agent::Assignment;
use quoron_proto::time::duration;
use tokio::sync::watch;

use crate::clock::Moment;

const MIN_MARGIN: Duration = Duration::from_millis(200);

/// An unbroken series of grants.
#[derive(Clone, Copy)]
struct Period {
    number: u64,
    /// When steps are killed: a margin before the lease ends, so that they are dead by then.
    deadline: Moment,
}

pub struct Lease {
    length: Duration,
    /// When the latest grant was asked for.
    asked: Option<Moment>,
    /// By how long a grant lasts, which an attempt's `failover_after` can extend.
    periods: BTreeMap<Duration, watch::Sender<Period>>,
}

impl Lease {
    pub fn new(length: Duration) -> Self {
        Self { length, asked: None, periods: BTreeMap::new() }
    }

    pub fn is_valid(&self) -> bool {
        !deadline(self.asked, self.length).has_come()
    }

    pub fn grant(&mut self, asked: Moment) {
        self.asked = self.asked.max(Some(asked));
        self.periods.retain(|_, period| !period.is_closed());
        for (length, period) in &self.periods {
            period.send_modify(|period| {
                // The leader may have handed runs on during a gap, so a late grant revives none of them.
                period.number += u64::from(period.deadline.has_come());
                period.deadline = deadline(self.asked, *length);
            });
        }
    }

    pub fn tenure(&mut self, assignment: &Assignment) -> Tenure {
        let length = self.length.max(duration(assignment.task.as_ref().and_then(|task| task.failover_after)));
        let first = Period { number: 0, deadline: deadline(self.asked, length) };
        let period = self.periods.entry(length).or_insert_with(|| watch::Sender::new(first));
        Tenure { period: period.subscribe(), number: (!assignment.bound).then(|| period.borrow().number) }
    }
}

fn deadline(asked: Option<Moment>, length: Duration) -> Moment {
    asked.map_or_default(|asked| asked.after(length.saturating_sub(MIN_MARGIN.max(length / 10))))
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
    use quoron_proto::time::proto_duration;
    use quoron_proto::v1::Task;

    use super::*;

    fn tenure(lease: &mut Lease, bound: bool, failover_seconds: u64) -> Tenure {
        let task =
            Task { failover_after: Some(proto_duration(Duration::from_secs(failover_seconds))), ..Task::default() };
        lease.tenure(&Assignment { bound, task: Some(task), ..Assignment::default() })
    }

    #[test]
    fn a_grant_counts_from_the_request_and_keeps_a_margin() {
        let (mut lease, asked) = (Lease::new(Duration::from_secs(100)), Moment::now());
        assert!(!lease.is_valid());
        lease.grant(asked);
        let (tenure, patient) = (tenure(&mut lease, false, 10), tenure(&mut lease, false, 1000));
        assert_eq!(tenure.deadline(), asked.after(Duration::from_secs(90)));
        lease.grant(asked.after(Duration::from_secs(5)));
        lease.grant(asked);
        assert_eq!(tenure.deadline(), asked.after(Duration::from_secs(95)));
        assert_eq!(patient.deadline(), asked.after(Duration::from_secs(905)));
    }

    #[test]
    fn a_grant_after_a_gap_serves_only_new_bound_and_patient_attempts() {
        let mut lease = Lease::new(Duration::from_secs(100));
        lease.grant(Moment::now());
        let (old, bound) = (tenure(&mut lease, false, 0), tenure(&mut lease, true, 0));
        let patient = tenure(&mut lease, false, 1000);
        lease.periods[&lease.length].send_modify(|period| period.deadline = Moment::now());
        assert_eq!((old.holds(), bound.holds()), (false, true));
        lease.grant(Moment::now());
        assert_eq!((old.holds(), bound.holds(), patient.holds()), (false, true, true));
        assert!(tenure(&mut lease, false, 0).holds());
    }
}
