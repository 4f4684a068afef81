//! A step holds its advisory lock, and two shared ones that show the halves of its fence to others in `pg_locks`.

use quoron_template::Value;

use super::Handle;
use super::binding::Types;
use super::wire::{Query, ServerError, Wire};
use crate::diagnosis::{NOT_BLOCKED, blocked_by};
use crate::driver::{Failure, Holder, Session, Work};
use crate::identity::Identity;
use crate::report::Capture;

/// The first keys of the fence's locks: "QUOH" and "QUOL" in ASCII.
const FENCE_HIGH: u32 = 0x5155_4f48;
const FENCE_LOW: u32 = 0x5155_4f4c;

pub(crate) struct PostgresSession {
    wire: Wire,
    handle: Handle,
}

impl PostgresSession {
    pub(super) fn new(wire: Wire, handle: Handle) -> Self {
        PostgresSession { wire, handle }
    }

    pub(super) async fn terminate(&mut self, process: u64) -> Result<(), Failure> {
        self.wire.ask(&format!("SELECT pg_terminate_backend({process})"), &[]).await.map(drop)
    }

    pub(super) async fn diagnose(&mut self, process: u64) -> Result<String, Failure> {
        // A prepared transaction has no process, and appears as 0.
        let text = &format!(
            "SELECT DISTINCT pid, usename, application_name, CASE pid WHEN 0 THEN 'prepared transaction' ELSE state END, \
             query FROM unnest(pg_blocking_pids({process})) pid LEFT JOIN pg_stat_activity USING (pid) ORDER BY pid"
        );
        let mut capture = Capture::default();
        self.wire.run(Query { text, values: &[], types: &[] }, &mut capture, &|_| {}).await?;
        let blockers = capture.into_rows();
        if !blockers.is_empty() {
            return Ok(blocked_by(&["pid", "user", "application", "state", "query"], &blockers));
        }
        let query = format!(
            "SELECT wait_event_type || ' ' || wait_event FROM pg_stat_activity \
             WHERE pid = {process} AND wait_event IS NOT NULL"
        );
        let event = self.wire.ask(&query, &[]).await?;
        Ok(event.map_or(NOT_BLOCKED.into(), |event| format!("{NOT_BLOCKED} (wait event: {})", event.concat())))
    }

    /// A `timestamp` without a zone ignores a value's offset, so a time is written in the session's zone, where it
    /// compares rightly with what `now()` stored.
    async fn text_of(&mut self, value: &Value) -> Result<Option<String>, Failure> {
        let text = value.to_text();
        if !matches!(value, Value::Time(_)) || matches!(self.wire.time_zone.as_str(), "UTC" | "Etc/UTC" | "GMT") {
            return Ok(text);
        }
        let row = self.wire.ask("SELECT to_json($1::timestamptz) #>> '{}'", &[text]).await?;
        Ok(row.and_then(|mut row| row.pop()))
    }
}

/// A query for the process and fence of the lock's holder, from one snapshot of `pg_locks`.
fn holder_query(identity: &Identity) -> String {
    let half = |class| format!("coalesce(max(objid::int8) FILTER (WHERE objsubid = 2 AND classid = {class}), 0)");
    format!(
        "SELECT pid, {}::numeric * 4294967296 + {} AS fence FROM pg_locks \
         WHERE locktype = 'advisory' AND granted \
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
         GROUP BY pid HAVING bool_or(objsubid = 1 AND classid = '{}' AND objid = '{}')",
        half(FENCE_HIGH),
        half(FENCE_LOW),
        identity.key >> 32,
        identity.key as u32,
    )
}

impl Session for PostgresSession {
    type Handle = Handle;

    fn handle(&self) -> Handle {
        self.handle.clone()
    }

    async fn claim(&mut self, identity: &Identity) -> Result<bool, Failure> {
        let query = format!(
            "SELECT set_config('application_name', $1, false), pg_advisory_lock_shared({FENCE_HIGH}, $2), \
             pg_advisory_lock_shared({FENCE_LOW}, $3), pg_backend_pid(), pg_try_advisory_lock($4)"
        );
        let values = [
            identity.name.clone(),
            ((identity.fence >> 32) as i32).to_string(),
            (identity.fence as i32).to_string(),
            identity.key.cast_signed().to_string(),
        ];
        let row = self.wire.ask(&query, &values.map(Some)).await?;
        let Some([.., process, locked]) = row.as_deref() else { return Err("no answer about the step's lock".into()) };
        self.handle.process = process.parse()?;
        Ok(locked == "t")
    }

    async fn holder(&mut self, identity: &Identity) -> Result<Option<Holder>, Failure> {
        let row = self.wire.ask(&holder_query(identity), &[]).await?;
        let Some([process, fence]) = row.as_deref() else { return Ok(None) };
        Ok(Some(Holder { session: process.parse()?, fence: fence.parse()? }))
    }

    async fn evict(&mut self, identity: &Identity, Holder { session, fence }: Holder) -> Result<(), Failure> {
        let holder = holder_query(identity);
        let query = format!(
            "SELECT pg_terminate_backend(pid) FROM ({holder}) holder WHERE pid = {session} AND fence = {fence}"
        );
        self.wire.ask(&query, &[]).await.map(drop)
    }

    async fn run(&mut self, work: Work<'_>, capture: &mut Capture) -> Result<(), Failure> {
        let text = work.statement.render(|index| format!("${}", index + 1));
        let mut values = Vec::with_capacity(work.values.len());
        for value in &work.values {
            values.push(self.text_of(value).await?);
        }
        // A refused choice of types would abort the user's transaction.
        let is_guarded = self.wire.in_transaction() && !values.is_empty();
        if is_guarded {
            self.wire.ask("SAVEPOINT quoron_types", &[]).await?;
        }
        let mut types = Types::new(&work);
        let mut first_refusal = None;
        while let Err(error) =
            self.wire.run(Query { text: &text, values: &values, types: &types.chosen }, capture, work.output).await
        {
            if self.wire.has_executed {
                return Err(error);
            }
            if !error.downcast_ref::<ServerError>().is_some_and(|refusal| types.revise(refusal)) {
                return Err(match first_refusal {
                    Some(first) => format!("{first}; with the values' own types: {error}").into(),
                    None => error,
                });
            }
            first_refusal.get_or_insert(error);
            if is_guarded {
                self.wire.ask("ROLLBACK TO quoron_types", &[]).await?;
            }
        }
        if is_guarded {
            self.wire.ask("RELEASE quoron_types", &[]).await?;
        }
        Ok(())
    }

    fn in_transaction(&self) -> bool {
        self.wire.in_transaction()
    }

    async fn reset(&mut self) -> Result<(), Failure> {
        if self.wire.in_transaction() {
            self.wire.ask("ROLLBACK", &[]).await?;
        }
        self.wire.ask("DISCARD ALL", &[]).await.map(drop)
    }

    async fn close(self) {
        self.wire.close().await;
    }
}
