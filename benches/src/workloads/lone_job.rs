//! W1: how late a lone SQL job starts.

use anyhow::Result;
use chrono::TimeDelta;

use super::Scale;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::systems::pg_cron::{MODES, PgCron};
use crate::systems::postgres::Postgres;
use crate::systems::quoron::Fires;

const LATENESS: Metric = Metric { title: "lateness", unit: "ms", goal: Goal::AtMost(Bound::TimesPeer(0.5)) };
/// Long enough for every thread to have gone to sleep, and out of step with heartbeats.
pub const GAP: TimeDelta = TimeDelta::milliseconds(173);
const FLOOR_COMMITS: u32 = 200;

pub fn jobs(scale: Scale) -> u32 {
    scale.pick(15, 4)
}

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let postgres = Postgres::start(scale)?;
    let cluster = postgres.quoron();
    for late in Fires::plan(scale, 0..jobs(scale), GAP).measure(&cluster, &postgres)? {
        figures.record(LATENESS, Subject::Quoron, late);
    }
    drop(cluster);

    let commit = postgres.pgbench(1, FLOOR_COMMITS + 1)? / f64::from(FLOOR_COMMITS);
    figures.record(LATENESS, Subject::Floor("pgbench, one commit"), commit);

    let mut pg_cron = PgCron::install(postgres, 1)?;
    for mode in MODES.repeat(scale.pick(3, 1)) {
        figures.record(LATENESS, mode.subject, pg_cron.last_start(mode)?);
    }
    Ok(())
}
