//! The limit on open files.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Lets this process open as many files as the system allows it. Steps keep the limit that it had, as programs that
/// use `select` break above 1024.
pub fn raise_file_limit() {
    let original = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
}

pub fn keep_original_limit(command: &mut Command) {
    if let Some(&original) = ORIGINAL.get() {
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?)) };
    }
}
