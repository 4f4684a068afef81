//! A step's processes, as their keeper sees them.

use std::io::{PipeReader, Read};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustix::process::{Pid, Signal, getpid};

use super::channel::Channel;
use super::wire::{Cause, Ended, Launch, News};
use super::{launch, system, tree};
use crate::clock::Moment;

/// How long processes may outlive the first, so that the likes of `> >(tee log)` lose nothing.
const LINGER: Duration = Duration::from_millis(250);
const KILL_RETRY: Duration = Duration::from_millis(10);
const MAX_KILL_RETRY: Duration = Duration::from_secs(1);

pub struct Running {
    first: Pid,
    /// `None` after its end.
    output: Option<PipeReader>,
    pub deadline: Moment,
    /// The end of a grace period, or the next round of killing.
    kill_at: Moment,
    kill_rounds: u32,
    record: Ended,
}

impl Running {
    pub fn start(launch: Launch) -> Result<Self, Ended> {
        let deadline = Moment { nanoseconds: launch.deadline };
        if deadline.has_come() {
            return Err(Ended { cause: Cause::Deadline.into(), ..Ended::default() });
        }
        let (first, output) =
            launch::spawn(&launch).map_err(|launch_error| Ended { launch_error, ..Ended::default() })?;
        Ok(Self {
            first,
            output: Some(output),
            deadline,
            kill_at: Moment::NEVER,
            kill_rounds: 0,
            record: Ended::default(),
        })
    }

    pub fn output(&self) -> Option<&PipeReader> {
        self.output.as_ref()
    }

    /// Blocks unless the output is readable. Returns the number of bytes.
    pub fn forward_output(&mut self, buffer: &mut [u8], channel: &mut Channel) -> usize {
        let length = self.output.as_mut().and_then(|output| output.read(buffer).ok()).unwrap_or_default();
        match length {
            0 => self.output = None,
            _ => channel.queue(News::Output(Bytes::copy_from_slice(&buffer[..length]))),
        }
        length
    }

    /// Returns whether any process is left.
    pub fn reap(&mut self) -> bool {
        system::reap(0, |exit| {
            let record = &mut self.record;
            for time in [exit.usage.ru_utime, exit.usage.ru_stime] {
                record.cpu_microseconds += time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
            }
            record.peak_memory_bytes = record.peak_memory_bytes.max(exit.usage.ru_maxrss as u64 * 1024);
            if exit.process == self.first && record.wait_status.is_none() {
                record.wait_status = Some(exit.wait_status);
                if record.cause() == Cause::Itself {
                    self.kill_at = self.kill_at.min(Moment::now().after(LINGER));
                }
            }
        })
    }

    pub fn stop(&mut self, grace: Duration) {
        self.reap();
        if self.is_undecided() {
            self.record.set_cause(Cause::Stop);
            self.kill_at = Moment::now().after(grace);
            // A process that is stopped acts on TERM only when it continues.
            tree::signal_trees(tree::children(getpid()), &[Signal::TERM, Signal::CONT]);
        }
    }

    pub fn kill_due(&self) -> Moment {
        if self.is_being_killed() { self.kill_at } else { self.kill_at.min(self.deadline) }
    }

    pub fn is_being_killed(&self) -> bool {
        self.kill_rounds > 0
    }

    pub fn kill(&mut self, cause: Cause) {
        if self.is_undecided() {
            self.record.set_cause(cause);
        }
        tree::signal_trees(tree::children(getpid()), &[Signal::KILL]);
        self.kill_rounds = self.kill_rounds.saturating_add(1);
        self.kill_at = Moment::now().after(MAX_KILL_RETRY.min(KILL_RETRY * self.kill_rounds));
    }

    fn is_undecided(&self) -> bool {
        self.record.wait_status.is_none() && self.record.cause() == Cause::Itself
    }

    /// To be called when no process is left.
    pub fn finish(mut self, buffer: &mut [u8], channel: &mut Channel) -> Ended {
        // The pipe may have been handed to an outsider, so its end is not awaited.
        let mut unread = self.output().and_then(|output| rustix::io::ioctl_fionread(output).ok()).unwrap_or_default();
        while unread > 0 && self.output.is_some() {
            unread = unread.saturating_sub(self.forward_output(buffer, channel) as u64);
        }
        // A success in the instant before KILL is real. After TERM it may only be the work of a trap.
        if self.record.cause() != Cause::Stop && self.record.wait_status == Some(0) {
            self.record.set_cause(Cause::Itself);
        }
        Ended { end_time: Some(SystemTime::now().into()), ..self.record }
    }
}
