//! Version 2 cgroups, used only to kill: no controller is enabled.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

/// The second is for systems that also have version 1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const RETRY: Duration = Duration::from_millis(2);

pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    /// Makes a cgroup below this process's own, if it may. Whatever an earlier one of that name holds is killed.
    pub fn create_root(name: &OsStr) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.map(Path::new).into_iter().find(|mount| mount.join("cgroup.controllers").exists())?;
        let own = Self { path: mount.join(own) };
        Self { path: own.path.join(name) }.destroy();
        let root = own.create_child(name)?;
        if root.path.join("cgroup.kill").exists() {
            return Some(root);
        }
        root.destroy();
        None
    }

    pub fn create_child(&self, name: impl AsRef<Path>) -> Option<Self> {
        let path = self.path.join(name);
        fs::create_dir(&path).ok().map(|()| Self { path })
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
