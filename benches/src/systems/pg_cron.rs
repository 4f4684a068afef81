//! pg_cron, in both of its modes.
//!
//! Before version 1.5 it fires only on the minute. So for each sample the server is started with its clock set
//! ahead, to just before the jobs' time. That clock runs at the true rate, and lateness is read from it alone.

use std::process::Command;

use anyhow::{Result, bail};
use chrono::{DurationRound, SubsecRound, TimeDelta, Timelike, Utc};
use quoron_tests::{run, wait_for};

use super::postgres::{CONCURRENCY, Postgres, statement};
use crate::clock::{Time, sleep_until};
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
    /// Half a day away, so that only a shifted clock reaches it.
    due: Time,
}

impl PgCron {
    /// Schedules jobs that are all due at once.
    pub fn install(mut postgres: Postgres, jobs: u32) -> Result<Self> {
        postgres.server.sandbox.write("clock.c", include_str!("shifted_clock.c"));
        let compile = ["-O2", "-shared", "-fPIC", "-o", "clock.so", "clock.c"];
        run(Command::new("cc").current_dir(postgres.server.sandbox.path("")).args(compile)).success();

        let due = (Utc::now() + TimeDelta::hours(12)).duration_trunc(TimeDelta::hours(1))?;
        let schedule = |when: &str, job| format!("SELECT cron.schedule('{when}', '{}');", statement(job));
        let daily: String = (0..jobs).map(|job| schedule(&format!("0 {} * * *", due.hour()), job)).collect();
        // One more job runs at each start, so that no sample meets cold caches.
        let warm_up = schedule("@reboot", jobs);
        postgres.restart(&settings(&postgres, MODES[0]), &[])?;
        postgres.execute(&format!("CREATE EXTENSION pg_cron; {warm_up}{daily}"))?;
        postgres.restart(&[], &[])?;
        Ok(Self { postgres, jobs, due })
    }

    /// Fires the jobs, and returns how many milliseconds late the last one started.
    pub fn last_start(&mut self, mode: Mode) -> Result<f64> {
        for lead in LEADS_MILLISECONDS {
            let moment = self.start_before_due(mode, TimeDelta::milliseconds(lead))?;
            if Utc::now() + QUIET < moment {
                sleep_until(moment + QUIET);
                self.wait_for_successes(1 + self.jobs);
                let starts = self.postgres.starts(&(0..self.jobs))?;
                return lateness(&starts, 0..self.jobs, |_| self.due).map(greatest);
            }
            // Without pg_cron, so that nothing of this try runs on into the next.
            self.postgres.restart(&[], &[])?;
        }
        bail!("pg_cron was never ready in time: is the machine busy?")
    }

    /// Returns the true time at which the jobs are due.
    fn start_before_due(&mut self, mode: Mode, lead: TimeDelta) -> Result<Time> {
        self.postgres.execute("DELETE FROM starts; DELETE FROM cron.job_run_details")?;
        let moment = (Utc::now() + lead).trunc_subsecs(0) + TimeDelta::seconds(1);
        let variables = [
            ("LD_PRELOAD", self.postgres.server.sandbox.path("clock.so").display().to_string()),
            ("CLOCK_SHIFT_SECONDS", (self.due - moment).num_seconds().to_string()),
        ];
        self.postgres.restart(&settings(&self.postgres, mode), &variables)?;
        self.wait_for_successes(1);
        Ok(moment)
    }

    fn wait_for_successes(&self, count: u32) {
        wait_for("pg_cron's jobs to succeed", || {
            self.postgres.count("cron.job_run_details WHERE status = 'succeeded'").is_ok_and(|found| found >= count)
        });
    }
}

fn settings(postgres: &Postgres, mode: Mode) -> Vec<String> {
    vec![
        "shared_preload_libraries=pg_cron".to_owned(),
        format!("cron.host={}", postgres.server.socket_folder()),
        format!("cron.use_background_workers={}", mode.background_workers),
        format!("cron.max_running_jobs={CONCURRENCY}"),
        // A worker's place comes free a little after its job ends.
        format!("max_worker_processes={}", CONCURRENCY * 3),
        // It keeps its journal, as Quoron does, but need not write to the server's log as well.
        "cron.log_statement=off".to_owned(),
    ]
}
