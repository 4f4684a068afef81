//! A trial from start to end: faults under load, then healing, then the verdict.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use quoron_client::Client;
use quoron_proto::v1::{ChangeTasksRequest, Overlap, Task, TaskAction};
use quoron_tests::{PATIENCE, SECRET};

use crate::callers::Caller;
use crate::history::{History, micros, now};
use crate::inject::inject;
use crate::outside::{Outside, within};
use crate::plan::{self, Fault, Kind};
use crate::rig::{NAMES, Rig};
use crate::traffic::Traffic;
use crate::{Failure, Report, Settings, check, evidence, load};

const CALLERS: u64 = 3;
/// Between rounds, so that work is under way when the next begins.
const CALM: Duration = Duration::from_millis(250);
const POLL_PAUSE: Duration = Duration::from_millis(200);
const STATUS_PATIENCE: Duration = Duration::from_secs(3);
/// Only a cluster that cannot make the traffic takes this many.
const MOST_ENCORES: u64 = 50;
const PROGRESS_EVERY_FAULTS: usize = 100;

struct Trial<'a> {
    settings: &'a Settings,
    rig: Rig,
    outside: &'a Outside,
    servers: Vec<Client>,
    history: History,
    injected: BTreeMap<Kind, usize>,
    diary: File,
}

pub fn run(settings: &Settings) -> Result<Report, Failure> {
    let (began, rig) = (Instant::now(), Rig::new(settings));
    let (outside, folder) = (Outside::new(rig.cluster.addresses()), rig.cluster.sandbox.path(""));
    let mut trial = Trial {
        settings,
        diary: File::create(folder.join("faults.log")).expect("the sandbox is writable"),
        rig,
        servers: outside.clients(Some(SECRET)),
        outside: &outside,
        history: History::default(),
        injected: BTreeMap::new(),
    };
    let outcome = thread::scope(|scope| {
        // The shared harness panics, and has then printed why.
        let outcome = catch_unwind(AssertUnwindSafe(|| trial.conduct(scope)));
        outside.abandon();
        outcome.unwrap_or_else(|_| Err(anyhow!("the harness panicked")))
    });
    trial.note_outside();
    let (history, faults) = (&trial.history, trial.injected.values().sum());
    let broken = check::everything(history);
    let traffic = Traffic::of(history);
    let obstacle = outcome.and_then(|()| traffic.suffices_for(faults)).err().map(|error| format!("{error:#}"));
    if broken.is_empty() && obstacle.is_none() {
        trial.rig.cluster.sandbox.keep(false);
        return Ok(Report { seed: settings.seed, time: began.elapsed(), injected: trial.injected, traffic });
    }
    trial.rig.cluster.sandbox.write("history.txt", &format!("{history:#?}"));
    trial.rig.cluster.sandbox.write("postgres.log", &trial.rig.database.sandbox.read("postgres.log"));
    Err(Failure { seed: settings.seed, folder, broken, obstacle })
}

