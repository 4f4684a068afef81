//! The watchdog process. Its standard input is a socket from the agent, and its standard output the folder's lock.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSliceMut, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};

use super::cgroup::{Cgroup, Root};
use super::channel::Channel;
use super::system::{self, ChildEvents};
use super::wire::{Ended, News};
use super::{keeper, tree};

const KILL_RETRY: Duration = Duration::from_millis(5);

/// What a keeper is given.
pub struct Post {
    /// The watchdog holds a copy, so the agent sees it close only when a dead keeper's step is gone too.
    pub socket: OwnedFd,
    pub cgroup: Option<Cgroup>,
}

struct Supervisor {
    agent: OwnedFd,
    child_events: ChildEvents,
    root: Option<Root>,
    /// Closes with this process, which tells the keepers.
    _lifeline: PipeWriter,
    keepers: HashMap<Pid, Post>,
    vacated: Vec<Post>,
    forks: u64,
}

/// Returns in the watchdog when the agent and all steps are gone, and in each keeper when its work is over.
pub fn run(cgroup_name: Option<&OsStr>) -> io::Result<()> {
    system::catch_signals()?;
    system::close_inherited()?;
    let child_events = system::become_reaper(c"step-watchdog")?;
    let agent = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let file_limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit });
    let (lifeline, _lifeline): (PipeReader, _) = io::pipe()?;
    let root = cgroup_name.and_then(Root::create);
    let (keepers, vacated) = Default::default();
    let mut supervisor = Supervisor { agent, child_events, root, _lifeline, keepers, vacated, forks: 0 };
    match supervisor.serve() {
        Ok(Some(post)) => {
            drop(supervisor);
            setrlimit(Resource::Nofile, file_limit)?;
            keeper::run(post, &lifeline)
        }
        outcome => {
            supervisor.kill_everything();
            outcome.map(drop)
        }
    }
}

impl Supervisor {
    /// Returns a post in a new keeper, and `None` in the watchdog when the agent has gone.
    fn serve(&mut self) -> io::Result<Option<Post>> {
        loop {
            let mut sources = [PollFd::new(&self.agent, PollFlags::IN), PollFd::new(&self.child_events, PollFlags::IN)];
            let timeout = KILL_RETRY.try_into().ok().filter(|_| !self.vacated.is_empty());
            rustix::io::retry_on_intr(|| poll(&mut sources, timeout.as_ref()))?;
            let is_asked = !sources[0].revents().is_empty();
            self.clear_up_after_keepers();
            if !is_asked {
                continue;
            }
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            match recvmsg(&self.agent, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::CMSG_CLOEXEC) {
                Ok(received) if received.bytes > 0 => {}
                Ok(_) | Err(Errno::CONNRESET) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            if let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = attached.drain().next()
                && let Some(post) = sockets.next().and_then(|socket| self.fork_keeper(socket))
            {
                return Ok(Some(post));
            }
        }
    }

    /// Returns the post in the new keeper.
    fn fork_keeper(&mut self, socket: OwnedFd) -> Option<Post> {
        self.forks += 1;
        let mut cgroup = self.root.as_ref().and_then(|root| root.cgroup.create_child(self.forks.to_string()));
        let into_cgroup = cgroup.as_ref().map(|cgroup| system::fork(Some(File::open(&cgroup.path)?.as_fd())));
        // Containers often forbid the system call that this takes.
        let forked = into_cgroup.and_then(Result::ok).map(Ok).unwrap_or_else(|| {
            cgroup.take().inspect(Cgroup::destroy);
            system::fork(None)
        });
        match forked {
            Ok(None) => return Some(Post { socket, cgroup }),
            Ok(Some(keeper)) => drop(self.keepers.insert(keeper, Post { socket, cgroup })),
            Err(error) => {
                let mut channel = Channel::new(socket);
                channel.queue(News::Ended(Ended { launch_error: error.to_string(), ..Ended::default() }));
                channel.flush();
            }
        }
        None
    }

    fn clear_up_after_keepers(&mut self) {
        self.child_events.clear();
        system::reap(libc::WUNTRACED, |exit| {
            if !libc::WIFSTOPPED(exit.wait_status) {
                self.vacated.extend(self.keepers.remove(&exit.process));
            } else if self.keepers.contains_key(&exit.process) {
                // A frozen keeper would miss its deadline.
                let _ = kill_process(exit.process, Signal::CONT);
            }
        });
        if !self.vacated.is_empty() {
            let mut strays = tree::children(getpid());
            strays.retain(|child| !self.keepers.contains_key(child));
            let has_strays = !strays.is_empty();
            tree::signal_trees(strays, &[Signal::KILL]);
            self.vacated.retain(|post| !post.cgroup.as_ref().is_none_or(Cgroup::try_destroy) || has_strays);
        }
    }

    fn kill_everything(&self) {
        self.root.iter().for_each(|root| root.cgroup.destroy());
        while system::reap(0, drop) {
            tree::signal_trees(tree::children(getpid()), &[Signal::KILL]);
            thread::sleep(KILL_RETRY);
        }
    }
}
