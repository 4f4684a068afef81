//! The real engine on a virtual clock, with agents that only let time pass.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::agent::{Assignment, Hello, Profile, Renew, Report};
use quoron_proto::internal::Usage;
use quoron_proto::keyword;
use quoron_proto::v1::{
    ApplyTasksRequest, Event, EventKind, PolicyCost, Run, RunState, RunTasksRequest, Settings, Step, StepResult,
    StepState, Task, UpdateSettingsRequest,
};

use crate::limits::{MAX_DURATION, MAX_SIMULATED_RECORDS};
use crate::refusal::{Reason, Refusal};
use crate::time::{Micros, Now, date_time, micros, proto_length, span, stamp};
use crate::{Engine, Envelope, LinkId, Order, State, Term, validate};

/// Longer than any simulation, so that no agent ever renews.
const LEASE: Micros = 1000 * MAX_DURATION;

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// Of a task's steps only their number matters: each run is one stretch of time, and succeeds unless it times out.
    pub tasks: ApplyTasksRequest,
    /// Names, labels and capacities. A task that none of them matches never starts.
    pub agents: Vec<Profile>,
    pub concurrent: Option<u32>,
    /// Fires after `start` and up to `end` are taken; the runs that they lead to are followed to their ends.
    pub start: Micros,
    pub end: Micros,
    /// By task: the length of the run of each fire, or of each run if it has no schedule, round and round.
    pub lengths: BTreeMap<String, Vec<Micros>>,
    pub default_length: Micros,
    /// Whether the engine knows the mean lengths from the start, as a cluster that has run them does.
    pub is_learned: bool,
    /// Tasks to run by hand at the start, with their branches.
    pub run: Vec<String>,
}

/// Ended runs and dropped fires, in the order in which they were recorded.
pub struct Trace(pub Vec<Run>);

struct Simulation<'a> {
    scenario: &'a Scenario,
    engine: Engine,
    now: Now,
    executing: HashMap<u64, (LinkId, StepResult)>,
    ends: BTreeSet<(Micros, u64)>,
    inbox: Vec<(LinkId, Said)>,
    records: Vec<Run>,
}

/// Hears again and again what share of the work is done, from 0 to 1.
pub type Progress<'a> = &'a mut dyn FnMut(f64);

pub fn simulate(scenario: &Scenario, progress: Progress) -> Result<Trace, Refusal> {
    let now = Now { wall: scenario.start, monotonic: 0 };
    let engine = Engine::new(State::default(), Term::default(), now);
    let (executing, ends, inbox, records) = Default::default();
    let mut simulation = Simulation { scenario, engine, now, executing, ends, inbox, records };
    simulation.prepare()?;
    let mut takes_fires = true;
    loop {
        simulation.settle();
        if simulation.records.len() > MAX_SIMULATED_RECORDS {
            let message = format!("the simulation is past the limit of {MAX_SIMULATED_RECORDS} runs; shorten it");
            return Err(Refusal::new(Reason::LimitReached, message));
        }
        let wall = simulation.now.wall;
        progress(((wall - scenario.start) as f64 / (scenario.end - scenario.start).max(1) as f64).min(1.0));
        if takes_fires && wall >= scenario.end {
            takes_fires = false;
            simulation.engine.request(Envelope::default(), |draft| {
                draft.end_schedules();
                Ok(())
            })?;
        }
        let timer =
            simulation.engine.next_timer().map(|wait| wall + wait.max(1)).filter(|time| *time < scenario.start + LEASE);
        let step_end = simulation.ends.first().map(|(end, _)| *end);
        let Some(next) = [timer, step_end, takes_fires.then_some(scenario.end)].into_iter().flatten().min() else {
            return Ok(Trace(simulation.records));
        };
        simulation.now = Now { wall: next, monotonic: next - scenario.start };
    }
}

