//! The end of each seed: all faults stop, and every task must run again.

use quoron_engine::time::{Micros, SECOND};
use quoron_proto::v1::DrainAgentRequest;

use crate::check::ensure;
use crate::client::Edit;
use crate::leader::SERVERS;
use crate::world::{Verdict, World, trace};
use crate::{host, tasks};

/// For each stage. It is longer than the longest wait before a clean-up is tried again.
const PATIENCE: Micros = 120 * SECOND;
const GLANCE: Micros = SECOND / 4;

impl World {
    pub fn heal(&mut self) -> Verdict {
        trace!(self, "all is healed");
        (self.climate.healed, self.cluster.trap) = (true, None);
        (0..SERVERS).for_each(|server| self.set_clock(server, 0));
        self.await_answers()?;
        // A copy of a request that was refused may still be on its way, and must not undo what follows.
        self.requests.iter_mut().for_each(|request| request.is_outdated = true);
        let names: Vec<_> = (0..self.climate.tasks).map(tasks::name).collect();
        for task in names.iter().cloned().chain([String::new()]) {
            self.request(Edit::Pause { task, paused: false });
        }
        for name in (0..self.hosts.len()).map(host::name) {
            self.request(Edit::Drain(DrainAgentRequest { name, undo: true, ..Default::default() }));
        }
        self.switch_all(&names, true)?;

        let since = self.now;
        self.wait_for(|world| {
            let idle = world.record.idle_task(since)?;
            // What began before the healing may still fail, and hold its task.
            let is_held = |name: &&String| world.status(name).is_some_and(|status| status.held_by_run != 0);
            for task in names.iter().filter(is_held).cloned().collect::<Vec<_>>() {
                world.request(Edit::Switch { task, active: true });
            }
            Some(format!("{idle} does not succeed again: {:?}", world.status(&idle)))
        })?;

        self.switch_all(&names, false)?;
        self.wait_for(|world| {
            let mut statuses = names.iter().filter_map(|name| Some((name, world.status(name)?)));
            let busy = statuses.find(|(_, status)| status.running + status.queued > 0);
            let executing = world.work.executing.keys().next().map(|step| format!("{step:?} still executes"));
            busy.map(|(name, status)| format!("{name} does not come to rest: {status:?}")).or(executing)
        })?;
        names.iter().try_for_each(|name| self.audit(name))
    }

    fn switch_all(&mut self, names: &[String], active: bool) -> Verdict {
        names.iter().cloned().for_each(|task| self.request(Edit::Switch { task, active }));
        self.await_answers()
    }

    pub fn await_answers(&mut self) -> Verdict {
        self.wait_for(|world| {
            let open = world.requests.iter().position(|request| !request.is_answered && !request.is_outdated);
            open.map(|request| format!("request {request} gets no answer"))
        })
    }

    /// Lets time pass until nothing is `lacking`.
    fn wait_for(&mut self, mut lacking: impl FnMut(&mut Self) -> Option<String>) -> Verdict {
        let end = self.now + PATIENCE;
        while let Some(lack) = lacking(self) {
            ensure!(self.now < end, "progress: {lack}");
            self.pass(GLANCE)?;
        }
        Ok(())
    }
}
