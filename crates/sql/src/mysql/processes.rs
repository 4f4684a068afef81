//! The server's list of sessions.
//!
//! It is read with `SHOW`. In MySQL every query of `information_schema.processlist` fails while any session's statement
//! has a character of four bytes, and in MariaDB `performance_schema` has no such list.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::{explain, values};
use crate::driver::Failure;

/// A session, as it is shown to people.
pub(super) struct Process {
    pub id: u64,
    pub user: String,
    pub host: String,
    /// Or else its command, such as `Sleep`.
    pub state: String,
    pub query: String,
}

pub(super) async fn is_listed(helper: &mut Conn, session: u32) -> Result<bool, Failure> {
    Ok(read(helper, "SHOW PROCESSLIST").await?.iter().any(|process| process.id == u64::from(session)))
}

/// Without `FULL`, a query is cut after 100 characters.
pub(super) async fn list(helper: &mut Conn) -> Result<Vec<Process>, Failure> {
    read(helper, "SHOW FULL PROCESSLIST").await
}

async fn read(helper: &mut Conn, query: &str) -> Result<Vec<Process>, Failure> {
    let process = |row: Row| {
        let [id, user, host, _database, command, _time, state, query] = values::show_row(&row).first_chunk()?.clone();
        let state = if matches!(state.as_str(), "" | "NULL") { command } else { state };
        Some(Process { id: id.parse().ok()?, user, host, state, query })
    };
    let processes = helper.query_map(query, process).await.map_err(explain)?;
    processes.into_iter().collect::<Option<_>>().ok_or_else(|| "the server's list of sessions cannot be read".into())
}
