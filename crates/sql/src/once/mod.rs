//! Markers for `once`. A step inserts its marker before its first statement, so the primary key makes any other attempt
//! wait for the fate of that transaction. Only the marker ever says whether a commit happened.

mod table;
mod trimming;

use quoron_template::{Dialect, Statement, Value};

use self::table::Transaction;
pub(crate) use self::trimming::{Trims, trim_later};
use crate::Once;
use crate::driver::{Failure, NotPermitted, Session, Work};
use crate::identity::Identity;
use crate::report::Capture;

const NEEDED_RIGHTS: &str = "the datasource's user needs SELECT, INSERT, UPDATE and DELETE on it";
const THIS_MARKER: &str = "run_id = {{run_id}} AND step = {{step}}";
/// How PostgreSQL, and MySQL or MariaDB, refuse a statement that would end the marker's transaction.
const REFUSED_COMMITS: [&str; 3] = ["(SQLSTATE 2D000)", "(SQLSTATE 25001)", "(error 1399)"];

/// Runs our own statements the way a script's are run.
pub(crate) struct Clerk<'a> {
    pub dialect: Dialect,
    pub identity: &'a Identity,
    pub permitted: &'a (dyn Fn() -> bool + Sync),
}

/// A marker in a transaction that is still open.
pub(crate) struct Marker {
    table: String,
    key: [(&'static str, Value); 2],
    transaction: Transaction,
}

pub(crate) enum Opening {
    New(Box<Marker>),
    Committed { changes: Option<u64> },
}

impl Clerk<'_> {
    pub async fn open(&self, session: &mut impl Session, once: Once<'_>) -> Result<Opening, Failure> {
        let table = self.table(session).await?;
        let key = [("run_id", Value::Text(once.run_id.into())), ("step", Value::Integer(once.step.into()))];
        let transaction = Transaction::new(self.dialect);
        self.ask(session, &transaction.begin, &[]).await?;
        let insert = format!(
            "INSERT INTO {table} (run_id, step, scope, run_number, changes, created_at) \
             VALUES ({{{{run_id}}}}, {{{{step}}}}, {{{{scope}}}}, {{{{number}}}}, -1, {})",
            table::now(self.dialect)
        );
        let values =
            [&key[..], &[("scope", Value::Text(once.scope.into())), ("number", integer(once.number))]].concat();
        let Err(refusal) = self.ask(session, &insert, &values).await else {
            return Ok(Opening::New(Box::new(Marker { table, key, transaction })));
        };
        // Outside the transaction, whose snapshot may be older than the marker.
        let found = async {
            self.end(session, &transaction, &transaction.rollback).await?;
            self.ask(session, &format!("SELECT changes FROM {table} WHERE {THIS_MARKER}"), &key).await
        };
        match found.await.ok().and_then(first_value) {
            Some(changes) => Ok(Opening::Committed { changes: changes.parse().ok() }),
            None if refusal.is::<NotPermitted>() => Err(refusal),
            None => Err(format!("cannot write the marker to {table}: {refusal}; {NEEDED_RIGHTS}").into()),
        }
    }

    pub async fn commit(
        &self,
        session: &mut impl Session,
        marker: &Marker,
        script: &[Statement<'_>],
        changes: Option<u64>,
    ) -> Result<(), Failure> {
        let Marker { table, key, transaction } = marker;
        if self.dialect == Dialect::Postgres && script.iter().any(|statement| statement.command == "SET") {
            // The script may have taken a role that cannot write markers. Its deferred triggers still run in that role.
            for statement in ["SET CONSTRAINTS ALL IMMEDIATE", "RESET SESSION AUTHORIZATION", "RESET ROLE"] {
                self.ask(session, statement, &[]).await?;
            }
        }
        let changes = changes.map_or("NULL".into(), |rows| rows.min(i64::MAX.cast_unsigned()).to_string());
        let update = format!("UPDATE {table} SET changes = {changes} WHERE {THIS_MARKER}");
        if self.ask(session, &update, key).await?.count != Some(1) {
            return Err(format!("the script removed its marker from {table}, so it was rolled back").into());
        }
        if !(self.permitted)() {
            return Err(NotPermitted.into());
        }
        self.end(session, transaction, &transaction.commit).await.map_err(|error| {
            if error.is::<NotPermitted>() {
                return error;
            }
            format!("COMMIT: {error}; a retry of this run repeats the step only if it did not take effect").into()
        })
    }

    /// Finds the table, or else creates it.
    async fn table(&self, session: &mut impl Session) -> Result<String, Failure> {
        let (find, create) = (table::find(self.dialect), table::create(self.dialect));
        if let Some(table) = first_value(self.ask(session, find, &[]).await?) {
            return Ok(table);
        }
        // An error does not matter if another step was quicker.
        let created = self.ask(session, &create, &[]).await;
        match (first_value(self.ask(session, find, &[]).await?), created) {
            (Some(table), _) => Ok(table),
            (None, Err(error)) if error.is::<NotPermitted>() => Err(error),
            (None, created) => Err(format!(
                "cannot create the table quoron_once: {}. An administrator can create it in the database that the URL \
                 names, and {NEEDED_RIGHTS}: {create}",
                created.err().unwrap_or("it is not an ordinary table with transactions".into())
            )
            .into()),
        }
    }

    async fn end(&self, session: &mut impl Session, transaction: &Transaction, verdict: &str) -> Result<(), Failure> {
        if let Some(end) = &transaction.end {
            self.ask(session, end, &[]).await?;
        }
        self.ask(session, verdict, &[]).await.map(drop)
    }

    async fn ask(&self, session: &mut impl Session, text: &str, values: &[(&str, Value)]) -> Result<Capture, Failure> {
        let value = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| value);
        let statement = &Statement::parse(text, self.dialect, &|name| value(name).is_some())?;
        let values = statement.parameters.iter().filter_map(|parameter| value(parameter.name)).collect();
        let work = Work { identity: self.identity, statement, values, output: &|_| {}, permitted: self.permitted };
        let mut capture = Capture::unlimited();
        session.run(work, &mut capture).await?;
        Ok(capture)
    }
}

/// What to add to the error of a script's statement.
pub(crate) fn advice(error: &str) -> &'static str {
    if REFUSED_COMMITS.iter().any(|code| error.ends_with(code)) {
        "; with `once` the script runs in one transaction, which nothing may commit: move this to a step without `once`"
    } else {
        ""
    }
}

fn first_value(capture: Capture) -> Option<String> {
    capture.first_row()?.into_iter().next()
}

fn integer(number: u64) -> Value {
    Value::Integer(number.try_into().unwrap_or(i64::MAX))
}
