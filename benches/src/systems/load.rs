//! The load generator for Quoron and etcd alike.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use quoron_tests::{PATIENCE, block_on};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Writer, idle_task};

/// Creates the [`idle_task`] of each number, and returns how many that made a second.
///
/// The clients are spread over the writers, and each waits for its answer before it sends again.
pub fn create_all(writers: &[impl Writer], clients: usize, numbers: Range<u32>) -> Result<f64> {
    let next = Arc::new(AtomicU32::new(numbers.start));
    block_on(async {
        let start = Instant::now();
        let mut running = JoinSet::new();
        for writer in writers.iter().cycle().take(clients) {
            let (writer, next, end) = (writer.clone(), next.clone(), numbers.end);
            running.spawn(async move {
                while let number = next.fetch_add(1, Ordering::Relaxed)
                    && number < end
                {
                    writer.create(idle_task(number)).await?;
                }
                anyhow::Ok(())
            });
        }
        let outcomes = timeout(PATIENCE, running.join_all()).await.context("the creates did not end")?;
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(numbers.len() as f64 / start.elapsed().as_secs_f64())
    })
}
