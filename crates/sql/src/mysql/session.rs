//! A step holds three kinds of named locks. MySQL cannot list them, only say who holds a given name, so:
//!
//! - one for each hexadecimal digit of its fence that is not 0 lets a successor spell out that fence;
//! - one with the whole fence lets the successor end the session only if it is still in that attempt;
//! - the step lock itself comes last.

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{ChangeUserOpts, Conn, Error, QueryResult, Row};

use super::{explain, kill, values};
use crate::driver::{Failure, Holder, Session, Work};
use crate::identity::{Identity, hash};
use crate::report::{Capture, show};

const FENCE_DIGITS: u64 = 16;

pub(crate) struct MySqlSession {
    connection: Conn,
    /// Named locks span the server, so the database is part of each key.
    database_hash: u64,
    in_transaction: bool,
}

impl MySqlSession {
    pub fn new(connection: Conn) -> Self {
        let database_hash = hash(connection.opts().db_name().unwrap_or_default());
        MySqlSession { connection, database_hash, in_transaction: false }
    }

    fn step_lock(&self, identity: &Identity) -> String {
        format!("quoron:{:016x}", identity.key ^ self.database_hash)
    }

    async fn number(&mut self, query: String) -> Result<Option<u64>, Failure> {
        let row = self.connection.query_first::<Row, _>(query).await.map_err(explain)?;
        Ok(row.and_then(|mut row| row.take_opt::<Option<u64>, _>(row.len().checked_sub(1)?)).transpose()?.flatten())
    }

    async fn run_statement(&mut self, work: Work<'_>, capture: &mut Capture) -> Result<(), Error> {
        // A session has no name that can change, but the process list shows each statement's text.
        let text = format!("/* {} */ {}", work.identity.name, values::render(&work));
        if work.values.is_empty() {
            read(self.connection.query_iter(text).await?, capture).await?;
        } else {
            read(self.connection.exec_iter(text, values::bind(&work)).await?, capture).await?;
        }
        // With RETURNING, MariaDB sends the rows in place of a count.
        capture.count = Some(self.connection.affected_rows().max(capture.rows_returned()));
        let status = self.connection.last_ok_packet().map(|packet| packet.status_flags());
        self.in_transaction = status.is_some_and(|status| status.contains(StatusFlags::SERVER_STATUS_IN_TRANS));
        if self.connection.get_warnings() > 0 {
            for warning in self.connection.query::<Row, _>("SHOW WARNINGS").await? {
                if let [level, _code, message] = &values::show_row(&warning)[..] {
                    capture.notice(&format!("{level}: {message}"), work.output);
                }
            }
        }
        Ok(())
    }
}

fn digit_lock(session: u64, place: u64, digit: u64) -> String {
    format!("quoron:{session}:{place}={digit}")
}

fn attempt_lock(step_lock: &str, holder: Holder) -> String {
    format!("{step_lock}:{:x}={:x}", holder.session, holder.fence)
}

async fn read(mut result: QueryResult<'_, 'static, impl Protocol>, capture: &mut Capture) -> Result<(), Error> {
    while !result.is_empty() {
        if !result.columns_ref().is_empty() {
            capture.start_result_set(result.columns_ref().iter().map(|column| show(Some(column.name_ref()))).collect());
        }
        while let Some(row) = result.next().await? {
            capture.row(|| values::show_row(&row));
        }
    }
    result.drop_result().await
}

impl Session for MySqlSession {
    type Handle = u32;

    fn handle(&self) -> u32 {
        self.connection.id()
    }

    async fn claim(&mut self, identity: &Identity) -> Result<bool, Failure> {
        let ours = Holder { session: self.connection.id().into(), fence: identity.fence };
        let step_lock = self.step_lock(identity);
        let tries: Vec<_> = (0..FENCE_DIGITS)
            .map(|place| (place, ours.fence >> (4 * place) & 15))
            .filter(|&(_, digit)| digit != 0)
            .map(|(place, digit)| digit_lock(ours.session, place, digit))
            .chain([attempt_lock(&step_lock, ours), step_lock])
            .map(|lock| format!("GET_LOCK('{lock}', 0)"))
            .collect();
        Ok(self.number(format!("SELECT {}", tries.join(", "))).await? == Some(1))
    }

    async fn holder(&mut self, identity: &Identity) -> Result<Option<Holder>, Failure> {
        let query = format!("SELECT IS_USED_LOCK('{}')", self.step_lock(identity));
        let Some(session) = self.number(query).await? else { return Ok(None) };
        let mut fence = 0;
        for place in 0..FENCE_DIGITS {
            let held: Vec<_> =
                (1..16).map(|digit| format!("IS_FREE_LOCK('{}')", digit_lock(session, place, digit))).collect();
            fence |= self.number(format!("SELECT FIELD(0, {})", held.join(", "))).await?.unwrap_or(0) << (4 * place);
        }
        // If the session moved on meanwhile, the digits are a mixture, and this lock does not exist.
        let holder = Holder { session, fence };
        let query = format!("SELECT IS_USED_LOCK('{}')", attempt_lock(&self.step_lock(identity), holder));
        Ok(self.number(query).await?.map(|_| holder))
    }

    async fn evict(&mut self, identity: &Identity, holder: Holder) -> Result<(), Failure> {
        let lock = attempt_lock(&self.step_lock(identity), holder);
        kill(&mut self.connection, &format!("IFNULL(IS_USED_LOCK('{lock}'), 0)")).await
    }

    async fn run(&mut self, work: Work<'_>, capture: &mut Capture) -> Result<(), Failure> {
        self.run_statement(work, capture).await.map_err(explain)
    }

    fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Logs in again, as the lighter reset would keep the database that `USE` chose.
    async fn reset(&mut self) -> Result<(), Failure> {
        self.in_transaction = false;
        self.connection.change_user(ChangeUserOpts::default()).await.map_err(explain)
    }

    async fn close(mut self) {
        // The server does not confirm a disconnect, so the rollback is awaited first.
        if self.in_transaction {
            self.reset().await.ok();
        }
        self.connection.disconnect().await.ok();
    }
}
