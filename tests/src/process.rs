//! Long-lived processes: servers and agents.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for_some;

/// How much of a log a failing test shows.
const SHOWN_LINES: usize = 60;

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

/// A child that is killed when it is dropped.
pub struct OwnedChild(Child);

impl OwnedChild {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {:?}: {error}; scripts/test installs the tools", command.get_program()),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("a child can be waited for")
    }

    #[track_caller]
    pub fn wait(mut self, name: &str) -> ExitStatus {
        wait_for_some(&format!("the end of {name}"), || self.status())
    }
}

impl Drop for OwnedChild {
    fn drop(&mut self) {
        // Both do nothing if the child has been waited for.
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A process that can be signalled and started again. A drop kills it, and in a panic also shows its log.
pub struct Process {
    name: String,
    command: Command,
    log: PathBuf,
    child: Option<OwnedChild>,
}

impl Process {
    /// Does not start it yet. All its lives append both their outputs to `log`.
    pub fn new(name: &str, command: Command, log: PathBuf) -> Self {
        Self { name: name.to_owned(), command, log, child: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// For flags and variables that count from the next start.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    #[track_caller]
    pub fn spawn(&mut self) {
        assert!(!self.is_running(), "{} is already running", self.name);
        let open = || File::options().create(true).append(true).open(&self.log).expect("a log file");
        self.child = Some(OwnedChild::spawn(self.command.stdin(Stdio::null()).stdout(open()).stderr(open())));
    }

    /// A frozen process counts as running.
    pub fn is_running(&mut self) -> bool {
        self.child.take_if(|child| child.status().is_some());
        self.child.is_some()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the process is running").0.id()
    }

    /// `kill -9`, and waits for the end.
    #[track_caller]
    pub fn kill(&mut self) {
        assert!(self.is_running(), "{} has already ended", self.name);
        self.child = None;
    }

    /// For a process that may be ending by itself.
    pub fn kill_if_running(&mut self) {
        self.child = None;
    }

    /// SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.begin_termination();
        self.wait()
    }

    /// SIGTERM alone.
    #[track_caller]
    pub fn begin_termination(&self) {
        self.signal(Signal::TERM);
    }

    /// SIGSTOP.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// SIGCONT.
    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.take().expect("the process was started").wait(&self.name)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.log).unwrap_or_default())
    }

    #[track_caller]
    pub(crate) fn signal(&self, signal: Signal) {
        let child = self.child.as_ref().expect("the process is running");
        kill_process(Pid::from_child(&child.0), signal).expect("a child can be signalled");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "---- log of {} ----\n{}",
                self.name,
                lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
            );
        }
    }
}
