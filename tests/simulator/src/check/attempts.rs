//! Promises 5 and 6: a run is taken from its agent only for a reason, and goes on from the right step.

use std::rc::Rc;
use std::time::Duration;

use quoron_agent::simulation::Interruption;
use quoron_engine::Order;
use quoron_engine::time::{Micros, Now};
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::agent::{Acknowledgement, Assignment};
use quoron_proto::time::duration;
use quoron_proto::v1::{OnLost, Overlap};

use super::{Attempt, ensure};
use crate::machine::End;
use crate::tally::Count;
use crate::tasks::FAILOVER_AFTER;
use crate::world::{Verdict, World, trace};

/// What the network has seen of one process's lease.
#[derive(Default)]
pub struct Renewals {
    plain: Cover,
    /// For tasks with a `failover_after`.
    patient: Cover,
}

/// A time without a gap in which steps may execute.
#[derive(Default)]
struct Cover {
    from: Micros,
    until: Micros,
}

impl Cover {
    fn extend(&mut self, asked: Micros, length: Duration, now: Micros) {
        self.from = if self.until <= now { now } else { self.from };
        // Steps end a tenth of the lease early.
        self.until = asked + (length - length / 10).as_micros() as Micros;
    }
}

impl World {
    /// An agent has got the grant that it asked for at that time.
    pub fn note_renewal(&mut self, agent: usize, asked: Micros) {
        let host = &mut self.hosts[agent];
        host.renewals.plain.extend(asked, duration(host.profile.lease), self.now);
        host.renewals.patient.extend(asked, FAILOVER_AFTER, self.now);
    }

    /// Whether its agent has stopped, or has failed to renew in time, since the attempt was decided.
    pub(super) fn has_lost_its_agent(&self, attempt: &Attempt) -> bool {
        let host = &self.hosts[attempt.agent];
        let lives = host.life == attempt.life && host.process.as_ref().is_some_and(|it| !it.shutdown.is_cancelled());
        let cover = if attempt.task().failover_after.is_some() { &host.renewals.patient } else { &host.renewals.plain };
        let is_covered = attempt.assignment.bound || cover.from <= attempt.decided && self.now < cover.until;
        !(lives && is_covered)
    }

    fn may_be_cancelled(&self, attempt: &Attempt) -> bool {
        let life = &self.record.lives[attempt.run.0];
        life.is_deleted
            || life.had_replace
            || attempt.assignment.fence <= self.record.runs[&attempt.run].cancelled_through
    }

    pub fn check_interruption(&self, fence: u64, reason: Interruption) -> Verdict {
        let attempt = &self.record.attempts[&fence];
        let has_reason = match reason {
            Interruption::TimedOut(_) => true,
            Interruption::Cancelled => self.may_be_cancelled(attempt),
            _ => false,
        };
        let (is_allowed, title) = (has_reason || self.has_lost_its_agent(attempt), attempt.title());
        ensure!(is_allowed, "promise 5: {title} is stopped ({reason:?}), though its agent renews in time");
        Ok(())
    }

    pub(super) fn check_order(&mut self, order: &Order, decided: Now) -> Verdict {
        match &order.message {
            Ordered::Assignment(assignment) => match self.record.attempts.get(&assignment.fence) {
                None => self.check_assignment(order.link as usize, assignment, decided),
                Some(known) => {
                    let wire = &self.wires[order.link as usize];
                    let is_repeat = (known.agent, known.life) == (wire.agent, wire.life);
                    ensure!(is_repeat, "promise 4: {} is given to two processes", known.title());
                    Ok(())
                }
            },
            Ordered::Acknowledgement(acknowledgement) => self.check_acknowledgement(*acknowledgement),
            _ => Ok(()),
        }
    }

