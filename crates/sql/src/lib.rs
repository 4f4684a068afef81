//! Runs SQL steps on PostgreSQL, MySQL, MariaDB and SQLite.
//!
//! [`Datasources::execute`] hands a request to `step`, which holds the rules and is the same for every database. It
//! borrows a session from a `pool` and speaks to it through the traits in `driver`; `report` collects the results.

mod datasources;
mod diagnosis;
mod driver;
mod identity;
mod mysql;
mod once;
mod pool;
mod postgres;
mod report;
mod request;
mod sqlite;
mod step;
mod url;

pub use datasources::{Datasources, Error};
pub use postgres::{CronJobs, read_cron_jobs};
pub use request::{End, Once, Outcome, Request};
