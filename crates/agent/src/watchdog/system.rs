//! Signals, forking and reaping, for the watchdog and the keepers. Each of them has a single thread.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{fs, io, mem};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, getpid, set_child_subreaper, setsid};

static CHILD_EVENTS: AtomicI32 = AtomicI32::new(-1);

/// Readable after a child has changed state.
pub struct ChildEvents(OwnedFd);

impl ChildEvents {
    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for ChildEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for ChildEvents {
    fn drop(&mut self) {
        CHILD_EVENTS.store(-1, Ordering::Relaxed);
    }
}

extern "C" fn on_signal(number: libc::c_int) {
    let events = CHILD_EVENTS.load(Ordering::Relaxed);
    if number == libc::SIGCHLD && events >= 0 {
        // SAFETY: the descriptor is open for as long as it is published.
        let _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(events) }, &1u64.to_ne_bytes());
    }
}

/// Signals are caught, not ignored or blocked, because only a handler is not passed on to the steps.
pub fn catch_signals() -> io::Result<()> {
    use Signal::*;
    for caught in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGTTIN, SIGTTOU] {
        // SAFETY: the handler makes one system call and touches no lock.
        unsafe { signal(caught, SigHandler::Handler(on_signal)) }?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Leaves the parent's session and adopts all orphans among this process's descendants.
pub fn become_reaper(name: &CStr) -> io::Result<ChildEvents> {
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    nix::sys::prctl::set_name(name)?;
    let events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    CHILD_EVENTS.store(events.as_raw_fd(), Ordering::Relaxed);
    Ok(ChildEvents(events))
}

/// Closes all but the standard descriptors. To be called before the process opens any of its own.
pub fn close_inherited() -> io::Result<()> {
    let open: Vec<i32> =
        fs::read_dir("/proc/self/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns it.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Returns `None` in the child. Being born in a cgroup is far quicker than moving to it.
pub fn fork(cgroup: Option<BorrowedFd>) -> io::Result<Option<Pid>> {
    /// The kernel's `clone_args`.
    #[repr(C)]
    #[derive(Default)]
    struct CloneArguments {
        flags: u64,
        id_destinations: [u64; 3],
        exit_signal: u64,
        stack_and_thread: [u64; 5],
        cgroup: u64,
    }
    const CLONE_INTO_CGROUP: u64 = 1 << 33;

    let child = match cgroup {
        // SAFETY: with a single thread, no lock is held at the fork.
        None => unsafe { libc::fork() },
        Some(cgroup) => {
            let arguments = CloneArguments {
                flags: CLONE_INTO_CGROUP,
                exit_signal: libc::SIGCHLD as u64,
                cgroup: cgroup.as_raw_fd() as u64,
                ..CloneArguments::default()
            };
            // SAFETY: as above; with these flags the child has its own copy of the memory, as after `fork`.
            unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<CloneArguments>()) as i32 }
        }
    };
    if child < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(child)) }
}

pub struct Exit {
    pub process: Pid,
    pub wait_status: i32,
    pub usage: libc::rusage,
}

/// Hands over the children that have ended, and returns whether any child is left.
pub fn reap(options: libc::c_int, mut each: impl FnMut(Exit)) -> bool {
    loop {
        // SAFETY: `rusage` holds only numbers.
        let (mut wait_status, mut usage) = (0, unsafe { mem::zeroed() });
        // SAFETY: both pointers are to live values of the right types.
        let reaped = unsafe { libc::wait4(-1, &mut wait_status, libc::WNOHANG | libc::__WALL | options, &mut usage) };
        match Pid::from_raw(reaped.max(0)) {
            Some(process) => each(Exit { process, wait_status, usage }),
            None => return reaped == 0,
        }
    }
}