    fn check_acknowledgement(&mut self, Acknowledgement { fence, step, last }: Acknowledgement) -> Verdict {
        let attempt = self.record.attempts[&fence].clone();
        let has_succeeded = self.record.has_succeeded((fence, step));
        let run = self.record.runs.entry(attempt.run).or_default();
        let is_stale = run.last_fence != Some(fence);
        self.tally.add(Count::StaleReports, is_stale);
        if last {
            return Ok(());
        }
        ensure!(!is_stale, "promise 6: {} may go on, though it has a successor", attempt.title());
        ensure!(has_succeeded, "promise 6: {} may go on after step {step}, which did not succeed", attempt.title());
        run.recorded_step = run.recorded_step.max(step);
        if !attempt.task().portable && attempt.task().steps[step as usize - 1].sql.is_empty() {
            run.files.get_or_insert((step, self.hosts[attempt.agent].profile.host.clone()));
        }
        Ok(())
    }

    fn check_assignment(&mut self, link: usize, assignment: &Assignment, decided: Now) -> Verdict {
        let (fence, task) = (assignment.fence, assignment.task.as_ref().expect("an assignment has a task"));
        let life = self.record.versions[&(task.name.clone(), task.description.clone())];
        let (key, wire, term) = ((life, assignment.number), &self.wires[link], self.cluster.term);
        let (agent, assignment) = (wire.agent, assignment.clone());
        let attempt =
            Rc::new(Attempt { assignment, run: key, agent, life: wire.life, decided: decided.monotonic, term });
        let Assignment { first_step, bound, cleanup, .. } = attempt.assignment;
        trace!(
            self,
            "{} goes to agent-{agent} at step {first_step}: bound {bound}, cleanup {cleanup}",
            attempt.title()
        );
        self.record.attempts.insert(fence, attempt.clone());

        let (present, run) = (&self.record.lives[life].task, self.record.runs.entry(key).or_default());
        run.parallel_limit = run.parallel_limit.max(match (present.overlap(), present.max_parallel) {
            (Overlap::Allow, 0) => usize::MAX,
            (Overlap::Allow, limit) => limit as usize,
            _ => 1,
        });
        match run.last_fence.replace(fence) {
            None => self.check_start(&attempt, decided)?,
            Some(previous) => self.check_succession(&self.record.attempts[&previous].clone())?,
        }
        if cleanup { Ok(()) } else { self.check_first_step(&attempt) }
    }

    fn check_succession(&mut self, previous: &Attempt) -> Verdict {
        let fence = previous.assignment.fence;
        let last_end = self.record.steps.range((fence, 0)..(fence + 1, 0)).next_back().and_then(|(_, end)| *end);
        let has_ended =
            last_end.is_some_and(|end| previous.assignment.cleanup || matches!(end, End::Failed | End::Stopped));
        let is_lost = self.has_lost_its_agent(previous);
        let has_reason = has_ended || is_lost || self.may_be_cancelled(previous);
        ensure!(has_reason, "promise 5: {} is handed on, though its agent renews in time", previous.title());
        self.tally.add(Count::RunsHandedOn, is_lost && !has_ended);
        let restarts = is_lost && !previous.assignment.cleanup && previous.task().on_lost() == OnLost::Restart;
        self.record.runs.entry(previous.run).or_default().may_restart |= restarts;
        Ok(())
    }

    fn check_first_step(&mut self, attempt: &Attempt) -> Verdict {
        let (run, first) = (self.record.runs.entry(attempt.run).or_default(), attempt.assignment.first_step);
        if std::mem::take(&mut run.may_restart) && first == 1 {
            (run.recorded_step, run.files) = (0, None);
        }
        if let Some((step, _)) = run.files.take_if(|(_, host)| *host != self.hosts[attempt.agent].profile.host) {
            run.recorded_step = step - 1;
        }
        let due = run.recorded_step + 1;
        ensure!(first == due, "promise 6: {} begins at step {first}, not at step {due}", attempt.title());
        self.tally.add(Count::RunsResumedMidway, first > 1);
        Ok(())
    }
}
