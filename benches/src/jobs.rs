//! Numbered jobs that record their own start, and the checks on what they recorded.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use quoron_proto::v1::Step;
use quoron_tests::Sandbox;

use crate::clock::{Time, milliseconds};

/// What an agent runs a `shell` step with.
pub const BASH: [&str; 7] = ["bash", "--norc", "-e", "-o", "pipefail", "-c", "--"];
/// The time in bash. Without the decimal sign, which depends on the locale, it is in microseconds.
pub const MICROSECONDS: &str = "${EPOCHREALTIME/[.,]/}";
const STARTS_FILE: &str = "starts";

#[derive(Clone, Copy)]
pub struct Start {
    pub job: u32,
    pub time: Time,
}

impl Start {
    pub fn new(job: u32, microseconds: i64) -> Result<Self> {
        Ok(Self { job, time: DateTime::from_timestamp_micros(microseconds).context("a start time out of range")? })
    }
}

/// Jobs of one kind, and the place where they record their starts.
pub trait Recorder {
    fn step(&self, job: u32) -> Step;

    /// What these jobs have recorded so far.
    fn starts(&self, jobs: &Range<u32>) -> Result<Vec<Start>>;
}

/// Shell jobs that append to a file. They use only builtins, so each costs one process.
#[derive(Default)]
pub struct ShellJobs {
    pub folder: Sandbox,
}

impl ShellJobs {
    /// Forgets the starts so far.
    pub fn clear(&self) {
        self.folder.write(STARTS_FILE, "");
    }
}

impl Recorder for ShellJobs {
    fn step(&self, job: u32) -> Step {
        let file = self.folder.path(STARTS_FILE).to_string_lossy().replace('\'', r"'\''");
        Step { shell: format!("echo {job} {MICROSECONDS} >>'{file}'"), ..Step::default() }
    }

    fn starts(&self, jobs: &Range<u32>) -> Result<Vec<Start>> {
        let parse = |line: &str| {
            let (job, time) = line.split_once(' ').with_context(|| format!("a job recorded {line:?}"))?;
            Start::new(job.parse()?, time.parse()?)
        };
        let text = self.folder.read(STARTS_FILE);
        let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let mut starts = whole_lines.map(parse).collect::<Result<Vec<_>>>()?;
        starts.retain(|start| jobs.contains(&start.job));
        Ok(starts)
    }
}

/// Each job's lateness in milliseconds, provided that each started once and none early.
pub fn lateness(starts: &[Start], jobs: Range<u32>, due: impl Fn(u32) -> Time) -> Result<Vec<f64>> {
    jobs.map(|job| {
        let times: Vec<_> = starts.iter().filter(|start| start.job == job).map(|start| start.time).collect();
        ensure!(times.len() == 1, "job {job} started {} times", times.len());
        let late = milliseconds(times[0] - due(job));
        ensure!(late >= 0.0, "job {job} started {} ms early", -late);
        Ok(late)
    })
    .collect()
}

pub fn greatest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(starts: &[(u32, i64)]) -> Result<Vec<f64>, String> {
        let starts: Vec<_> = starts.iter().map(|&(job, time)| Start::new(job, time).unwrap()).collect();
        lateness(&starts, 0..2, |_| DateTime::UNIX_EPOCH).map_err(|error| error.to_string())
    }

    #[test]
    fn lost_doubled_and_early_jobs_are_caught() {
        assert_eq!(check(&[(1, 500_000), (0, 0)]), Ok(vec![0.0, 500.0]));
        assert_eq!(check(&[(0, 0)]).unwrap_err(), "job 1 started 0 times");
        assert_eq!(check(&[(0, 0), (0, 1), (1, 0)]).unwrap_err(), "job 0 started 2 times");
        assert_eq!(check(&[(0, 0), (1, -500_000)]).unwrap_err(), "job 1 started 500 ms early");
    }
}
