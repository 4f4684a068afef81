//! SQL steps on real databases. Run with `scripts/databases cargo test -p quoron-sql`.

mod steps;
mod steps_values;
mod pools;
mod pools_stopping;
mod steps_sessions;
mod once;
mod stopping;
mod support;
