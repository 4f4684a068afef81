//! pg_cron, in both of its modes.
//!
//! Before version 1.5 it fires only on the minute. So for each sample the server is started with libfaketime, which
//! sets its clock ahead by a fixed number of seconds to just before a minute. Its clock runs at the true rate, and
//! lateness is read from that clock alone.

use anyhow::{Context, Result, bail};
use chrono::{SubsecRound, TimeDelta, Timelike, Utc};
use quoron_tests::wait_for;

use super::postgres::{CONCURRENCY, Postgres, statement};
use crate::clock::sleep_until;
use crate::figures::Subject;
use crate::jobs::{Recorder, greatest, lateness};

/// The least time from a restart to the minute. The longer ones are tried if the server was not ready in time.
const LEADS_MILLISECONDS: [i64; 3] = [700, 3000, 10_000];
/// How long before and after the minute the benchmark stays off the processors.
const QUIET: TimeDelta = TimeDelta::milliseconds(100);

#[derive(Clone, Copy)]
pub struct Mode {
    pub subject: Subject,
    background_workers: bool,
}

pub const MODES: [Mode; 2] = [
    Mode { subject: Subject::Peer("pg_cron, connections"), background_workers: false },
    Mode { subject: Subject::Peer("pg_cron, background workers"), background_workers: true },
];

pub struct PgCron {
    postgres: Postgres,
    jobs: u32,
}

impl PgCron {
    /// Schedules jobs that are all due at once.
    pub fn install(mut postgres: Postgres, jobs: u32) -> Result<Self> {
        postgres.restart(&settings(&postgres, MODES[0]), &[])?;
        // On a day that never comes, until a sample begins.
        let schedule = |job| format!("SELECT cron.schedule('0 0 31 2 *', '{}');", statement(job));
        // One more job runs at each start, so that no sample meets cold caches.
        let warm_up = format!("SELECT cron.schedule('@reboot', '{}');", statement(jobs));
        postgres
            .execute(&format!("CREATE EXTENSION pg_cron; {warm_up}{}", (0..jobs).map(schedule).collect::<String>()))?;
        Ok(Self { postgres, jobs })
    }

    /// Fires the jobs, and returns how many milliseconds late the last one started.
    pub fn last_start(&mut self, mode: Mode) -> Result<f64> {
        for lead in LEADS_MILLISECONDS {
            if let Some(late) = self.sample(mode, TimeDelta::milliseconds(lead))? {
                return Ok(late);
            }
        }
        bail!("pg_cron was never ready in time: is the machine busy?")
    }

    fn sample(&mut self, mode: Mode, lead: TimeDelta) -> Result<Option<f64>> {
        let Self { postgres, jobs } = self;
        let library = std::env::var("QUORON_BENCH_FAKETIME")
            .context("QUORON_BENCH_FAKETIME must name libfaketime.so.1, as it does under scripts/bench")?;
        let moment = (Utc::now() + lead).trunc_subsecs(0) + TimeDelta::seconds(1);
        let due = moment + TimeDelta::minutes(1) - TimeDelta::seconds(moment.second().into());
        let variables = [
            ("LD_PRELOAD", library),
            ("FAKETIME", format!("+{}", (due - moment).num_seconds())),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            ("NO_FAKE_STAT", "1".to_owned()),
        ];
        postgres.restart(&settings(postgres, mode), &variables)?;
        let set_schedule = |schedule: &str| {
            postgres.execute(&format!("UPDATE cron.job SET schedule = '{schedule}' WHERE schedule <> '@reboot'"))
        };
        let succeeded = |count| {
            wait_for("pg_cron's jobs to end", || {
                postgres.count("cron.job_run_details WHERE status = 'succeeded'").is_ok_and(|found| found >= count)
            });
        };
        succeeded(1);
        set_schedule(&format!("{} * * * *", due.minute()))?;
        postgres.execute("DELETE FROM starts")?;
        let ready = Utc::now() + QUIET < moment;
        if ready {
            sleep_until(moment + QUIET);
            succeeded(1 + *jobs);
        }
        set_schedule("0 0 31 2 *")?;
        postgres.execute("TRUNCATE cron.job_run_details")?;
        ready.then(|| lateness(&postgres.starts(&(0..*jobs))?, 0..*jobs, |_| due).map(greatest)).transpose()
    }
}

fn settings(postgres: &Postgres, mode: Mode) -> Vec<String> {
    vec![
        "shared_preload_libraries=pg_cron".to_owned(),
        format!("cron.host={}", postgres.socket_folder()),
        format!("cron.use_background_workers={}", mode.background_workers),
        format!("cron.max_running_jobs={CONCURRENCY}"),
        // A worker's place comes free a little after its job ends.
        format!("max_worker_processes={}", CONCURRENCY * 3),
        // It keeps its journal, as Quoron does, but need not write to the server's log as well.
        "cron.log_statement=off".to_owned(),
    ]
}
