//! The processes that stand between the agent and its steps.
//!
//! ```text
//! agent ── watchdog ─┬─ keeper ── a step's processes
//!                    └─ keeper ── another step's processes
//! ```
//!
//! The watchdog is the agent's program started again, in a session of its own. It forks a keeper whenever the
//! agent has none to spare. A keeper serves one step after another, and talks to the agent over its own socket.
//!
//! A keeper is a subreaper, so its descendants are exactly its step's processes, whatever they do to detach
//! themselves, and "no children" proves that the step is gone. It knows the lease's deadline, and so needs nothing
//! from a frozen agent. Where the system allows it each keeper has a cgroup, which also catches processes that it
//! may not signal, and those that are left if all these processes are killed at once.
//!
//! Each covers for the death of the others. The watchdog kills the steps of a dead agent or keeper, and the keepers
//! kill those of a dead watchdog. All of them share the lock on the data folder.

mod cgroup;
mod channel;
mod files;
mod keeper;
mod launch;
mod pool;
mod running;
mod supervisor;
mod system;
pub mod tree;
pub mod wire;

use std::sync::atomic::{AtomicBool, Ordering};

pub use files::raise_file_limit;
pub use pool::{Keeper, Keepers};

/// It leaves out the product's name, so that killing Quoron by name spares the process that must clean up.
const PROCESS_NAME: &str = "step-watchdog";

static HOOK_WAS_CALLED: AtomicBool = AtomicBool::new(false);

pub fn hook_was_called() -> bool {
    HOOK_WAS_CALLED.load(Ordering::Relaxed)
}

/// Must be the first thing that `main` does, before any thread is started. In a process that an agent started as
/// its watchdog it never returns.
pub fn watchdog_hook() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == PROCESS_NAME) {
        let outcome = supervisor::run(arguments.next().as_deref());
        if let Err(error) = &outcome {
            eprintln!("{PROCESS_NAME}: {error}");
        }
        std::process::exit(outcome.is_err().into());
    }
    HOOK_WAS_CALLED.store(true, Ordering::Relaxed);
}
