//! The engine's rules, on a virtual clock with scripted agents.

mod access;
mod agents;
mod clock;
mod fires;
mod graph_edits;
mod graph_properties;
mod graph_rules;
mod graph_stories;
mod history;
mod journal;
mod limits;
mod overlap;
mod placement;
mod properties;
mod recovery;
mod requests;
mod resources;
mod retries;
mod tasks;
mod validation;
mod world;
