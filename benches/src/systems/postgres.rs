//! A throw-away PostgreSQL server, with the table in which SQL jobs record their starts.
//!
//! Quoron, pg_cron and pgbench all reach it in the same way: by a Unix socket in its private data folder.

use std::ops::Range;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quoron_proto::v1::Step;
use quoron_tests::{Cluster, Process, Sandbox, block_on, run, wait_for_some};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio_postgres::{Client, NoTls};

use super::{SERVERS, quoron};
use crate::clock::milliseconds;
use crate::jobs::{Recorder, Start};
use crate::workloads::Scale;

/// How many SQL jobs run at a time.
pub const CONCURRENCY: u32 = 32;
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    running: Option<(Process, Client)>,
    scale: Scale,
    pub sandbox: Sandbox,
}

impl Postgres {
    pub fn start(scale: Scale) -> Result<Self> {
        let mut postgres = Self { running: None, scale, sandbox: Sandbox::default() };
        if geteuid().is_root() {
            chown(postgres.sandbox.path(""), Some(NOBODY), Some(NOBODY))?;
        }
        run(postgres.program("initdb").args(["-D", "data", "-U", "bench", "-A", "trust", "--no-locale", "--no-sync"]))
            .success();
        postgres.restart(&[], &[])?;
        postgres.execute("CREATE TABLE starts (job bigint, time timestamptz)")?;
        Ok(postgres)
    }

    pub fn restart(&mut self, settings: &[String], variables: &[(&str, String)]) -> Result<()> {
        self.stop()?;
        let mut command = self.program("postgres");
        // Each of Quoron's agents may fill a pool of its own.
        command.args(["-D", "data", "-h", "", "-k", &self.socket_folder(), "-N", "200"]);
        command.args(settings.iter().map(|setting| format!("--{setting}"))).envs(variables.iter().cloned());
        if let Some(delay) = self.scale.sync_delay {
            // It then sleeps this long before each sync of its log.
            command.args([&format!("--commit_delay={}", delay.as_micros()), "--commit_siblings=0"]);
        }
        let mut process = self.sandbox.process("postgres", command);
        process.spawn();
        let client = wait_for_some("PostgreSQL to start", || {
            let client = block_on(connect(&self.url())).ok();
            (client.is_some() || !process.is_running()).then_some(client)
        });
        let client = client.with_context(|| format!("PostgreSQL did not start:\n{}", process.log()))?;
        self.running = Some((process, client));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        if let Some((mut process, _client)) = self.running.take() {
            // A fast shutdown, which waits for no client.
            kill_process(Pid::from_raw(process.pid().cast_signed()).context("a process id")?, Signal::INT)?;
            process.wait();
        }
        Ok(())
    }

    pub fn socket_folder(&self) -> String {
        self.sandbox.path("data").display().to_string()
    }

    fn url(&self) -> String {
        format!("postgres://bench@{}/postgres", self.socket_folder().replace('/', "%2F"))
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.sandbox.path("")).env_remove("PGPORT");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn client(&self) -> Result<&Client> {
        Ok(&self.running.as_ref().context("PostgreSQL is not running")?.1)
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        Ok(block_on(self.client()?.batch_execute(sql))?)
    }

    pub fn count(&self, rows: &str) -> Result<u32> {
        let row = block_on(self.client()?.query_one(&format!("SELECT count(*) FROM {rows}"), &[]))?;
        Ok(row.try_get::<_, i64>(0)?.try_into()?)
    }

    /// Quoron, with this database as its default datasource.
    pub fn quoron(&self) -> Cluster {
        let limit = CONCURRENCY.to_string();
        let builder = Cluster::builder(SERVERS).datasource("default", &self.url());
        let builder = builder.env("QUORON_SCHEDULER_CONCURRENT", &limit).env("QUORON_AGENT_MAX_CONNECTIONS", &limit);
        quoron::start(builder, self.scale)
    }

    /// The milliseconds from the first start to the last, when pgbench sends the statement on open connections.
    pub fn pgbench(&self, clients: u32, jobs: u32) -> Result<f64> {
        self.execute("TRUNCATE starts")?;
        self.sandbox.write("job.sql", &statement(0));
        let each = jobs.div_ceil(clients);
        let load = [format!("--client={clients}"), format!("--transactions={each}")];
        run(Command::new("pgbench")
            .current_dir(self.sandbox.path(""))
            .env_remove("PGPORT")
            .args(["--no-vacuum", "--jobs=2", "--file=job.sql"])
            .args(load)
            .arg(self.url()))
        .success();
        let starts = self.starts(&(0..1))?;
        ensure!(starts.len() == (each * clients) as usize, "pgbench made {} rows", starts.len());
        Ok(milliseconds(starts[jobs as usize - 1].time - starts[0].time))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killed, it would leave its shared memory behind.
        let _ = self.stop();
    }
}

impl Recorder for Postgres {
    fn step(&self, job: u32) -> Step {
        Step { sql: statement(job), ..Step::default() }
    }

    fn starts(&self, jobs: &Range<u32>) -> Result<Vec<Start>> {
        let Range { start, end } = jobs;
        let query = format!(
            "SELECT job, (extract(epoch FROM time) * 1000000)::bigint FROM starts
             WHERE job >= {start} AND job < {end} ORDER BY time"
        );
        let rows = block_on(self.client()?.query(&query, &[]))?;
        rows.iter().map(|row| Start::new(row.try_get::<_, i64>(0)?.try_into()?, row.try_get(1)?)).collect()
    }
}

pub fn statement(job: u32) -> String {
    format!("INSERT INTO starts VALUES ({job}, clock_timestamp())")
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
