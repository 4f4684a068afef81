//! SQL steps on real databases. Run with `scripts/databases cargo test -p quoron-sql`.

mod once;
mod pools;
mod pools_stopping;
mod steps;
mod steps_sessions;
mod steps_values;
mod stopping;
mod support;
