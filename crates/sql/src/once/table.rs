//! The marker table and its transaction, in each dialect.

use std::hash::{BuildHasher, RandomState};

use quoron_template::Dialect;

const MAX_AGE_DAYS: u32 = 400;

/// A query for the table's full name, which no script can change the meaning of.
pub(super) fn find(dialect: Dialect) -> &'static str {
    match dialect {
        // A script may have moved the role's search path for good. Off the path, only a trusted owner will do, as a
        // stranger's table could have triggers.
        Dialect::Postgres => {
            "SELECT format('%I.quoron_once', nspname) FROM pg_catalog.pg_class class \
             JOIN pg_catalog.pg_namespace space ON space.oid = relnamespace \
             JOIN pg_catalog.pg_roles owner ON owner.oid = relowner \
             JOIN pg_catalog.pg_database base ON datname = current_database() \
             WHERE relname = 'quoron_once' AND relkind IN ('r', 'p') AND relpersistence = 'p' \
               AND (pg_table_is_visible(class.oid) \
                 OR (rolname = current_user OR rolsuper OR relowner = datdba) \
                   AND has_schema_privilege(space.oid, 'USAGE') AND has_table_privilege(class.oid, 'INSERT')) \
             ORDER BY pg_table_is_visible(class.oid) DESC, class.oid LIMIT 1"
        }
        Dialect::MySql => {
            "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`.quoron_once') FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name = 'quoron_once' \
               AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')"
        }
        Dialect::Sqlite => "SELECT 'main.quoron_once' FROM main.sqlite_schema WHERE name = 'quoron_once'",
    }
}

/// One statement, so that the table never lacks the indexes for trimming.
pub(super) fn create(dialect: Dialect) -> String {
    let (text, time) = match dialect {
        Dialect::Postgres => ("text", "timestamptz"),
        Dialect::MySql => ("varbinary(700)", "datetime"),
        Dialect::Sqlite => ("text", "text"),
    };
    let ending = match dialect {
        Dialect::MySql => "KEY (scope, run_number), KEY (created_at)) ENGINE = InnoDB",
        _ => "UNIQUE (scope, run_number, run_id, step), UNIQUE (created_at, run_id, step))",
    };
    format!(
        "CREATE TABLE quoron_once (run_id {text} NOT NULL, step bigint NOT NULL, scope {text} NOT NULL, \
         run_number bigint NOT NULL, changes bigint, created_at {time} NOT NULL, PRIMARY KEY (run_id, step), {ending}"
    )
}

/// The database's clock, so that an agent with a wrong one deletes nothing early.
pub(super) fn now(dialect: Dialect) -> &'static str {
    if dialect == Dialect::MySql { "UTC_TIMESTAMP()" } else { "CURRENT_TIMESTAMP" }
}

/// Markers from before this time have expired.
pub(super) fn expiry(dialect: Dialect) -> String {
    match dialect {
        Dialect::Sqlite => format!("datetime('now', '-{MAX_AGE_DAYS} days')"),
        _ => format!("{} - INTERVAL '{MAX_AGE_DAYS}' DAY", now(dialect)),
    }
}

/// The statements around a transaction that nothing inside it can commit.
pub(super) struct Transaction {
    pub begin: String,
    /// Comes before the commit or the rollback.
    pub end: Option<String>,
    pub commit: String,
    pub rollback: String,
}

impl Transaction {
    pub fn new(dialect: Dialect) -> Self {
        if dialect != Dialect::MySql {
            return Transaction {
                begin: "BEGIN".into(),
                end: None,
                commit: "COMMIT".into(),
                rollback: "ROLLBACK".into(),
            };
        }
        // In an ordinary transaction a procedure is free to commit. This one is never prepared, so it ends with its
        // session like any other.
        let name = format!("'quoron-{:016x}'", RandomState::new().hash_one(()));
        Transaction {
            begin: format!("XA START {name}"),
            end: Some(format!("XA END {name}")),
            commit: format!("XA COMMIT {name} ONE PHASE"),
            rollback: format!("XA ROLLBACK {name}"),
        }
    }
}
