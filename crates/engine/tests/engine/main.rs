//! The engine's rules, on a virtual clock with scripted agents.

mod agents;
mod clock;
mod fires;
mod journal;
mod properties;
mod requests;
mod tasks;
mod validation;
mod world;
