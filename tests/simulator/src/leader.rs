//! Servers that drive the real engine as the leader's loop does: decide, commit, and only then act.

use std::collections::BTreeMap;
use std::mem::take;

use quoron_engine::time::{Micros, Now};
use quoron_engine::{Batch, Engine, LinkId, Term};
use quoron_proto::agent::attach_request::Message as Said;

use crate::check::ensure;
use crate::client::{Answer, Call};
use crate::faults::is_leap;
use crate::log::Log;
use crate::tally::Count;
use crate::world::{MIDNIGHT, Seconds, Verdict, World, trace};

pub const SERVERS: usize = 3;

pub enum Input {
    Call(Box<Call>),
    Said(LinkId, Said),
    HangUp(LinkId),
}

/// What a round decided.
pub struct Entry {
    pub batch: Batch,
    pub answers: Vec<Answer>,
    /// The leader's clocks in that round.
    pub decided: Now,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Proposed(Entry),
    /// The leader has yet to hear so.
    Committed(Entry),
    /// It waits for an answer that never comes.
    Stranded,
}

pub struct Leader {
    server: usize,
    engine: Engine,
    inbox: Vec<Input>,
    stage: Stage,
    /// When its next round is due.
    wake: Micros,
    pub frozen_until: Micros,
}

/// A point in an entry's life at which its leader is to be lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    Proposal,
    Commit,
}

#[derive(Default)]
pub struct Cluster {
    pub log: Log,
    /// All that believe they lead, by term.
    pub leaders: BTreeMap<u64, Leader>,
    pub term: u64,
    /// Whether the leader of the newest term still has a majority.
    pub has_quorum: bool,
    pub trap: Option<Trap>,
    /// How far each server's wall clock is off.
    pub clock_errors: [Micros; SERVERS],
    /// What the last leader had proposed when it ended.
    undecided: Option<Entry>,
}

impl Cluster {
    fn leads(&self, term: u64) -> bool {
        self.has_quorum && term == self.term
    }

    fn clocks(&self, server: usize, now: Micros) -> Now {
        Now { wall: MIDNIGHT + now + self.clock_errors[server], monotonic: now }
    }

    /// Takes away what a leader has proposed and not committed.
    fn strand(&mut self, term: u64) -> Option<Entry> {
        let stage = &mut self.leaders.get_mut(&term)?.stage;
        match std::mem::replace(stage, Stage::Stranded) {
            Stage::Proposed(entry) => return Some(entry),
            other => *stage = other,
        }
        None
    }
}

impl World {
    pub fn elect(&mut self) -> Verdict {
        let undecided = self.cluster.strand(self.cluster.term).or(self.cluster.undecided.take());
        if let Some(entry) = undecided.filter(|entry| !entry.batch.changes.is_empty()) {
            let survives = self.random.bool();
            trace!(self, "the entry in flight is {}", if survives { "committed" } else { "lost" });
            self.tally.note(if survives { Count::EntriesCommittedByTheNextLeader } else { Count::EntriesLost });
            if survives {
                self.append(&entry)?;
            }
        }
        if self.one_in(3) {
            let loaded = self.cluster.log.load()?;
            ensure!(loaded == self.cluster.log.state, "promise 1: a server that restarts has another state");
            self.cluster.log.state = loaded;
        }
        self.check_definitions()?;

        let (term, server) = (self.cluster.term + 1, self.random.usize(..SERVERS));
        trace!(self, "server {server} leads term {term}, its clock {} off", Seconds(self.cluster.clock_errors[server]));
        let servers = (0..SERVERS).map(crate::host::name).collect();
        let office = Term { server: crate::host::name(server), servers, seed: self.random.u128(..), ..Term::default() };
        let engine = Engine::new(self.cluster.log.state.clone(), office, self.cluster.clocks(server, self.now));
        let leader = Leader { server, engine, inbox: Vec::new(), stage: Stage::Idle, wake: 0, frozen_until: 0 };
        self.cluster.leaders.insert(term, leader);
        (self.cluster.term, self.cluster.has_quorum) = (term, true);
        self.round(term)
    }

    /// The leader learns that it is none, or dies.
    pub fn end_term(&mut self, term: u64) -> Verdict {
        trace!(self, "the leader of term {term} is gone");
        if term == self.cluster.term {
            self.cluster.undecided = self.cluster.strand(term);
        }
        if let Some(Leader { stage: Stage::Committed(entry), .. }) = self.cluster.leaders.remove(&term) {
            self.tally.add(Count::EntriesNeverReleased, !entry.batch.changes.is_empty());
        }
        self.end_links_of(term);
        Ok(())
    }

