//! SQLite. It runs inside the agent, so each step opens the file anew for a clean session, and the step lock lives in
//! memory: no statement outlives its process.

mod binding;
mod gate;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use quoron_template::Dialect;
use rusqlite::types::{Value as SqliteValue, ValueRef};
use rusqlite::{Connection, ErrorCode, params_from_iter};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use self::binding::Bound;
use self::gate::{Gate, Questions};
use crate::diagnosis::NOT_BLOCKED;
use crate::driver::{DEFAULT_CONNECT_TIMEOUT, Driver, Failure, Holder, NotPermitted, POLL_PERIOD, Session, Work};
use crate::identity::Identity;
use crate::report::{Capture, show, show_binary};

const INSTRUCTIONS_BETWEEN_CHECKS: i32 = 1000;

pub(crate) struct Sqlite {
    shared: Arc<Shared>,
    sessions_opened: AtomicU64,
}

struct Shared {
    path: PathBuf,
    locks: Mutex<HashMap<u64, (Holder, CancellationToken)>>,
}

impl Sqlite {
    /// Reads what follows `sqlite:`.
    pub fn new(rest: &str) -> Result<Self, Failure> {
        let path = rest.trim_prefix("//");
        if path.is_empty() || path.contains('?') {
            return Err("an SQLite URL is sqlite:PATH, with no options".into());
        }
        // An absolute path is never taken for one of SQLite's own `file:` URIs.
        let path = if path == ":memory:" { path.into() } else { std::path::absolute(path)? };
        Ok(Sqlite { shared: Arc::new(Shared { path, locks: Mutex::default() }), sessions_opened: AtomicU64::new(0) })
    }
}

impl Driver for Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;
    type Session = SqliteSession;

    fn address(&self) -> String {
        self.shared.path.display().to_string()
    }

    fn connect_timeout(&self) -> Duration {
        DEFAULT_CONNECT_TIMEOUT
    }

    async fn connect(&self) -> Result<SqliteSession, Failure> {
        let number = self.sessions_opened.fetch_add(1, Ordering::Relaxed) + 1;
        let (gate, questions) = Gate::new();
        Ok(SqliteSession { shared: self.shared.clone(), number, gate, questions, connection: None, lock: None })
    }

    async fn diagnose(&self, gate: Arc<Gate>) -> Result<String, Failure> {
        let is_blocked = gate.is_blocked.load(Ordering::Relaxed);
        Ok(if is_blocked { "the statement was blocked by another connection to the file" } else { NOT_BLOCKED }.into())
    }

    async fn interrupt(&self, gate: Arc<Gate>, answered: &CancellationToken) -> Result<(), Failure> {
        gate.stop.cancel();
        answered.cancelled().await;
        Ok(())
    }
}

pub(crate) struct SqliteSession {
    shared: Arc<Shared>,
    number: u64,
    gate: Arc<Gate>,
    questions: Questions,
    connection: Option<Connection>,
    lock: Option<u64>,
}

impl SqliteSession {
    fn unlock(&mut self) {
        if let Some(key) = self.lock.take() {
            self.shared.locks.lock().remove(&key);
        }
    }
}

impl Drop for SqliteSession {
    fn drop(&mut self) {
        self.gate.stop.cancel();
        self.unlock();
    }
}

impl Session for SqliteSession {
    type Handle = Arc<Gate>;

    fn handle(&self) -> Arc<Gate> {
        self.gate.clone()
    }

    async fn claim(&mut self, identity: &Identity) -> Result<bool, Failure> {
        let ours = Holder { session: self.number, fence: identity.fence };
        let holder = self.shared.locks.lock().entry(identity.key).or_insert((ours, self.gate.stop.clone())).0;
        self.lock = (holder == ours).then_some(identity.key);
        Ok(self.lock.is_some())
    }

    async fn holder(&mut self, identity: &Identity) -> Result<Option<Holder>, Failure> {
        Ok(self.shared.locks.lock().get(&identity.key).map(|(holder, _)| *holder))
    }

    async fn evict(&mut self, identity: &Identity, holder: Holder) -> Result<(), Failure> {
        if let Some((_, stop)) = self.shared.locks.lock().get(&identity.key).filter(|(now, _)| *now == holder) {
            stop.cancel();
        }
        Ok(())
    }

