//! What a session waits for. MySQL and MariaDB keep that in different places, which may be off or need privileges.

use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::processes::{self, Process};
use crate::diagnosis::{NOT_BLOCKED, blocked_by};
use crate::driver::Failure;

/// InnoDB refreshes its lists of locks only if nobody has read them for 100 ms.
const REFRESH_PAUSE: Duration = Duration::from_millis(150);
const MAX_BLOCKERS: usize = 10;

/// These end in a comparison with the waiting session's id.
const MARIADB_ROW_LOCKS: &str = "SELECT holder.trx_mysql_thread_id FROM information_schema.innodb_lock_waits \
    JOIN information_schema.innodb_trx holder ON holder.trx_id = blocking_trx_id \
    JOIN information_schema.innodb_trx waiter ON waiter.trx_id = requesting_trx_id \
    WHERE waiter.trx_mysql_thread_id =";
const MYSQL_ROW_LOCKS: &str = "SELECT holder.processlist_id FROM performance_schema.data_lock_waits \
    JOIN performance_schema.threads holder ON holder.thread_id = blocking_thread_id \
    JOIN performance_schema.threads waiter ON waiter.thread_id = requesting_thread_id \
    WHERE waiter.processlist_id =";
const METADATA_LOCKS: &str = "SELECT holder.processlist_id FROM performance_schema.metadata_locks wanted \
    JOIN performance_schema.metadata_locks held ON held.object_type = wanted.object_type \
      AND held.object_schema <=> wanted.object_schema AND held.object_name <=> wanted.object_name \
      AND held.owner_thread_id <> wanted.owner_thread_id \
    JOIN performance_schema.threads holder ON holder.thread_id = held.owner_thread_id \
    JOIN performance_schema.threads waiter ON waiter.thread_id = wanted.owner_thread_id \
    WHERE wanted.lock_status = 'PENDING' AND held.lock_status = 'GRANTED' AND waiter.processlist_id =";

pub(super) async fn diagnose(helper: &mut Conn, session: u32) -> Result<String, Failure> {
    let own = processes::list(helper).await?.into_iter().find(|process| process.id == u64::from(session));
    let state = own.map_or_default(|process| process.state);
    let is_waiting = state.starts_with("Waiting for") || state == "User lock";
    let sources = if is_waiting { &[METADATA_LOCKS][..] } else { &[MARIADB_ROW_LOCKS, MYSQL_ROW_LOCKS] };
    let mut shows_locks = false;
    for pause in [Duration::ZERO, REFRESH_PAUSE] {
        tokio::time::sleep(pause).await;
        for source in sources {
            let Ok(holders) = helper.query::<Option<u64>, _>(format!("{source} {session}")).await else { continue };
            shows_locks = true;
            let blockers = describe(helper, holders.into_iter().flatten().collect()).await?;
            if !blockers.is_empty() {
                return Ok(blocked_by(&["session", "user", "host", "state", "query"], &blockers));
            }
        }
    }
    Ok(if shows_locks && !is_waiting {
        format!("{NOT_BLOCKED} (state: {state})")
    } else {
        format!("the statement's state was \"{state}\"; the server does not show this user who holds locks")
    })
}

async fn describe(helper: &mut Conn, sessions: Vec<u64>) -> Result<Vec<Vec<String>>, Failure> {
    if sessions.is_empty() {
        return Ok(Vec::new());
    }
    let wanted = processes::list(helper).await?.into_iter().filter(|process| sessions.contains(&process.id));
    let row = |Process { id, user, host, state, query }| vec![id.to_string(), user, host, state, query];
    Ok(wanted.take(MAX_BLOCKERS).map(row).collect())
}