    /// The term of some server that says it leads.
    pub fn find_leader(&mut self) -> Option<u64> {
        let is_misled = self.one_in(4);
        let mut terms = self.cluster.leaders.keys().copied();
        if is_misled { self.random.choice(terms) } else { terms.next_back() }
    }

    pub fn tell_leader(&mut self, term: u64, input: Input) -> Verdict {
        let Some(leader) = self.cluster.leaders.get_mut(&term) else { return Ok(()) };
        leader.inbox.push(input);
        self.round(term)
    }

    fn wake_leader(&mut self, term: u64, time: Micros) {
        self.at(time, move |world| world.round(term));
    }

    fn round(&mut self, term: u64) -> Verdict {
        let Some(server) = self.cluster.leaders.get(&term).map(|leader| leader.server) else { return Ok(()) };
        let (decided, leads) = (self.cluster.clocks(server, self.now), self.cluster.leads(term));
        let Some(leader) = self.cluster.leaders.get_mut(&term) else { return Ok(()) };
        if !matches!(leader.stage, Stage::Idle) || leader.inbox.is_empty() && self.now < leader.wake {
            return Ok(());
        }
        if let thaw @ 1.. = leader.frozen_until - self.now {
            self.wake_leader(term, self.now + thaw);
            return Ok(());
        }
        self.tally.add(Count::RoundsOfADeposedLeader, !leads);
        leader.engine.advance(decided);
        let mut answers = Vec::new();
        for input in take(&mut leader.inbox) {
            match input {
                Input::Call(call) => answers.extend(call.carry_out(&mut leader.engine, &self.requests)),
                Input::Said(link, said) => leader.engine.hear(link, said),
                Input::HangUp(link) => leader.engine.hang_up(link),
            }
        }
        let batch = leader.engine.settle();
        if is_leap(decided) {
            self.requests.iter_mut().for_each(|request| request.is_outdated = true);
        }
        // A round that comes early does no harm, so one alarm serves until it has rung.
        let wake = self.now + (leader.engine.sleep().as_micros() as Micros).max(1);
        let is_sooner = leader.wake <= self.now || wake < leader.wake;
        leader.wake = if is_sooner { wake } else { leader.wake };
        if !(batch.changes.is_empty() && batch.orders.is_empty() && answers.is_empty()) {
            let writes = !batch.changes.is_empty();
            leader.stage = Stage::Proposed(Entry { batch, answers, decided });
            let wait = self.commit_time();
            self.after(wait, move |world| world.commit(term));
            self.spring(Trap::Proposal, writes && leads);
        }
        if is_sooner {
            self.wake_leader(term, wake);
        }
        Ok(())
    }

    fn spring(&mut self, point: Trap, is_worth_it: bool) {
        if is_worth_it && self.cluster.trap.take_if(|trap| *trap == point).is_some() {
            self.lose_leader();
        }
    }

    fn commit_time(&mut self) -> Micros {
        let longest = if self.unlucky(self.climate.slow_commit_odds) { 900 } else { self.climate.commit_milliseconds };
        self.milliseconds(0..longest)
    }

    /// A majority has the entry or, if it changes nothing, has confirmed the leader.
    fn commit(&mut self, term: u64) -> Verdict {
        let Some(entry) = self.cluster.leads(term).then(|| self.cluster.strand(term)).flatten() else { return Ok(()) };
        self.append(&entry)?;
        let (writes, compares) = (!entry.batch.changes.is_empty(), self.one_in(8));
        let Some(leader) = self.cluster.leaders.get_mut(&term) else { return Ok(()) };
        let differs = compares && *leader.engine.state() != self.cluster.log.state;
        ensure!(!differs, "promise 1: the committed rows do not add up to the leader's state");
        leader.stage = Stage::Committed(entry);
        self.spring(Trap::Commit, writes);
        let wait = self.commit_time();
        self.after(wait, move |world| world.release(term));
        Ok(())
    }

    fn append(&mut self, entry: &Entry) -> Verdict {
        self.tally.add(Count::Entries, !entry.batch.changes.is_empty());
        self.audit_before(entry)?;
        self.cluster.log.commit(&entry.batch.changes)?;
        self.check_entry(entry)
    }

    fn release(&mut self, term: u64) -> Verdict {
        let Some(leader) = self.cluster.leaders.get_mut(&term) else { return Ok(()) };
        if let thaw @ 1.. = leader.frozen_until - self.now {
            self.after(thaw, move |world| world.release(term));
            return Ok(());
        }
        let Stage::Committed(entry) = take(&mut leader.stage) else { unreachable!("only a commit leads here") };
        self.tally.add(Count::EntriesReleasedByADeposedLeader, term < self.cluster.term);
        entry.batch.orders.into_iter().for_each(|order| self.send_order(order));
        entry.answers.iter().for_each(|answer| self.reply(answer));
        self.round(term)
    }
}
