//! The agent's side of the conversation with the leader.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use quoron_proto::agent::attach_request::Message as Request;
use quoron_proto::agent::attach_response::Message as Response;
use quoron_proto::agent::{
    Acknowledgement, Assignment, Hello, Offer, OutputPiece, OutputRequest, Profile, Report, Retire,
};
use quoron_proto::time::duration;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::attempt::{Attempt, Standing};
use crate::clock::Moment;
use crate::lease::Lease;
use crate::link::{Event, Hangup, Line};
use crate::machine::Machine;
use crate::outbox::Outbox;
use crate::spool::Saved;
use crate::step::Interruption;
use crate::{Connector, Error};

/// How long an agent that has stopped all its steps waits for acknowledgements.
const LAST_ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_millis(750);
/// How many ended attempts are remembered, to ignore a repetition of their assignments.
const REMEMBERED_FENCES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// Running steps may finish until then.
    Finishing(Moment),
    Stopping,
    /// No step is left, and acknowledgements may come until then.
    Leaving(Moment),
}

pub struct Session<M> {
    profile: Profile,
    handlers: watch::Receiver<Vec<String>>,
    stop_wait: Duration,
    machine: Arc<M>,
    line: Line,
    lease: Lease,
    outbox: Outbox,
    phase: Phase,
    heard: watch::Sender<Moment>,
    /// Assignments that came before their link's first grant. They go with the link, as the leader repeats them.
    early: BTreeMap<u64, Box<Assignment>>,
    standings: HashMap<u64, watch::Sender<Standing>>,
    ended: BTreeSet<u64>,
    declined: BTreeSet<u64>,
    attempts: FuturesUnordered<BoxFuture<'static, u64>>,
    /// Answers in the making. They go with the link, as another leader numbers its requests anew.
    pieces: FuturesUnordered<BoxFuture<'static, OutputPiece>>,
    report_sender: mpsc::UnboundedSender<(Report, Saved)>,
    reports: mpsc::UnboundedReceiver<(Report, Saved)>,
}

