//! Version 2 cgroups, used only to kill: no controller is enabled.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

/// The second is for systems that also have version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const RETRY: Duration = Duration::from_millis(2);
/// Another watchdog may take a new root for an abandoned one, until it is locked.
const CREATION_TRIES: usize = 10;

/// How the name of each watchdog's root starts.
pub const ROOT_PREFIX: &str = "quoron-steps-";

/// The cgroup above those of a watchdog's keepers.
pub struct Root {
    pub cgroup: Cgroup,
    /// Tells other watchdogs that this one lives.
    _lock: File,
}

pub struct Cgroup {
    pub path: PathBuf,
}

impl Root {
    /// Makes a cgroup below this process's own, if it may. Whatever an earlier one of that name holds is killed.
    pub fn create(name: &OsStr) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.map(Path::new).into_iter().find(|mount| mount.join("cgroup.controllers").exists())?;
        let own = Cgroup { path: mount.join(own) };
        remove_abandoned(&own.path);
        for _ in 0..CREATION_TRIES {
            Cgroup { path: own.path.join(name) }.destroy();
            let cgroup = own.create_child(name)?;
            match lock(&cgroup.path).filter(|_| cgroup.path.join("cgroup.kill").exists()) {
                Some(_lock) => return Some(Self { cgroup, _lock }),
                None => drop(remove(&cgroup.path)),
            }
        }
        None
    }
}

fn lock(path: &Path) -> Option<File> {
    File::open(path).ok().filter(|folder| folder.try_lock().is_ok())
}

/// A watchdog that is killed with its agent cannot remove its root, and that agent may never come back.
fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for root in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(ROOT_PREFIX.as_bytes())) {
        let events = fs::read_to_string(root.path().join("cgroup.events")).unwrap_or_default();
        if events.contains("populated 0")
            && let Some(_lock) = lock(&root.path())
        {
            let _ = remove(&root.path());
        }
    }
}

impl Cgroup {
    pub fn create_child(&self, name: impl AsRef<Path>) -> Option<Self> {
        let path = self.path.join(name);
        // This also brings back a root that another watchdog removed in the moment in which it replaced an older one.
        fs::create_dir_all(&path).ok().map(|()| Self { path })
    }

    /// Moves this process to the parent cgroup.
    pub fn leave(&self) -> io::Result<()> {
        fs::write(self.path.with_file_name("cgroup.procs"), "0")
    }

    /// Returns whether there was a cgroup that this process may kill.
    pub fn kill(&self) -> bool {
        fs::write(self.path.join("cgroup.kill"), "1").is_ok()
    }

    /// Returns `false` while killed processes have yet to leave.
    pub fn try_destroy(&self) -> bool {
        !self.kill() || !remove(&self.path).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    }

    pub fn destroy(&self) {
        while !self.try_destroy() {
            thread::sleep(RETRY);
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let _ = remove(&entry.path());
    }
    fs::remove_dir(path)
}
