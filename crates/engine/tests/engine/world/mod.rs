//! A leader, a follower, a journal and agents, all in memory.

mod agent;
mod asking;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use quoron_engine::time::{Micros, Now};
use quoron_engine::view::Journal;
use quoron_engine::{Engine, Order, State, Term};
use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::agent::{Assignment, Hello, Profile, Renew};
use quoron_proto::internal::change::Action;
use quoron_proto::v1::StepState;

pub use agent::Act;
use agent::{Agent, Held};
pub use asking::file;

pub const START: &str = "2027-01-04T00:00:00Z";

pub fn span(text: &str) -> Micros {
    humantime::parse_duration(text).unwrap().as_micros() as Micros
}

pub fn time(text: &str) -> Micros {
    text.parse::<DateTime<Utc>>().unwrap().timestamp_micros()
}

#[derive(Default)]
pub struct Disk(pub BTreeMap<Bytes, Bytes>);

impl Journal for Disk {
    fn scan(&self, keys: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let rows = self.0.range(Bytes::copy_from_slice(keys.start)..Bytes::copy_from_slice(keys.end));
        let rows = rows.map(|(key, value)| (key.clone(), value.clone()));
        Ok(if reverse { rows.rev().take(limit).collect() } else { rows.take(limit).collect() })
    }
}

/// A step that an agent began.
#[derive(Clone, Debug)]
pub struct Start {
    pub wall: Micros,
    pub agent: String,
    pub step: u32,
    pub assignment: Assignment,
}

pub struct World {
    pub engine: Engine,
    /// Built from the committed changes alone.
    pub follower: State,
    pub disk: Disk,
    pub now: Now,
    pub term: Term,
    pub agents: BTreeMap<String, Agent>,
    pub starts: Vec<Start>,
    pub rejections: Vec<String>,
    pub writes: usize,
    /// Called after every round.
    pub invariant: Option<fn(&World)>,
    plans: BTreeMap<String, VecDeque<Act>>,
    inbox: Vec<(u64, Said)>,
    last_link: u64,
}

/// An agent whose lease is too long to matter.
pub fn profile(name: &str) -> Profile {
    Profile {
        name: name.into(),
        instance: format!("{name}-folder"),
        session: format!("{name}-1"),
        host: format!("{name}-host"),
        lease: Some(prost_types::Duration { seconds: 4 * 86_400, nanos: 0 }),
        ..Profile::default()
    }
}

impl World {
    pub fn without_agents() -> Self {
        let (now, term) = (Now { wall: time(START), monotonic: 0 }, Term::default());
        Self {
            engine: Engine::new(State::default(), term.clone(), now),
            follower: State::default(),
            disk: Disk::default(),
            now,
            term,
            agents: BTreeMap::new(),
            starts: Vec::new(),
            rejections: Vec::new(),
            writes: 0,
            invariant: None,
            plans: BTreeMap::new(),
            inbox: Vec::new(),
            last_link: 0,
        }
    }

    /// One agent, and the tasks of this YAML list.
    pub fn new(tasks: &str) -> Self {
        let mut world = Self::without_agents();
        world.add_agent(profile("one"));
        world.apply(tasks);
        world
    }

    /// Scripts a task's next steps; after those, each step does what its text says.
    pub fn plan<S: AsRef<str>>(&mut self, task: &str, acts: impl IntoIterator<Item = S>) {
        self.plans.entry(task.into()).or_default().extend(acts.into_iter().map(|act| Act::parse(act.as_ref())));
    }

    pub fn add_agent(&mut self, profile: Profile) {
        let name = profile.name.clone();
        self.disconnect(&name);
        self.agents.insert(name.clone(), Agent { profile, link: None, next_renewal: 0, held: BTreeMap::new() });
        self.connect(&name);
    }

    pub fn connect(&mut self, name: &str) {
        self.say_hello(name);
        self.settle();
    }

    fn say_hello(&mut self, name: &str) {
        self.last_link += 1;
        let agent = self.agents.get_mut(name).unwrap();
        (agent.link, agent.next_renewal) = (Some(self.last_link), self.now.monotonic);
        let hello = Hello {
            profile: Some(agent.profile.clone()),
            fences: agent.held.keys().copied().collect(),
            reports: agent.held.values().filter_map(|held| held.unacknowledged.clone()).collect(),
        };
        self.inbox.push((self.last_link, Said::Hello(Box::new(hello))));
    }

    pub fn say(&mut self, name: &str, message: Said) {
        self.inbox.push((self.agents[name].link.unwrap(), message));
        self.settle();
    }

    /// The agent goes on working without a link.
    pub fn disconnect(&mut self, name: &str) {
        if let Some(link) = self.agents.get_mut(name).and_then(|agent| agent.link.take()) {
            self.engine.hang_up(link);
        }
    }

    pub fn kill(&mut self, name: &str) -> Profile {
        self.disconnect(name);
        self.agents.remove(name).unwrap().profile
    }

    pub fn restart(&mut self, name: &str) {
        let mut profile = self.kill(name);
        profile.session.push('+');
        self.add_agent(profile);
    }