impl Simulation<'_> {
    fn prepare(&mut self) -> Result<(), Refusal> {
        let scenario = self.scenario;
        for (link, agent) in (0..).zip(&scenario.agents) {
            let profile = Profile { instance: agent.name.clone(), lease: proto_length(LEASE), ..agent.clone() };
            self.engine.hear(link, Said::Hello(Box::new(Hello { profile: Some(profile), ..Hello::default() })));
            self.engine.hear(link, Said::Renew(Renew::default()));
        }
        // Nobody reads the journal, and a sweep would only keep the clock going.
        let settings =
            Settings { concurrent: scenario.concurrent, log_truncate_period: proto_length(0), ..Settings::default() };
        let settings = UpdateSettingsRequest { settings: Some(settings), ..UpdateSettingsRequest::default() };
        let tasks = scenario.tasks.tasks.iter().map(bare).collect();
        let tasks =
            validate::apply(ApplyTasksRequest { tasks, pools: scenario.tasks.pools.clone(), ..Default::default() })?;
        self.engine.request(Envelope::default(), |draft| {
            draft.update_settings(&settings)?;
            draft.takes_spent_schedules = true;
            draft.apply_tasks(tasks)?;
            for (name, lengths) in
                scenario.lengths.iter().filter(|(_, lengths)| scenario.is_learned && !lengths.is_empty())
            {
                let length_micros = lengths.iter().sum::<Micros>() / lengths.len() as Micros;
                draft.learn(draft.state.find(name)?, Usage { length_micros, millicores: 1000, memory_bytes: 0 });
            }
            Ok(())
        })?;
        if !scenario.run.is_empty() {
            let run = RunTasksRequest { names: scenario.run.clone(), force: true, ..RunTasksRequest::default() };
            self.engine.request(Envelope::default(), |draft| draft.run_tasks(&run))?;
        }
        Ok(())
    }

    /// Runs rounds until nothing more happens at this instant.
    fn settle(&mut self) {
        loop {
            while let Some((_, fence)) = self.ends.first().copied().filter(|(end, _)| *end <= self.now.wall) {
                self.report(fence, None);
            }
            self.engine.advance(self.now);
            std::mem::take(&mut self.inbox).into_iter().for_each(|(link, said)| self.engine.hear(link, said));
            let batch = self.engine.settle();
            let is_record = |event: &Event| matches!(event.kind(), EventKind::RunEnded | EventKind::FiresDropped);
            let records = batch.events.into_iter().filter(is_record);
            self.records.extend(records.map(|event| Run { task: event.task, ..event.run.unwrap_or_default() }));
            for Order { link, message } in batch.orders {
                match message {
                    Ordered::Assignment(assignment) => self.begin(link, &assignment),
                    Ordered::Stop(stop) => self.report(stop.fence, Some(StepState::Cancelled)),
                    _ => {}
                }
            }
            if self.inbox.is_empty() && self.ends.first().is_none_or(|(end, _)| *end > self.now.wall) {
                return;
            }
        }
    }

    fn begin(&mut self, link: LinkId, assignment: &Assignment) {
        let Some(task) = &assignment.task else { return };
        let lengths = self.scenario.lengths.get(&task.name).filter(|lengths| !lengths.is_empty());
        let length = lengths
            .map_or(self.scenario.default_length, |lengths| lengths[self.place(task, assignment) % lengths.len()]);
        let limit = task.timeout.map(|_| span(task.timeout)).filter(|limit| *limit < length);
        let end = self.now.wall + limit.unwrap_or(length);
        let result = StepResult {
            step: 1,
            state: if limit.is_some() { StepState::TimedOut } else { StepState::Succeeded }.into(),
            start_time: Some(stamp(self.now.wall)),
            end_time: Some(stamp(end)),
            cpu_time: proto_length(end - self.now.wall),
            ..StepResult::default()
        };
        self.executing.insert(assignment.fence, (link, result));
        self.ends.insert((end, assignment.fence));
    }

    /// A fire keeps its length under every policy, whatever became of those before it.
    fn place(&self, task: &Task, assignment: &Assignment) -> usize {
        let state = self.engine.state();
        let schedule = state.names.get(task.name.as_str()).and_then(|id| state.tasks[id].schedule());
        let (start, fire) = (date_time(self.scenario.start), date_time(micros(assignment.scheduled_time)));
        let count = schedule
            .map_or(assignment.number, |schedule| schedule.fires_between(start, fire).map_or(1, |fires| fires.count));
        count as usize - 1
    }

    fn report(&mut self, fence: u64, instead: Option<StepState>) {
        let Some((link, mut result)) = self.executing.remove(&fence) else { return };
        self.ends.remove(&(micros(result.end_time), fence));
        result.state = instead.map_or(result.state, Into::into);
        self.inbox.push((link, Said::Report(Box::new(Report { fence, result: Some(result) }))));
    }
}

