//! Turns the jobs of other schedulers into tasks, and names what cannot carry over.
//!
//! Nothing here reads a file, a database or a clock. Each source has a module that makes a [`Job`] of each of its
//! jobs; [`Import`] gives those unique names, checks them as a server would, and writes the task file.

pub mod crontab;
pub mod dkron;
mod expression;
mod fields;
mod job;
pub mod kubernetes;
mod outcome;
pub mod pg_cron;
#[cfg(test)]
mod tests;

pub use job::Job;
pub use outcome::{Import, Options};