impl<M: Machine> Session<M> {
    pub fn new(
        profile: Profile,
        stop_wait: Duration,
        mut handlers: watch::Receiver<Vec<String>>,
        machine: Arc<M>,
        outbox: Outbox,
        connector: Arc<dyn Connector>,
    ) -> Self {
        let (report_sender, reports) = mpsc::unbounded_channel();
        handlers.mark_changed();
        let lease = duration(profile.lease);
        Self {
            profile,
            handlers,
            stop_wait,
            machine,
            line: Line::new(connector, lease),
            lease: Lease::new(lease),
            outbox,
            phase: Phase::Working,
            heard: watch::Sender::default(),
            early: BTreeMap::new(),
            standings: HashMap::new(),
            ended: BTreeSet::new(),
            declined: BTreeSet::new(),
            attempts: FuturesUnordered::new(),
            pieces: FuturesUnordered::new(),
            report_sender,
            reports,
        }
    }

    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        while !self.may_leave() {
            let alarm = self.next_alarm();
            tokio::select! {
                // An attempt's reports are taken before its end, and an answer before its absence.
                biased;
                () = shutdown.cancelled(), if self.phase == Phase::Working => self.retire(),
                Ok(()) = self.handlers.changed() => self.offer_handlers(),
                Some(report) = self.reports.recv() => self.report(report),
                Some(ended) = self.attempts.next() => self.forget(ended),
                event = self.line.next() => match event {
                    Event::Connected => self.greet(),
                    Event::Received(response) => self.receive(response),
                    Event::Ended => self.hang_up(Hangup::Ended),
                },
                Some(piece) = self.pieces.next() => self.line.send(Request::OutputPiece(piece)),
                () = alarm.reached() => {
                    if self.line.answer_due(self.outbox.waiting_since()).has_come() {
                        self.hang_up(Hangup::Unanswered);
                    }
                }
            }
            self.do_what_is_due();
        }
        // In this phase that declines them.
        self.start_early();
        tokio::join!(self.outbox.close(), self.line.say_goodbye(self.declined.into_iter().collect())).0
    }

    fn next_alarm(&self) -> Moment {
        let phase_end = match self.phase {
            Phase::Finishing(end) | Phase::Leaving(end) => end,
            Phase::Working | Phase::Stopping => Moment::NEVER,
        };
        let answer_due = self.line.answer_due(self.outbox.waiting_since());
        phase_end.min(answer_due).min(self.line.renewal_due()).min(self.outbox.save_due())
    }

    fn do_what_is_due(&mut self) {
        let now = Moment::now();
        if self.line.renewal_due() <= now {
            self.line.renew();
        }
        if self.outbox.save_due() <= now {
            self.outbox.save();
        }
        match self.phase {
            Phase::Finishing(_) | Phase::Stopping if self.standings.is_empty() => {
                self.phase = Phase::Leaving(now.after(LAST_ACKNOWLEDGEMENT_WAIT));
            }
            Phase::Finishing(end) if end <= now => {
                self.phase = Phase::Stopping;
                self.tell_all(|standing| standing.stop(Interruption::Shutdown));
            }
            _ => {}
        }
    }

    fn may_leave(&self) -> bool {
        matches!(self.phase, Phase::Leaving(end) if end.has_come() || self.outbox.waiting_since().is_none())
    }

    fn retire(&mut self) {
        self.phase = Phase::Finishing(Moment::now().after(self.stop_wait));
        self.line.send(Request::Retire(Retire {}));
        self.tell_all(|standing| standing.halt(Interruption::Shutdown));
    }

    fn offer_handlers(&mut self) {
        self.profile.handlers = self.handlers.borrow_and_update().clone();
        self.line.send(Request::Offer(Offer { handlers: self.profile.handlers.clone() }));
    }

    fn greet(&mut self) {
        let reports: Vec<_> = self.outbox.reports().cloned().collect();
        let fences: BTreeSet<_> =
            reports.iter().map(|report| report.fence).chain(self.standings.keys().copied()).collect();
        let hello = Hello { profile: Some(self.profile.clone()), fences: fences.into_iter().collect(), reports };
        self.line.send(Request::Hello(Box::new(hello)));
        self.line.renew();
        if self.phase != Phase::Working {
            self.line.send(Request::Retire(Retire {}));
        }
    }

    fn hang_up(&mut self, reason: Hangup) {
        self.early.clear();
        self.pieces.clear();
        self.line.hang_up(reason);
    }

    fn receive(&mut self, response: Response) {
        // What waited on the link while the lease ran out may have been given to another agent since.
        if self.line.has_grant() && !self.lease.is_valid() {
            return self.hang_up(Hangup::LeaseRanOut);
        }
        match response {
            Response::Grant(grant) => self.take_grant(grant.sequence),
            Response::Assignment(assignment) if assignment.bound || self.lease.is_valid() => {
                self.start(assignment, Standing::default());
            }
            Response::Assignment(assignment) => drop(self.early.insert(assignment.fence, assignment)),
            Response::Acknowledgement(acknowledgement) => self.take_acknowledgement(acknowledgement),
            Response::OutputRequest(asked) => self.look_up_output(asked),
            Response::Stop(stop) => self.stop(stop.fence),
            Response::Rejection(rejection) => {
                tracing::error!(reason = rejection.message, "the leader refuses this agent");
                return self.hang_up(Hangup::Rejected);
            }
        }
        self.heard.send_replace(Moment::now());
    }

    fn look_up_output(&mut self, mut asked: OutputRequest) {
        let is_assigned = self.standings.contains_key(&asked.fence) || self.early.contains_key(&asked.fence);
        asked.wait &= !self.ended.contains(&asked.fence);
        self.pieces.push(self.machine.spawn(self.machine.read_output(asked, is_assigned)));
    }

    fn take_grant(&mut self, sequence: u64) {
        let Some(asked) = self.line.granted(sequence) else { return };
        self.lease.grant(asked);
        if !self.lease.is_valid() {
            return self.hang_up(Hangup::LeaseRanOut);
        }
        self.start_early();
    }

    fn start_early(&mut self) {
        for assignment in std::mem::take(&mut self.early).into_values() {
            self.start(assignment, Standing::default());
        }
    }

    fn take_acknowledgement(&mut self, Acknowledgement { fence, step, last }: Acknowledgement) {
        self.line.acknowledged();
        self.outbox.acknowledge(fence, if last { u32::MAX } else { step });
        self.tell(fence, |standing| {
            standing.acknowledged = standing.acknowledged.max(step);
            if last {
                standing.over = true;
                standing.stop(Interruption::Cancelled);
            }
        });
    }

    fn stop(&mut self, fence: u64) {
        if let Some(assignment) = self.early.remove(&fence) {
            self.start(assignment, Standing { halted: Some(Interruption::Cancelled), ..Standing::default() });
        }
        self.tell(fence, |standing| standing.stop(Interruption::Cancelled));
    }

    /// An assignment that crosses the agent's `Retire` is left for its `Goodbye` to hand on.
    fn start(&mut self, assignment: Box<Assignment>, standing: Standing) {
        let fence = assignment.fence;
        let is_known = self.standings.contains_key(&fence) || self.ended.contains(&fence) || self.outbox.holds(fence);
        if is_known {
            return;
        }
        if self.phase != Phase::Working {
            self.declined.insert(fence);
            return;
        }
        let (sender, standing) = watch::channel(standing);
        self.standings.insert(fence, sender);
        let attempt = Attempt {
            tenure: self.lease.tenure(&assignment),
            assignment,
            machine: self.machine.clone(),
            standing,
            heard: self.heard.subscribe(),
            reports: self.report_sender.clone(),
        };
        self.attempts.push(self.machine.spawn(attempt.execute()));
    }

    fn report(&mut self, (report, saved): (Report, Saved)) {
        // The leader must know that a handler has gone before it places the run that this has cost.
        if self.handlers.has_changed().unwrap_or(false) {
            self.offer_handlers();
        }
        if self.standings.get(&report.fence).is_some_and(|standing| !standing.borrow().over) {
            self.line.send(Request::Report(Box::new(report.clone())));
            self.outbox.add(report, saved);
        }
    }

    fn forget(&mut self, fence: u64) {
        // Its last report may have come in since the queue was looked at.
        while let Ok(report) = self.reports.try_recv() {
            self.report(report);
        }
        self.standings.remove(&fence);
        self.ended.insert(fence);
        if self.ended.len() > REMEMBERED_FENCES {
            self.ended.pop_first();
        }
    }

    fn tell(&self, fence: u64, change: impl FnOnce(&mut Standing)) {
        if let Some(standing) = self.standings.get(&fence) {
            standing.send_modify(change);
        }
    }

    fn tell_all(&self, change: impl Fn(&mut Standing)) {
        self.standings.values().for_each(|standing| standing.send_modify(&change));
    }
}