/// A task without what no virtual agent has, and without what would only keep the clock going.
fn bare(task: &Task) -> Task {
    let step_limits: Option<Micros> = task.steps.iter().map(|step| step.timeout.map(|_| span(step.timeout))).sum();
    let timeout = step_limits.into_iter().chain(task.timeout.map(|_| span(task.timeout))).min();
    Task {
        steps: vec![Step { shell: "true".to_owned(), ..Step::default() }],
        timeout: timeout.and_then(|limit| proto_length(limit.clamp(1000, MAX_DURATION))),
        notify: Vec::new(),
        deadline: String::new(),
        etag: String::new(),
        ..task.clone()
    }
}

impl Trace {
    /// The runs that `scenario.run` led to. They share its time, and every fire comes later.
    pub fn requested(&self, scenario: &Scenario) -> Trace {
        Trace(self.0.iter().filter(|run| micros(run.scheduled_time) == scenario.start).cloned().collect())
    }

    /// What came of one task's fires or, without a name, of all.
    pub fn cost(&self, task: Option<&str>) -> PolicyCost {
        let records = || self.0.iter().filter(|run| task.is_none_or(|name| run.task == name));
        let mut ran: Vec<&Run> = records().filter(|run| run.start_time.is_some()).collect();
        ran.sort_by_key(|run| (&run.task, micros(run.start_time)));
        let mut beside = 0;
        for runs in ran.chunk_by(|one, other| one.task == other.task) {
            let mut busy_until = Micros::MIN;
            for (place, run) in runs.iter().enumerate() {
                let meets_next = runs.get(place + 1).is_some_and(|next| micros(next.start_time) < micros(run.end_time));
                beside += u32::from(meets_next || micros(run.start_time) < busy_until);
                busy_until = busy_until.max(micros(run.end_time));
            }
        }
        PolicyCost {
            policy: String::new(),
            ran: ran.len() as u32,
            ran_beside_another: beside,
            dropped: records().filter_map(|run| run.dropped).map(|fires| fires.count).sum(),
            replaced: records().filter(|run| run.state() == RunState::Replaced).count() as u32,
            longest_delay: ran
                .iter()
                .map(|run| micros(run.start_time) - micros(run.scheduled_time))
                .max()
                .and_then(proto_length),
            last_end_time: ran.iter().map(|run| micros(run.end_time)).max().map(stamp),
        }
    }
}

/// The scenario under each overlap policy in turn, given to one task or, without a name, to all that have a schedule.
pub fn compare_policies(
    scenario: &Scenario,
    task: Option<&str>,
    progress: Progress,
) -> Result<Vec<(PolicyCost, Trace)>, Refusal> {
    use quoron_proto::v1::Overlap::{Allow, Coalesce, Queue, Replace, Skip};

    let policies = [Coalesce, Skip, Queue, Replace, Allow];
    let under = |(done, overlap)| {
        let mut scenario = scenario.clone();
        for chosen in
            scenario.tasks.tasks.iter_mut().filter(|it| task.map_or(!it.schedule.is_empty(), |name| it.name == name))
        {
            chosen.max_parallel = if overlap == Allow { chosen.max_parallel } else { 0 };
            chosen.set_overlap(overlap);
        }
        let trace = simulate(&scenario, &mut |share| progress((done as f64 + share) / policies.len() as f64))?;
        Ok((PolicyCost { policy: keyword(overlap), ..trace.cost(task) }, trace))
    };
    policies.into_iter().enumerate().map(under).collect()
}
