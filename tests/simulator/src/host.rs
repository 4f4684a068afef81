//! An agent's host, and the process on it that runs the real session.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::future::BoxFuture;
use quoron_agent::simulation::{Moment, SavedReports, poll_at, session};
use quoron_engine::time::Micros;
use quoron_proto::agent::Profile;
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::quantity::{CPU, ONE};
use quoron_proto::time::proto_duration;
use tokio_util::sync::CancellationToken;

use crate::check::Renewals;
use crate::machine::{Wish, Wishes};
use crate::world::{Verdict, World, trace};

const STOP_WAIT: Duration = Duration::from_secs(1);
/// The agents' clocks count from their hosts' boot, which lies this many microseconds back.
const UPTIME: Micros = 1_000_000_000;

pub struct Host {
    pub profile: Profile,
    /// Counts its processes.
    pub life: u32,
    pub process: Option<Process>,
    /// The newest link.
    pub link: Option<usize>,
    /// While it is frozen: what has arrived, and on which link.
    pub unread: Option<Vec<(usize, Option<Ordered>)>>,
    /// Until then nothing gets out, or in.
    pub mute_until: Micros,
    pub deaf_until: Micros,
    pub renewals: Renewals,
    saved: SavedReports,
}

pub struct Process {
    pub shutdown: CancellationToken,
    session: BoxFuture<'static, ()>,
    tasks: Vec<BoxFuture<'static, ()>>,
    wishes: Wishes,
    woken: Arc<Flag>,
    /// When it is next polled, at the latest.
    alarm: Micros,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn name(index: usize) -> String {
    format!("agent-{index}")
}

/// The true time at which a moment has come.
pub fn true_time(moment: Moment) -> Micros {
    moment.nanoseconds.div_ceil(1000) as Micros - UPTIME
}

impl Host {
    pub fn draw(index: usize, random: &mut Rng) -> Self {
        let profile = Profile {
            name: name(index),
            instance: format!("folder-{index}"),
            host: format!("host-{}", random.usize(..=index)),
            lease: Some(proto_duration(Duration::from_secs(random.u64(2..=4)))),
            datasources: vec!["default".to_owned()],
            capacity: [(CPU.to_owned(), random.u64(2..=3) * ONE)].into(),
            ..Profile::default()
        };
        let (renewals, saved) = Default::default();
        Self {
            profile,
            life: 0,
            process: None,
            link: None,
            unread: None,
            mute_until: 0,
            deaf_until: 0,
            renewals,
            saved,
        }
    }
}

impl Process {
    /// Polls every task until none has woken another. Returns whether the session has ended.
    fn poll(&mut self) -> bool {
        let waker = Waker::from(self.woken.clone());
        let context = &mut Context::from_waker(&waker);
        loop {
            self.woken.0.store(false, Ordering::Relaxed);
            self.tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
            if self.session.as_mut().poll(context).is_ready() {
                return true;
            } else if !self.woken.0.load(Ordering::Relaxed) {
                return false;
            }
        }
    }
}

impl World {
    pub fn start_agent(&mut self, agent: usize) -> Verdict {
        let host = &mut self.hosts[agent];
        if host.process.is_some() {
            return Ok(());
        }
        (host.life, host.renewals) = (host.life + 1, Renewals::default());
        host.profile.session = format!("session-{}", host.life);
        trace!(self, "agent-{agent} starts {}: lease {:?}", host.profile.session, host.profile.lease);
        let (wishes, shutdown) = (Wishes::default(), CancellationToken::new());
        let (profile, machine) = (host.profile.clone(), Arc::new(wishes.clone()));
        let session = session(profile, STOP_WAIT, machine, wishes.clone(), &mut host.saved, shutdown.clone());
        host.process = Some(Process { shutdown, session, tasks: Vec::new(), wishes, woken: Arc::default(), alarm: -1 });
        self.poll_agent(agent)
    }

    pub fn poll_agent(&mut self, agent: usize) -> Verdict {
        let (now, host) = (self.now, &mut self.hosts[agent]);
        let Some(process) = host.process.as_mut().filter(|_| host.unread.is_none()) else { return Ok(()) };
        if self.random.bool() {
            host.saved.write();
        }
        let mut has_ended = false;
        let moment = Moment { nanoseconds: (UPTIME + now) as u64 * 1000 };
        let alarm = true_time(poll_at(moment, || has_ended = process.poll()));
        let wishes = process.wishes.take();
        if process.alarm <= now || alarm < process.alarm {
            process.alarm = alarm;
            self.at(alarm, move |world| match &world.hosts[agent].process {
                Some(process) if process.alarm == alarm => world.poll_agent(agent),
                _ => Ok(()),
            });
        }
        self.take_from_agent(agent);
        if has_ended {
            self.hosts[agent].saved.write();
            return self.end_agent(agent);
        }
        let mut has_new_task = false;
        for wish in wishes {
            match wish {
                Wish::Spawn(task) => {
                    has_new_task = true;
                    self.hosts[agent].process.as_mut().expect("it has just been polled").tasks.push(task);
                }
                Wish::Dial(reply) => self.dial(agent, reply),
                Wish::Launch { fence, step, deadline, reply } => {
                    self.launch(agent, fence, step, true_time(deadline), reply)?;
                }
                Wish::Deadline { fence, deadline } => self.set_deadline(fence, true_time(deadline)),
                Wish::Stop { fence, reason } => self.stop_step(fence, reason)?,
            }
        }
        if has_new_task { self.poll_agent(agent) } else { Ok(()) }
    }

    /// The process is gone, and is started again sooner or later.
    pub fn end_agent(&mut self, agent: usize) -> Verdict {
        trace!(self, "agent-{agent} is gone");
        (self.hosts[agent].process, self.hosts[agent].unread) = (None, None);
        self.take_from_agent(agent);
        let longest = if self.unlucky(2) { 8000 } else { 300 };
        let pause = self.milliseconds(1..longest);
        self.after(pause, move |world| world.start_agent(agent));
        self.abandon_steps(agent)
    }

    pub fn thaw_agent(&mut self, agent: usize) -> Verdict {
        let Some(unread) = self.hosts[agent].unread.take() else { return Ok(()) };
        trace!(self, "agent-{agent} thaws");
        unread.into_iter().try_for_each(|(link, order)| self.deliver(link, order))?;
        self.poll_agent(agent)
    }
}
