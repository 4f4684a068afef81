//! Waiting for conditions and futures.

use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{panic, thread};

use tokio::runtime::{Builder, Runtime};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

static LONGER_PATIENCE: OnceLock<Duration> = OnceLock::new();

/// Replaces [`PATIENCE`] in all waits of this process, for loads far larger than a test's. The first call counts.
pub fn be_patient(patience: Duration) {
    LONGER_PATIENCE.get_or_init(|| patience);
}

/// Polls until the condition holds. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Polls until there is a value.
#[track_caller]
pub fn wait_for_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + *LONGER_PATIENCE.get().unwrap_or(&PATIENCE);
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Completes a future on a runtime that all clusters share.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime"));
    // On a thread of its own, because the caller may be inside another runtime.
    thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
