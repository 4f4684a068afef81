//! A temporary folder, and the processes that work in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{PATIENCE, Process, default_binary};

const SWEEP_PAUSE: Duration = Duration::from_millis(10);

/// The home and working folder of a test's processes. A drop kills those still in it, and removes it.
pub struct Sandbox {
    binary: PathBuf,
    folder: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new(&default_binary())
    }
}

impl Sandbox {
    pub fn new(binary: &Path) -> Self {
        let binary = binary.canonicalize().unwrap_or_else(|error| {
            panic!("no quoron binary at {} ({error}): `cargo build -p quoron` makes one", binary.display())
        });
        // Canonical, as the kernel reports working folders.
        let parent = env::temp_dir().canonicalize().expect("a folder for temporary files");
        Self { binary, folder: TempDir::with_prefix_in("quoron-test-", parent).expect("a temporary folder") }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Whether the folder outlasts the drop.
    pub fn keep(&mut self, keep: bool) {
        self.folder.disable_cleanup(keep);
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).expect("the sandbox is writable");
    }

    /// Empty if the file does not exist yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `quoron`, cut off from the configuration of whoever runs the tests.
    pub fn quoron(&self) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"QUORON_")) {
            command.env_remove(name);
        }
        command.env_remove("XDG_STATE_HOME").env("HOME", self.folder.path()).current_dir(self.folder.path());
        command
    }

    /// A process, not yet started, that logs to `<name>.log`.
    pub fn process(&self, name: &str, command: Command) -> Process {
        Process::new(name, command, self.path(&format!("{name}.log")))
    }

    /// The ids of the processes that work in this folder: servers, watchdogs, steps and their children.
    pub fn pids(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").expect("Linux's /proc").flatten();
        let inside = |entry: &fs::DirEntry| {
            fs::read_link(entry.path().join("cwd")).is_ok_and(|folder| folder.starts_with(self.folder.path()))
        };
        entries.filter(inside).filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        // Again and again, as a process may fork before the signal reaches it.
        while let pids @ [_, ..] = self.pids().as_slice()
            && Instant::now() < deadline
        {
            for pid in pids.iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
                let _ = kill_process(pid, Signal::KILL);
            }
            thread::sleep(SWEEP_PAUSE);
        }
    }
}
