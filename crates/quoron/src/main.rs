use std::thread;
use std::time::Duration;

/// The system's allocator took a sixth of a busy server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_PERIOD: Duration = Duration::from_secs(2);

fn main() -> std::process::ExitCode {
    quoron::watchdog_hook();
    // mimalloc gives free memory back only in the course of further work, which an idle server does not have.
    drop(thread::Builder::new().name("release-memory".into()).spawn(|| {
        loop {
            thread::sleep(RELEASE_PERIOD);
            mimalloc::collect(true);
        }
    }));
    quoron::cli::main()
}
