//! Starts a step's first process.

use std::ffi::OsStr;
use std::io::{self, PipeReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::prctl::set_thp_disable;
use nix::unistd::{Gid, setgid, setgroups, setuid};
use rustix::process::Pid;

use super::wire::Launch;

/// Returns the process, and one pipe with its output and errors in the order in which it wrote them.
pub fn spawn(launch: &Launch) -> Result<(Pid, PipeReader), String> {
    let name = launch.arguments.first().map_or("", String::as_str);
    // Our allocator turns huge pages off for the whole process, and a step would inherit that.
    let _ = set_thp_disable(false);
    let started = find_program(name, launch).and_then(|program| start(&program, name, launch));
    let _ = set_thp_disable(true);
    started.map_err(|error| explain(&error, name, launch))
}

/// `Command` would search too, but only by giving up `posix_spawn` for the slower `fork`.
fn find_program(name: &str, launch: &Launch) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    std::env::split_paths(OsStr::from_bytes(&launch.search_path))
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(|program| {
            let found = Path::new(&launch.workdir).join(program).metadata();
            found.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
        .ok_or_else(|| io::Error::other("there is no such program in PATH"))
}

fn start(program: &Path, name: &str, launch: &Launch) -> io::Result<(Pid, PipeReader)> {
    let (output, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.arg0(name).args(launch.arguments.iter().skip(1)).process_group(0).env_clear();
    for variable in &launch.environment {
        command.env(OsStr::from_bytes(&variable.name), OsStr::from_bytes(&variable.value));
    }
    if !launch.workdir.is_empty() {
        command.current_dir(&launch.workdir);
    }
    if let Some(account) = &launch.account {
        // Only the pipe's owner can open `/dev/stderr`.
        let _ = fchown(&writer, Some(account.user), None);
        let (user, group) = (account.user.into(), account.group.into());
        let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from).collect();
        let switch = move || setgroups(&groups).and_then(|()| setgid(group)).and_then(|()| setuid(user));
        // SAFETY: the closure makes three system calls and allocates nothing.
        unsafe { command.pre_exec(move || Ok(switch()?)) };
    }
    let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    Ok((Pid::from_child(&child), output))
}

/// The system does not say which part of a launch failed.
fn explain(error: &io::Error, name: &str, launch: &Launch) -> String {
    if let Err(error) = Path::new(&launch.workdir).join(".").metadata() {
        return format!("cannot enter the working folder {:?}: {error}", launch.workdir);
    }
    match (error.raw_os_error(), &launch.account) {
        (Some(libc::EPERM), Some(account)) => {
            format!("cannot run as user {:?}: the agent may not switch users", account.name)
        }
        (Some(libc::E2BIG), _) => format!(
            "cannot run {name:?}: the system allows 128 KiB for each argument, variable or parameter, \
             and `getconf ARG_MAX` bytes for all of them and the script together"
        ),
        _ => format!("cannot run {name:?}: {error}"),
    }
}
