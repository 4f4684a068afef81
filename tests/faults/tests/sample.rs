use std::time::Duration;

use clap::ValueEnum;
use quoron_faults::{Kind, Settings};

#[test]
fn the_promises_hold_through_each_kind_of_fault() {
    let kinds = Kind::value_variants().to_vec();
    // Longer times than those of `scripts/faults`, so that a loaded machine keeps its leader and the watchdog's margin.
    let settings = Settings {
        seed: 1,
        faults: kinds.len(),
        kinds,
        lease: Duration::from_secs(3),
        election_timeout: Duration::from_millis(450),
        awaits_traffic: true,
    };
    let report = quoron_faults::run(&settings).unwrap_or_else(|failure| panic!("{failure}"));
    println!("{report}");
    assert!(report.injected.keys().eq(&settings.kinds));
}