    async fn run(&mut self, work: Work<'_>, capture: &mut Capture) -> Result<(), Failure> {
        let (command, bound) = (work.statement.command.clone(), Bound::new(work.statement, &work.values));
        let (connection, shared, gate) = (self.connection.take(), self.shared.clone(), self.gate.clone());
        let empty = capture.fresh();
        let mut running = spawn_blocking(move || -> Result<_, Failure> {
            let mut connection = connection.map_or_else(|| open(&shared, &gate), Ok)?;
            let sql = bound.finish(&mut connection);
            let result =
                sql.and_then(|(text, values)| run_statement(&connection, &command, &text, &values, &gate, &empty));
            Ok((connection, result))
        });
        let mut is_permitted = true;
        let (connection, result) = loop {
            tokio::select! {
                finished = &mut running => break finished??,
                Some(question) = self.questions.recv() => {
                    is_permitted = (work.permitted)();
                    question.send(is_permitted).ok();
                }
            }
        };
        self.connection = Some(connection);
        *capture = result.map_err(|error| if is_permitted { error } else { NotPermitted.into() })?;
        Ok(())
    }

    fn in_transaction(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_autocommit())
    }

    async fn reset(&mut self) -> Result<(), Failure> {
        // Nobody would answer a question now.
        self.gate.stop.cancel();
        if let Some(connection) = self.connection.take() {
            spawn_blocking(move || drop(connection)).await?;
        }
        self.unlock();
        (self.gate, self.questions) = Gate::new();
        Ok(())
    }

    async fn close(mut self) {
        self.reset().await.ok();
    }
}

fn open(shared: &Shared, gate: &Arc<Gate>) -> Result<Connection, Failure> {
    if let Some(folder) = shared.path.parent() {
        std::fs::create_dir_all(folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    }
    let mut connection = Connection::open(&shared.path)?;
    let (while_busy, while_running, at_commit) = (gate.clone(), gate.clone(), gate.clone());
    connection.busy_handler(Some(move |tries: i32| {
        std::thread::sleep(Duration::from_millis(tries.unsigned_abs().max(1).into()).min(POLL_PERIOD));
        while_busy.may_go_on(true)
    }))?;
    connection.progress_handler(INSTRUCTIONS_BETWEEN_CHECKS, Some(move || !while_running.may_go_on(false)))?;
    // SQLite calls this when it has all the locks that the commit needs, and rolls back on `true`.
    connection.commit_hook(Some(move || !at_commit.may_commit()))?;
    Ok(connection)
}

/// A transaction takes the write lock as it opens: of two that read and then write, one would fail as busy.
fn run_statement(
    connection: &Connection,
    command: &str,
    text: &str,
    values: &[SqliteValue],
    gate: &Gate,
    empty: &Capture,
) -> Result<Capture, Failure> {
    match command {
        "BEGIN" if !text.to_ascii_uppercase().contains("EXCLUSIVE") => {
            // Without this check, a statement after a forgotten semicolon would vanish.
            connection.prepare(text)?;
            run_when_free(connection, "BEGIN IMMEDIATE", values, gate, empty)
        }
        "SAVEPOINT" if connection.is_autocommit() => {
            let capture = run_when_free(connection, text, values, gate, empty)?;
            // A savepoint has no IMMEDIATE. This write changes no data, and a read-only file may refuse it.
            connection.execute_batch("PRAGMA incremental_vacuum(1)").ok();
            Ok(capture)
        }
        _ => run_when_free(connection, text, values, gate, empty),
    }
}

fn run_when_free(
    connection: &Connection,
    text: &str,
    values: &[SqliteValue],
    gate: &Gate,
    empty: &Capture,
) -> Result<Capture, Failure> {
    let stands_alone = connection.is_autocommit();
    let mut is_blocked = false;
    while gate.may_go_on(is_blocked) {
        match run_once(connection, text, values, empty.fresh()) {
            // To avoid a deadlock SQLite may give up without asking the busy handler. It has then undone the statement.
            Err(error) if stands_alone && error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                is_blocked = true;
                std::thread::sleep(POLL_PERIOD);
            }
            result => return Ok(result?),
        }
    }
    Err("interrupted".into())
}

fn run_once(
    connection: &Connection,
    text: &str,
    values: &[SqliteValue],
    mut capture: Capture,
) -> rusqlite::Result<Capture> {
    let changes_before = connection.total_changes();
    let mut statement = connection.prepare(text)?;
    let width = statement.column_count();
    capture.start_result_set(statement.column_names().map(|name| show(Some(name.as_bytes()))).collect());
    let mut rows = statement.query(params_from_iter(values))?;
    while let Some(row) = rows.next()? {
        capture.row(|| (0..width).filter_map(|column| row.get_ref(column).ok()).map(show_value).collect());
    }
    // A write to a view counts nothing itself; its trigger's writes show only in the total.
    let own = connection.changes();
    capture.count = Some(if own > 0 { own } else { connection.total_changes() - changes_before });
    Ok(capture)
}

fn show_value(value: ValueRef) -> String {
    match value {
        ValueRef::Null => show(None),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}"),
        ValueRef::Text(text) => show(Some(text)),
        ValueRef::Blob(bytes) => show_binary(bytes),
    }
}
