//! Real agents and processes against a scripted leader.

mod containment;
mod killer;
mod link;
mod offer;
mod output;
mod remote;
mod rig;
mod steps;

use libtest_mimic::{Arguments, Trial};

/// Makes a test of each named `async fn()`.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(crate::trial(format!("{}::{}", module_path!(), stringify!($test)), $test)),*]
    };
}
pub(crate) use trials;

fn trial<F: Future<Output = ()>>(name: String, test: impl FnOnce() -> F + Send + 'static) -> Trial {
    Trial::test(name, || {
        let limited = async { tokio::time::timeout(std::time::Duration::from_secs(60), test()).await };
        Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(limited)?)
    })
}

fn main() {
    quoron_agent::watchdog_hook();
    rig::agent_process_hook();
    // Most tests wait for leases and use little processor time.
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(6);
    let trials =
        [steps::all(), link::all(), containment::all(), killer::all(), offer::all(), output::all(), remote::all()]
            .into_iter()
            .flatten()
            .collect();
    libtest_mimic::run(&arguments, trials).exit();
}
