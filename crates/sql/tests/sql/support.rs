//! A fresh database for each test, and the one place that builds a `Request`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use quoron_sql::{Datasources, End, Once, Outcome, Request};
use quoron_template::Value;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    MariaDb,
    MySql,
    Sqlite,
}

pub const ALL: &[Kind] = &[Kind::Postgres, Kind::MariaDb, Kind::MySql, Kind::Sqlite];
pub const SERVERS: &[Kind] = &[Kind::Postgres, Kind::MariaDb, Kind::MySql];

pub fn setting(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run the tests under scripts/databases"))
}

/// Differs from every other, also from those of earlier test runs on the same servers.
fn unique_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("test_{now:x}_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// An agent's datasources, with `url` as the default.
pub fn agent(url: &str, max_connections: usize) -> Datasources {
    Datasources::new(&BTreeMap::from([("default".into(), url.into())]), max_connections).unwrap()
}

pub struct Database {
    pub kind: Kind,
    pub name: String,
    pub url: String,
    pub agent: Datasources,
    _folder: TempDir,
}

impl Database {
    pub async fn new(kind: Kind) -> Self {
        let (name, folder) = (unique_name(), TempDir::new().unwrap());
        let create_on = async |server: String| {
            Step::new(&format!("CREATE DATABASE {name}")).succeeds(&agent(&server, 1)).await;
            format!("{}/{name}", server.rsplit_once('/').unwrap().0)
        };
        let url = match kind {
            Kind::Postgres => create_on(setting("QUORON_TEST_POSTGRES")).await,
            Kind::MariaDb => create_on(setting("QUORON_TEST_MARIADB")).await,
            Kind::MySql => create_on(setting("QUORON_TEST_MYSQL")).await,
            Kind::Sqlite => format!("sqlite:{}/{name}.db", folder.path().display()),
        };
        Database { kind, agent: agent(&url, 8), name, url, _folder: folder }
    }

    /// Runs a script that must succeed.
    pub async fn run(&self, script: &str) -> Outcome {
        Step::new(script).succeeds(&self.agent).await
    }

    pub async fn rows(&self, query: &str) -> String {
        rows(&self.run(query).await)
    }

    /// The table of sessions in MariaDB or MySQL.
    pub fn process_list(&self) -> &'static str {
        // MySQL's other one fails while any session's statement has a character of four bytes.
        if self.kind == Kind::MySql { "performance_schema.processlist" } else { "information_schema.processlist" }
    }

    /// A query that counts this database's rows in that table.
    pub fn sessions(&self, condition: &str) -> String {
        format!("SELECT count(*) FROM {} WHERE db = database() AND {condition}", self.process_list())
    }

    pub async fn wait_for_rows(&self, query: &str, expected: &str) {
        let mut found = String::new();
        let poll = async {
            loop {
                found = self.rows(query).await;
                if found == expected {
                    break;
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let waited = timeout(PATIENCE, poll).await;
        assert!(waited.is_ok(), "{:?}: {query} still gives {found:?}, not {expected:?}", self.kind);
    }
}

/// Runs `test` on a fresh database of each kind, side by side.
pub async fn on_each(kinds: &[Kind], test: impl AsyncFn(&Database)) {
    futures::future::join_all(kinds.iter().map(async |&kind| test(&Database::new(kind).await).await)).await;
}

/// The last statement's rows, as in `1|a,2|b`.
pub fn rows(outcome: &Outcome) -> String {
    let rows = outcome.statements.last().into_iter().flat_map(|result| &result.rows);
    rows.map(|row| row.values.join("|")).collect::<Vec<_>>().join(",")
}

/// What a `Request` borrows. By default it shares its lock with no other step.
pub struct Step {
    pub datasource: String,
    pub script: String,
    pub values: BTreeMap<String, Value>,
    pub step_id: String,
    pub lock_name: String,
    pub fence: u64,
    pub cancel: CancellationToken,
    pub permitted: AtomicBool,
    /// The lease runs out as soon as the step has asked for it once.
    pub loses_lease: bool,
    pub once: Option<Once<'static>>,
    pub began: AtomicBool,
    pub diagnose: bool,
    pub only_ends_leftover: bool,
    output: Mutex<Vec<u8>>,
}

impl Step {
    pub fn new(script: &str) -> Self {
        let task = unique_name();
        Step {
            datasource: "default".into(),
            script: script.into(),
            values: BTreeMap::new(),
            step_id: format!("{task}.1.1"),
            lock_name: task,
            fence: 1,
            cancel: CancellationToken::new(),
            permitted: AtomicBool::new(true),
            loses_lease: false,
            once: None,
            began: AtomicBool::new(false),
            diagnose: false,
            only_ends_leftover: false,
            output: Mutex::default(),
        }
    }

    pub fn with(mut self, name: &str, value: Value) -> Self {
        self.values.insert(name.into(), value);
        self
    }

    pub fn locking(mut self, lock_name: &str, fence: u64) -> Self {
        (self.lock_name, self.fence) = (lock_name.into(), fence);
        self
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock()).into()
    }

    pub async fn run(&self, agent: &Datasources) -> Outcome {
        let request = Request {
            datasource: &self.datasource,
            script: &self.script,
            values: &self.values,
            step_id: &self.step_id,
            lock_name: &self.lock_name,
            fence: self.fence,
            cancel: &self.cancel,
            permitted: &|| self.permitted.fetch_and(!self.loses_lease, Ordering::SeqCst),
            output: &|piece| self.output.lock().extend(piece),
            once: self.once,
            began: &|| self.began.store(true, Ordering::SeqCst),
            diagnose: &|| self.diagnose,
        };
        let running = async {
            if self.only_ends_leftover { agent.end_leftover(request).await } else { agent.execute(request).await }
        };
        timeout(PATIENCE, running).await.unwrap_or_else(|_| panic!("{} hangs", self.script))
    }

    pub async fn succeeds(&self, agent: &Datasources) -> Outcome {
        let outcome = self.run(agent).await;
        assert_eq!(outcome.end, End::Succeeded, "{}", self.script);
        outcome
    }

    /// The message of a step that must fail.
    pub async fn fails(&self, agent: &Datasources) -> String {
        match self.run(agent).await.end {
            End::Failed(message) => message,
            other => panic!("{} should fail, but ended as {other:?}", self.script),
        }
    }
}
