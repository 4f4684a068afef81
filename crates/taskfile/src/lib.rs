//! Reads and writes Quoron's task files.
//!
//! A file is an `ApplyTasksRequest` in YAML or JSON, with shorthands for people. Both directions follow the API's
//! descriptors, so a new field needs no code here.

mod convert;
mod documents;
mod file;
mod problem;
pub mod scalar;
mod schema;
mod tree;
mod write;

pub use documents::documents;
pub use file::{Source, TaskFile, parse};
pub use problem::{Location, Problem, Problems, disturbs_terminal, suggestion};
pub use schema::schema;
pub use write::{write, write_message};

/// The fields of `ApplyTasksRequest` that a file may set. The others belong to the command that sends it.
const FILE_FIELDS: &[&str] = &["pools", "tasks"];