impl<'a> Trial<'a> {
    fn conduct<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) -> Result<()> {
        let (outside, &Settings { seed, faults, lease, .. }) = (self.outside, self.settings);
        self.settle()?;
        self.rig.restart_as_members()?;
        self.settle()?;
        self.history.applied = load::apply(&self.rig.cluster, &self.rig.database)?;
        scope.spawn(move || outside.watch_the_leader());
        scope.spawn(move || outside.probe(seed));
        let callers: Vec<_> =
            (1..=CALLERS).map(|it| scope.spawn(move || Caller::new(outside, it, seed).work())).collect();

        for round in plan::rounds(seed, faults, &self.settings.kinds, lease) {
            self.play(scope, &round)?;
        }
        for encore in (0..MOST_ENCORES).take_while(|_| self.settings.awaits_traffic) {
            self.gather()?;
            if Traffic::of(&self.history).suffices_for(self.injected.values().sum()).is_ok() {
                break;
            }
            self.play(scope, &plan::encore(seed.wrapping_add(encore)))?;
        }

        self.demand_progress()?;
        outside.end();
        self.rig.until("the callers' last answers", |_| callers.iter().all(ScopedJoinHandle::is_finished))?;
        self.wind_down()?;
        self.gather()?;
        self.history.is_complete = true;
        let panicked = (0..NAMES.len()).find(|index| self.rig.process(*index).log().contains("panicked"));
        panicked.map_or(Ok(()), |index| Err(anyhow!("{} has panicked", NAMES[index])))
    }

    fn play<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>, round: &[Fault]) -> Result<()> {
        let (began, outside, mut errands) = (Instant::now() + CALM, self.outside, Vec::new());
        for fault in round {
            self.rig.until("a fault's time", |_| Instant::now() >= began + fault.start)?;
            let (time, leader) = (Utc::now(), outside.leader.lock().clone());
            let (victim, errand) = inject(&mut self.rig, fault, &leader)?;
            writeln!(self.diary, "{time:?} {} of {victim} for {:?}; {leader} has led", fault.kind, fault.length)?;
            let client = self.rig.cluster.client();
            errands.extend(errand.map(|errand| scope.spawn(move || errand.insist(&client, outside))));
            *self.injected.entry(fault.kind).or_default() += 1;
            let count: usize = self.injected.values().sum();
            if count.is_multiple_of(PROGRESS_EVERY_FAULTS) {
                eprintln!("{count} of {} faults", self.settings.faults);
            }
        }
        self.rig.until("the faults to end", |rig| rig.troubles.is_empty())?;
        writeln!(self.diary, "{:?} healed", Utc::now())?;
        self.rig.await_database();
        self.rig.until("a transfer or removal", |_| errands.iter().all(ScopedJoinHandle::is_finished))?;
        if let Some(removed) = self.rig.leaving {
            self.rig.members.remove(&removed);
            self.rig.enforce()?;
            self.rig.wipe(removed)?;
            self.rig.leaving = None;
        }
        self.settle()?;
        writeln!(self.diary, "{:?} settled", Utc::now())?;
        self.note_outside();
        ensure!(check::answers(&self.history).is_empty(), "the trial was cut short");
        Ok(())
    }

    /// Waits until each member itself answers that all of them vote. A wiped one's old self cannot say that.
    fn settle(&mut self) -> Result<()> {
        let members: Vec<_> = self.rig.members.iter().map(|index| NAMES[*index]).collect();
        for index in self.rig.members.clone() {
            self.rig.until(&format!("{} to be one of the voters {members:?}", NAMES[index]), |_| {
                let status = within(STATUS_PATIENCE, self.servers[index].get_cluster(Default::default()));
                let servers = status.and_then(Result::ok).map_or_default(|status| status.servers);
                let is_sound = |name: &&str| servers.iter().any(|it| it.name == *name && it.voter && it.reachable);
                servers.len() == members.len() && members.iter().all(is_sound)
            })?;
        }
        Ok(())
    }

    /// Every task must complete a run that was due after the last fault.
    fn demand_progress(&mut self) -> Result<()> {
        let healed = now();
        self.history.healed = healed;
        let applied: Vec<_> = self.history.applied.keys().cloned().collect();
        self.await_tasks("to complete a new run", |task| {
            let status = task.status.clone().unwrap_or_default();
            // On a slow machine each of its runs may be replaced.
            let started = status.last_run.filter(|_| task.overlap() == Overlap::Replace).and_then(|run| run.start_time);
            !applied.contains(&task.name) || micros(started.or(status.last_success_time)) > Some(healed)
        })
    }

    fn wind_down(&mut self) -> Result<()> {
        let scheduled = self.history.applied.iter().filter(|(_, fires)| fires.is_some());
        let names = scheduled.map(|(name, _)| name.clone()).collect();
        let request = ChangeTasksRequest { action: TaskAction::Deactivate.into(), names, ..Default::default() };
        self.rig.cluster.call(|client| client.change_tasks(request)).context("deactivating the schedules")?;
        self.await_tasks("to end their runs", |task| task.status.as_ref().is_some_and(|it| it.running + it.queued == 0))
    }

    /// Patience counts from the last task that got there, as a slow machine has a backlog.
    fn await_tasks(&mut self, what: &str, condition: impl Fn(&Task) -> bool) -> Result<()> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            self.rig.enforce()?;
            let tasks = self.rig.cluster.tasks();
            let behind: Vec<_> = tasks.iter().filter(|task| !condition(task)).map(|task| &task.name).collect();
            if behind.is_empty() {
                return Ok(());
            } else if behind.len() < fewest {
                (fewest, since) = (behind.len(), Instant::now());
            }
            if since.elapsed() > PATIENCE {
                self.gather()?;
                return Err(anyhow!("no progress: gave up waiting for {behind:?} {what}"));
            }
            thread::sleep(POLL_PAUSE);
        }
    }

    fn note_outside(&mut self) {
        self.history.calls.append(&mut self.outside.calls.lock());
        self.history.elections.append(&mut self.outside.elections.lock());
        self.history.probes = self.outside.probes.lock().clone();
    }

    fn gather(&mut self) -> Result<()> {
        self.note_outside();
        evidence::gather(&self.rig, self.settings.lease, &mut self.history)
    }
}
