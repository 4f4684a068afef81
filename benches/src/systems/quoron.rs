//! Quoron, through the client that its users have.

use std::collections::HashSet;
use std::fmt::Display;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{SecondsFormat, SubsecRound, TimeDelta, Utc};
use quoron_client::Client;
use quoron_proto::v1::{ApplyTasksRequest, Counts, CreateTaskRequest, GetTaskRequest, ListTasksRequest, Task};
use quoron_test_disk::Disk;
use quoron_tests::{Builder, Cluster, Process, Sandbox, Server, block_on, wait_for};

use super::{Replicated, SERVERS, Writer};
use crate::clock::{Time, sleep_until};
use crate::figures::Subject;
use crate::jobs::{Recorder, lateness};
use crate::workloads::Scale;

/// The most tasks in one `apply`.
pub const APPLY_LIMIT: u32 = 100_000;
/// How long after the last fire the benchmark stays off the processors.
const QUIET: TimeDelta = TimeDelta::milliseconds(200);

impl Replicated for Cluster {
    const SUBJECT: Subject = Subject::Quoron;
    type Writer = Client;

    fn start(scale: Scale) -> Result<Self> {
        Ok(start(Cluster::builder(SERVERS), scale))
    }

    fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    fn term(&self) -> Result<u64> {
        Ok(self.status().term)
    }

    fn leader(&mut self) -> Result<&mut Process> {
        let name = self.status().leader;
        Ok(self.server_mut(&name))
    }

    fn writer(&self) -> Result<Client> {
        Ok(self.client())
    }

    fn surviving_writer(&self) -> Result<Client> {
        Ok(self.client())
    }

    fn find(&self, name: &str) -> Result<()> {
        Ok(self.call(|client| client.get_task(GetTaskRequest { name: name.to_owned() })).map(drop)?)
    }

    fn names(&self) -> Result<HashSet<String>> {
        Ok(self.tasks().into_iter().map(|task| task.name).collect())
    }
}

impl Writer for Client {
    async fn create(&self, task: Task) -> Result<()> {
        self.create_task(CreateTaskRequest { task: Some(task), ..Default::default() }).await?;
        Ok(())
    }
}

pub fn start(builder: Builder, scale: Scale) -> Cluster {
    let mut cluster = builder.prepare();
    if let Some(delay) = scale.sync_delay {
        for server in &mut cluster.servers {
            let disk = Disk::new(server.data_dir());
            disk.slow(delay);
            server.command().envs(disk.environment());
            // Its files must last as long as the cluster, whose sandbox removes them.
            mem::forget(disk);
        }
    }
    cluster.start();
    cluster
}

pub fn wait_until_idle(cluster: &Cluster) {
    wait_for("all runs to end", || {
        let status = cluster.status();
        status.running + status.queued == 0
    });
}

/// Creates all of the tasks in one call.
pub fn apply(cluster: &Cluster, tasks: Vec<Task>) -> Result<()> {
    let count = tasks.len();
    let reply = cluster.call(|client| client.apply_tasks(ApplyTasksRequest { tasks, ..Default::default() }))?;
    ensure!(reply.created as usize == count, "an apply of {count} new tasks created {}", reply.created);
    Ok(())
}

/// Creates a task for each number below `count`, in as few calls as the limit allows.
pub fn fill(cluster: &Cluster, count: u32, task: impl Fn(u32) -> Task) -> Result<()> {
    let batch = |first: u32| (first..count.min(first + APPLY_LIMIT)).map(&task).collect();
    (0..count).step_by(APPLY_LIMIT as usize).try_for_each(|first| apply(cluster, batch(first)))
}

/// The time from SIGTERM to these servers, or with no names to all, until all follow a leader that answers.
pub fn restart(cluster: &mut Cluster, names: &[String]) -> Result<Duration> {
    let start = Instant::now();
    let is_chosen = |server: &&mut Server| names.is_empty() || names.iter().any(|name| name == server.name());
    cluster.servers.iter_mut().filter(is_chosen).for_each(|server| server.begin_termination());
    let stop = |server: &mut Server| {
        let status = server.wait();
        ensure!(
            status.success(),
            "{} ended with {status}: {}",
            server.name(),
            server.log().lines().last().unwrap_or_default()
        );
        Ok(())
    };
    let stops: Vec<_> = cluster.servers.iter_mut().filter(is_chosen).map(stop).collect();
    cluster.start();
    stops.into_iter().collect::<Result<()>>()?;
    // The leader may go by what it heard before the stop, so each server is asked too.
    for client in cluster.servers.iter().map(Server::client) {
        block_on(client.list_tasks(ListTasksRequest { page_size: 1, ..Default::default() }))?;
    }
    Ok(start.elapsed())
}

/// Jobs that fire once each, at even gaps.
pub struct Fires {
    pub jobs: Range<u32>,
    first: Time,
    gap: TimeDelta,
}

impl Fires {
    /// Plans the first fire far enough ahead for the servers to have come to rest.
    pub fn plan(scale: Scale, jobs: Range<u32>, gap: TimeDelta) -> Self {
        Self { jobs, first: (Utc::now() + TimeDelta::seconds(scale.pick(1, 2))).trunc_subsecs(3), gap }
    }

    pub fn due(&self, job: u32) -> Time {
        self.first + self.gap * (job - self.jobs.start).cast_signed()
    }

    pub fn task_name(job: impl Display) -> String {
        format!("job-{job}")
    }

    pub fn expression(&self, job: u32) -> String {
        format!("@at {}", self.due(job).to_rfc3339_opts(SecondsFormat::Millis, true))
    }

    pub fn schedule(&self, cluster: &Cluster, recorder: &impl Recorder) -> Result<()> {
        let task = |job| Task {
            name: Self::task_name(job),
            schedule: self.expression(job),
            steps: vec![recorder.step(job)],
            ..Task::default()
        };
        apply(cluster, self.jobs.clone().map(task).collect())?;
        self.check_ahead()
    }

    /// To be called once the schedules are stored.
    pub fn check_ahead(&self) -> Result<()> {
        ensure!(Utc::now() < self.first, "the jobs were due before they were stored: is the machine busy?");
        Ok(())
    }

    /// Waits until nothing is left to run, and checks that each job's journal counts one success and nothing else.
    pub fn finish(&self, cluster: &Cluster) -> Result<()> {
        sleep_until(self.due(self.jobs.end - 1) + QUIET);
        wait_until_idle(cluster);
        for task in self.jobs.clone().map(|job| cluster.task(&Self::task_name(job))) {
            let counts = task.status.and_then(|status| status.counts);
            let once = Counts { succeeded: 1, ..Counts::default() };
            ensure!(counts == Some(once), "{} did not succeed once: {:?}", task.name, cluster.runs(&task.name));
        }
        Ok(())
    }

    /// Runs the jobs on a healthy cluster, and returns how many milliseconds late each started.
    pub fn measure(&self, cluster: &Cluster, recorder: &impl Recorder) -> Result<Vec<f64>> {
        cluster.without_election(|| {
            self.schedule(cluster, recorder)?;
            self.finish(cluster)
        })?;
        lateness(&recorder.starts(&self.jobs)?, self.jobs.clone(), |job| self.due(job))
    }
}
