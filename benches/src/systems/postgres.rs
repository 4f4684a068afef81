//! A throw-away PostgreSQL server, with the table in which SQL jobs record their starts.
//!
//! Quoron, pg_cron and pgbench all reach it in the same way: by a Unix socket in its private data folder.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use quoron_proto::v1::Step;
use quoron_tests::{Cluster, PostgresServer, block_on, run};
use tokio_postgres::{Client, NoTls};

use super::{SERVERS, quoron};
use crate::clock::milliseconds;
use crate::jobs::{Recorder, Start};
use crate::workloads::Scale;

/// How many SQL jobs run at a time.
pub const CONCURRENCY: u32 = 32;

pub struct Postgres {
    client: Option<Client>,
    scale: Scale,
    pub server: PostgresServer,
}

impl Postgres {
    pub fn start(scale: Scale) -> Result<Self> {
        let mut postgres = Self { client: None, scale, server: PostgresServer::create() };
        postgres.restart(&[], &[])?;
        postgres.execute("CREATE TABLE starts (job bigint, time timestamptz)")?;
        Ok(postgres)
    }

    pub fn restart(&mut self, settings: &[String], variables: &[(&str, String)]) -> Result<()> {
        self.client = None;
        self.server.stop();
        let mut settings = settings.to_vec();
        if let Some(delay) = self.scale.sync_delay {
            // It then sleeps this long before each sync of its log.
            settings.extend([format!("commit_delay={}", delay.as_micros()), "commit_siblings=0".to_owned()]);
        }
        self.server.spawn(&settings, variables);
        self.server.wait_until_ready();
        self.client = Some(block_on(connect(&self.server.url()))?);
        Ok(())
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().context("PostgreSQL is not running")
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
        let builder = Cluster::builder(SERVERS).datasource("default", &self.server.url());
        let builder = builder.env("QUORON_SCHEDULER_CONCURRENT", &limit).env("QUORON_AGENT_MAX_CONNECTIONS", &limit);
        quoron::start(builder, self.scale)
    }

    /// The milliseconds from the first start to the last, when pgbench sends the statement on open connections.
    pub fn pgbench(&self, clients: u32, jobs: u32) -> Result<f64> {
        self.execute("TRUNCATE starts")?;
        self.server.sandbox.write("job.sql", &statement(0));
        let each = jobs.div_ceil(clients);
        let load = [format!("--client={clients}"), format!("--transactions={each}")];
        run(self
            .server
            .program("pgbench")
            .current_dir(self.server.sandbox.path(""))
            .env_remove("PGPORT")
            .args(["--no-vacuum", "--jobs=2", "--file=job.sql"])
            .args(load)
            .arg(self.server.url()))
        .success();
        let starts = self.starts(&(0..1))?;
        ensure!(starts.len() == (each * clients) as usize, "pgbench made {} rows", starts.len());
        Ok(milliseconds(starts[jobs as usize - 1].time - starts[0].time))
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
