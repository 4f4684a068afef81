//! The keeper process: it runs one step at a time for the agent.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::getpid;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::cgroup::Cgroup;
use super::channel::Channel;
use super::running::Running;
use super::supervisor::Post;
use super::system::{self, ChildEvents};
use super::wire::{Cause, Ended, News, Order, Ready};
use crate::clock::Moment;

const BUFFER_BYTES: usize = 64 * 1024;

struct Keeper<'a> {
    channel: Channel,
    /// `None` once the watchdog has died.
    lifeline: Option<&'a PipeReader>,
    child_events: ChildEvents,
    timer: OwnedFd,
    cgroup: Option<Cgroup>,
    step: Option<Running>,
    retires: bool,
    buffer: Vec<u8>,
}

pub fn run(post: Post, lifeline: &PipeReader) -> io::Result<()> {
    let mut keeper = Keeper {
        channel: Channel::new(post.socket),
        lifeline: Some(lifeline),
        child_events: system::become_reaper(c"step-keeper")?,
        timer: rustix::time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?,
        cgroup: post.cgroup,
        step: None,
        retires: false,
        buffer: vec![0; BUFFER_BYTES],
    };
    let cgroup = keeper.cgroup.as_ref().and_then(|cgroup| cgroup.path.to_str()).map(String::from);
    let birth = super::tree::birth(getpid()).unwrap_or_default();
    keeper.channel.queue(News::Ready(Ready { process: getpid().as_raw_pid(), cgroup, birth }));
    loop {
        keeper.channel.flush();
        keeper.retires |= keeper.is_abandoned();
        if keeper.retires && keeper.step.is_none() && keeper.channel.is_flushed() {
            return Ok(());
        }
        keeper.wait()?;
        keeper.obey();
        keeper.tend_step();
    }
}

impl Keeper<'_> {
    fn is_abandoned(&self) -> bool {
        self.channel.is_closed || self.lifeline.is_none()
    }

    /// Sleeps until something happens, and takes in what has arrived.
    fn wait(&mut self) -> io::Result<()> {
        let is_unheeded = self.is_abandoned() && self.step.as_ref().is_some_and(|step| !step.is_being_killed());
        if is_unheeded {
            return Ok(());
        }
        self.set_timer(self.step.as_ref().map_or(Moment::NEVER, Running::kill_due))?;
        let is_flushed = self.channel.is_flushed();
        let channel_events = if is_flushed { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        // The step waits for a slow agent, so that memory stays flat.
        let output = self.step.as_ref().and_then(Running::output).filter(|_| is_flushed);
        let sources = [
            ((!self.channel.is_closed).then(|| self.channel.as_fd()), channel_events),
            (self.lifeline.map(AsFd::as_fd), PollFlags::IN),
            (output.map(AsFd::as_fd), PollFlags::IN),
            (Some(self.child_events.as_fd()), PollFlags::IN),
        ];
        // The timer stands in for each source that is not watched.
        let timer = || PollFd::new(&self.timer, PollFlags::IN);
        let mut polled = [timer(), timer(), timer(), timer(), timer()];
        for (slot, (source, events)) in polled.iter_mut().zip(sources) {
            if let Some(source) = source {
                *slot = PollFd::from_borrowed_fd(source, events);
            }
        }
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let [has_orders, watchdog_died, has_output, has_child_events] =
            std::array::from_fn(|place| sources[place].0.is_some() && !polled[place].revents().is_empty());

        if has_orders {
            self.channel.fill(&mut self.buffer);
        }
        if watchdog_died {
            self.lifeline = None;
        }
        if has_output && let Some(step) = &mut self.step {
            step.forward_output(&mut self.buffer, &mut self.channel);
        }
        if has_child_events {
            self.child_events.clear();
        }
        Ok(())
    }

    fn set_timer(&self, due: Moment) -> io::Result<()> {
        // Zero turns the timer off.
        let nanoseconds = if due == Moment::NEVER { 0 } else { due.nanoseconds.max(1) };
        let it_value = Duration::from_nanos(nanoseconds).try_into().map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
        Ok(())
    }

    fn obey(&mut self) {
        while let Some(order) = self.channel.next_order() {
            match (order, &mut self.step) {
                (Order::Launch(launch), None) if self.lifeline.is_some() => match Running::start(*launch) {
                    Ok(step) => self.step = Some(step),
                    Err(ended) => self.announce(ended),
                },
                (Order::Deadline(nanoseconds), Some(step)) => step.deadline = Moment { nanoseconds },
                (Order::Stop(grace), Some(step)) => step.stop(quoron_proto::time::duration(Some(grace))),
                // It crossed the news of its step's end.
                _ => {}
            }
        }
    }

    fn tend_step(&mut self) {
        let is_abandoned = self.is_abandoned();
        let Some(mut step) = self.step.take() else { return };
        if !step.reap() {
            let ended = step.finish(&mut self.buffer, &mut self.channel);
            return self.announce(ended);
        }
        if step.kill_due().has_come() || (is_abandoned && !step.is_being_killed()) {
            // Signals were not enough. The keeper steps out of the cgroup, and so cannot serve another step.
            if step.is_being_killed()
                && let Some(cgroup) = self.cgroup.take_if(|cgroup| cgroup.leave().is_ok())
            {
                cgroup.kill();
                self.retires = true;
            }
            step.kill(if is_abandoned { Cause::Abandoned } else { Cause::Deadline });
        }
        self.step = Some(step);
    }

    fn announce(&mut self, ended: Ended) {
        self.channel.queue(News::Ended(Ended { keeper_retires: self.retires || self.is_abandoned(), ..ended }));
    }
}
