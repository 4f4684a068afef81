//! The engine's rules, on a virtual clock with scripted agents.

mod access;
mod agents;
mod check;
mod clock;
mod fires;
mod graph_edits;
mod graph_properties;
mod graph_rules;
mod graph_stories;
mod history;
mod journal;
mod limits;
mod notify;
mod overlap;
mod packing;
mod placement;
mod properties;
mod recovery;
mod requests;
mod resources;
mod retries;
mod simulation;
mod tasks;
mod validation;
mod why;
mod world;
