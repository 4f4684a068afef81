//! The real engine and real agents' sessions, over a fake log, network and clock. A seed decides all that happens.
//!
//! `world` orders the events of one seed: those of `leader`, `network`, `host`, `steps` and `client`, and the `faults`.
//! `check` holds them against the promises, and `healing` demands progress at the end.

mod check;
mod client;
mod faults;
mod healing;
mod host;
mod leader;
mod log;
mod machine;
mod network;
mod steps;
mod tally;
mod tasks;
mod world;

pub use tally::Tally;

/// What came of one seed.
pub struct Outcome {
    /// The first promise that was broken, in words.
    pub verdict: Result<(), String>,
    pub tally: Tally,
}

/// Plays one seed, and gives each line of its story to `trace`.
pub fn simulate(seed: u64, trace: Option<Box<dyn FnMut(String)>>) -> Outcome {
    let mut world = world::World::new(seed, trace);
    let verdict = world.play().map_err(|problem| format!("seed {seed}, at {}: {problem}", world::Seconds(world.now)));
    Outcome { verdict, tally: world.tally }
}
