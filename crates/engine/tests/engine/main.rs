//! The engine's rules, on a virtual clock with scripted agents.

mod agents;
mod clock;
mod fires;
mod journal;
mod overlap;
mod placement;
mod properties;
mod requests;
mod retries;
mod tasks;
mod validation;
mod world;
