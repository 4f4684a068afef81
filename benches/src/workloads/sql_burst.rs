//! W2: when the last of 1,000 `INSERT` jobs starts, if all are due at once.

use anyhow::Result;
use chrono::TimeDelta;

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::jobs::greatest;
use crate::systems::pg_cron::{MODES, PgCron};
use crate::systems::postgres::{CONCURRENCY, Postgres};
use crate::systems::quoron::Fires;

const COLD: Metric =
    Metric { title: "last start, with empty pools", unit: "ms", goal: Goal::AtMost(Bound::TimesPeer(0.1)) };
const WARM: Metric = Metric { title: "last start, with filled pools", ..COLD };

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let jobs = scale.pick(1000, 100);
    let postgres = Postgres::start(scale)?;
    let cluster = postgres.quoron();
    for (metric, jobs) in [(COLD, 0..jobs), (WARM, jobs..2 * jobs)] {
        let lateness = Fires::plan(scale, jobs, TimeDelta::zero()).measure(&cluster, &postgres)?;
        figures.record(metric, Subject::Quoron, greatest(lateness));
    }
    drop(cluster);

    figures.record(WARM, Subject::Floor("pgbench"), postgres.pgbench(CONCURRENCY, jobs)?);

    let mut pg_cron = PgCron::install(postgres, jobs)?;
    for mode in MODES {
        // It has no pool, so one figure stands against both of Quoron's.
        let late = pg_cron.last_start(mode)?;
        figures.record(COLD, mode.subject, late);
        figures.record(WARM, mode.subject, late);
    }
    Ok(())
}
