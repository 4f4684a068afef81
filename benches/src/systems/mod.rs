//! What is measured: Quoron, its peers, and the database that jobs write to.

pub mod applied_graph;
pub mod etcd;
pub mod handlers;
pub mod load;
pub mod pg_cron;
pub mod postgres;
pub mod quoron;

use std::collections::HashSet;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use chrono::{Timelike, Utc};
use quoron_proto::v1::{Step, Task};
use quoron_tests::{Process, Sandbox};

use crate::figures::Subject;
use crate::workloads::Scale;

pub const SERVERS: usize = 3;

/// Three Raft servers with durability on and default timeouts. Quoron and etcd get their load through this alike.
pub trait Replicated: Sized {
    const SUBJECT: Subject;
    type Writer: Writer;

    fn start(scale: Scale) -> Result<Self>;
    fn sandbox(&self) -> &Sandbox;
    fn term(&self) -> Result<u64>;
    fn leader(&mut self) -> Result<&mut Process>;
    /// A new connection, by the fastest way.
    fn writer(&self) -> Result<Self::Writer>;
    /// A new connection that outlasts the present leader.
    fn surviving_writer(&self) -> Result<Self::Writer>;
    /// Fails unless this name is stored.
    fn find(&self, name: &str) -> Result<()>;
    /// The names of all that is stored.
    fn names(&self) -> Result<HashSet<String>>;

    /// Fails if there is an election during `work`.
    fn without_election<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = self.term()?;
        let value = work()?;
        let after = self.term()?;
        ensure!(after == before, "load alone caused an election: the term went from {before} to {after}");
        Ok(value)
    }

    /// Fails unless the [`idle_task`] of each number is stored. Returns how many entries there are in all.
    fn check_stored(&self, numbers: impl IntoIterator<Item = u32>) -> Result<usize> {
        let names = self.names()?;
        for name in numbers.into_iter().map(|number| idle_task(number).name) {
            ensure!(names.contains(&name), "{name} was acknowledged and then lost");
        }
        Ok(names.len())
    }
}

pub trait Writer: Clone + Send + Sync + 'static {
    /// Ends when the task is durable.
    fn create(&self, task: Task) -> impl Future<Output = Result<()>> + Send;
}

/// An ordinary daily task, whose hour is half a day away.
pub fn idle_task(number: u32) -> Task {
    static HOUR: LazyLock<u32> = LazyLock::new(|| (Utc::now().hour() + 12) % 24);
    Task {
        name: format!("idle-{number}"),
        schedule: format!("{} {} * * *", number % 60, *HOUR),
        steps: vec![Step { shell: format!("./report.sh --customer {number}"), ..Step::default() }],
        ..Task::default()
    }
}