    /// The leader is lost with all that it had not committed, and another follows after `outage`.
    pub fn fail_over(&mut self, outage: &str) {
        self.now = Now { wall: self.now.wall + span(outage), monotonic: self.now.monotonic + span(outage) };
        self.term.seed += 1;
        self.inbox.clear();
        self.engine = Engine::new(self.follower.clone(), self.term.clone(), self.now);
        let linked = self.agents.iter().filter(|(_, agent)| agent.link.is_some());
        linked.map(|(name, _)| name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.say_hello(name));
        self.settle();
    }

    /// Moves the wall clock alone.
    pub fn set_clock(&mut self, wall: &str) {
        self.now.wall = time(wall);
        self.settle();
    }

    pub fn pass(&mut self, length: &str) {
        self.pass_micros(span(length));
    }

    pub fn pass_micros(&mut self, length: Micros) {
        let end = self.now.monotonic + length;
        while self.now.monotonic < end {
            let steps = self.agents.values().flat_map(|agent| agent.held.values());
            let step_ends = steps.filter_map(|held| Some(held.executing.as_ref()?.0));
            let renewals = self.agents.values().filter(|agent| agent.link.is_some()).map(|agent| agent.next_renewal);
            let timer = self.engine.next_timer().map(|wait| self.now.monotonic + wait.max(1));
            let wait = step_ends.chain(renewals).chain(timer).fold(end, Micros::min) - self.now.monotonic;
            self.now = Now { wall: self.now.wall + wait, monotonic: self.now.monotonic + wait };
            self.settle();
        }
    }

    /// Runs rounds until nothing more happens at this instant.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            self.let_agents_speak();
            self.engine.advance(self.now);
            std::mem::take(&mut self.inbox).into_iter().for_each(|(link, said)| self.engine.hear(link, said));
            let batch = self.engine.settle();
            if batch.changes.is_empty() && batch.orders.is_empty() {
                assert!(self.follower == *self.engine.state(), "the changes do not reproduce the leader's state");
                return;
            }
            self.writes += usize::from(!batch.changes.is_empty());
            for change in batch.changes {
                self.follower.apply(&change).unwrap();
                match change.action.unwrap() {
                    Action::Put(value) => drop(self.disk.0.insert(change.key, value)),
                    Action::Delete(_) => drop(self.disk.0.remove(&change.key)),
                    Action::DeleteUntil(end) => {
                        self.disk.0.retain(|key, _| !(change.key.clone()..end.clone()).contains(key))
                    }
                }
            }
            batch.orders.into_iter().for_each(|order| self.deliver(order));
            self.invariant.inspect(|check| check(self));
        }
        panic!("the engine never comes to rest");
    }

    fn let_agents_speak(&mut self) {
        for agent in self.agents.values_mut() {
            let mut said = Vec::new();
            if agent.next_renewal <= self.now.monotonic {
                agent.next_renewal = self.now.monotonic + agent.profile.lease.unwrap().seconds * 250_000;
                said.push(Said::Renew(Renew::default()));
            }
            for held in agent.held.values_mut().filter(|held| held.unacknowledged.is_none()) {
                let report = match held.executing.clone() {
                    Some((end, act)) if end <= self.now.monotonic => held.end_step(act.state, self.now.monotonic),
                    _ if held.stopped => held.end_step(StepState::Cancelled, self.now.monotonic),
                    _ => continue,
                };
                said.push(Said::Report(Box::new(report)));
            }
            self.inbox.extend(agent.link.iter().flat_map(|link| said.iter().map(|said| (*link, said.clone()))));
        }
    }

    fn deliver(&mut self, Order { link, message }: Order) {
        let Some(agent) = self.agents.values_mut().find(|agent| agent.link == Some(link)) else { return };
        let fence = match message {
            Ordered::Assignment(assignment) if !agent.held.contains_key(&assignment.fence) => {
                let (fence, step, assignment) = (assignment.fence, assignment.first_step, *assignment);
                agent
                    .held
                    .insert(fence, Held { assignment, step, executing: None, unacknowledged: None, stopped: false });
                fence
            }
            Ordered::Acknowledgement(ack) if ack.last => return drop(agent.held.remove(&ack.fence)),
            Ordered::Acknowledgement(ack) => {
                let Some(held) = agent.held.get_mut(&ack.fence).filter(|held| held.step == ack.step) else { return };
                (held.unacknowledged, held.step) = (None, ack.step + 1);
                ack.fence
            }
            Ordered::Stop(stop) => {
                return agent.held.get_mut(&stop.fence).into_iter().for_each(|held| held.stopped = true);
            }
            Ordered::Rejection(rejection) => {
                agent.link = None;
                return self.rejections.push(rejection.message);
            }
            _ => return,
        };
        let held = agent.held.get_mut(&fence).unwrap();
        if !held.stopped {
            let task = held.assignment.task.as_ref().unwrap();
            let planned = self.plans.get_mut(&task.name).and_then(VecDeque::pop_front);
            let step = &task.steps[held.step as usize - 1];
            let act = planned
                .unwrap_or_else(|| Act::parse(if held.assignment.cleanup { &step.on_stop } else { &step.shell }));
            held.executing = Some((self.now.monotonic + act.length, act));
            let (agent, assignment) = (agent.profile.name.clone(), held.assignment.clone());
            self.starts.push(Start { wall: self.now.wall, agent, step: held.step, assignment });
        }
    }
}
