//! Finds statements that cannot share one transaction with a `once` marker. What hides in a procedure is left to the
//! database, which refuses it within that transaction.

use super::Dialect;
use super::lexer::{Token, is_at};
use super::splitter::Splitter;
use crate::Error;
use crate::error::line_at;

const CONTROLS: &str = "controls the transaction; remove it, as `once` runs the whole script in one";
const STANDS_ALONE: &str = "cannot run in a transaction; move it to a step without `once`";
const COMMITS: &str = "commits implicitly in MySQL and MariaDB; move it to a step without `once`";

#[rustfmt::skip]
const IMPLICIT_COMMITS: &[&str] = &[
    "ALTER", "RENAME", "TRUNCATE", "GRANT", "REVOKE", "LOCK", "UNLOCK", "CHECK", "OPTIMIZE", "REPAIR", "FLUSH", "RESET",
    "CACHE", "INSTALL", "UNINSTALL", "START", "STOP", "CHANGE", "BACKUP",
];

/// Refuses a script that cannot run with `once` in this dialect.
pub fn check_once_in(script: &str, dialect: Dialect) -> Result<(), Error> {
    let script = script.trim_start_matches('\u{feff}');
    let mut splitter = Splitter::new(script, dialect);
    let mut refusal = None;
    while let Some(tokens) = splitter.next_statement()? {
        if refusal.is_none() {
            refusal = problem(tokens, dialect).map(|problem| Error::NotOnce {
                command: tokens[0].text.to_ascii_uppercase(),
                problem,
                line: line_at(script, tokens[0].start),
            });
        }
    }
    refusal.map_or(Ok(()), Err)
}

/// Refuses a script that no database could run with `once`. One that none can read is left to `check_sql`.
pub fn check_once(script: &str) -> Result<(), Error> {
    let mut refusal = None;
    for dialect in [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite] {
        match check_once_in(script, dialect) {
            Ok(()) => return Ok(()),
            Err(Error::Unreadable { .. }) => {}
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    refusal.map_or(Ok(()), Err)
}

fn problem(tokens: &[Token], dialect: Dialect) -> Option<&'static str> {
    if controls_transaction(tokens, dialect) {
        Some(CONTROLS)
    } else if stands_alone(tokens) {
        Some(STANDS_ALONE)
    } else {
        (dialect == Dialect::MySql && commits_implicitly(tokens)).then_some(COMMITS)
    }
}

fn controls_transaction(tokens: &[Token], dialect: Dialect) -> bool {
    let at = |index, choices| is_at(tokens, index, choices);
    let sets_autocommit = || {
        (1..tokens.len()).any(|index| {
            let is_user_variable = at(index - 1, &["@"]) && !at(index.saturating_sub(2), &["@"]);
            at(index, &["autocommit"]) && !is_user_variable && at(index + 1, &["=", ":", "TO"])
        })
    };
    at(0, &["COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE", "XA"])
        || (at(0, &["BEGIN"]) && !(dialect == Dialect::MySql && at(1, &["NOT"])))
        || (at(0, &["START", "PREPARE", "SET"]) && at(1, &["TRANSACTION"]))
        || (at(0, &["SET"]) && at(1, &["SESSION", "LOCAL"]) && at(2, &["TRANSACTION", "CHARACTERISTICS"]))
        || (at(0, &["SET"]) && sets_autocommit())
}

/// Each of these belongs to one dialect and is a mistake in the others, so the dialect does not matter.
fn stands_alone(tokens: &[Token]) -> bool {
    let at = |index, choices| is_at(tokens, index, choices);
    let has = |choices| tokens.iter().any(|token| token.is(choices));
    let is_concurrent = at(0, &["REINDEX"]) || has(&["DETACH"]) || at(1, &["INDEX", "UNIQUE"]);
    at(0, &["VACUUM", "ATTACH", "DETACH"])
        || (is_concurrent && has(&["CONCURRENTLY"]))
        || (at(0, &["CREATE", "DROP"]) && at(1, &["DATABASE", "TABLESPACE"]))
        || (at(0, &["ALTER"]) && at(1, &["SYSTEM"]))
        || (at(0, &["REINDEX"]) && at(1, &["DATABASE", "SYSTEM", "SCHEMA"]) && tokens.len() > 2)
        || (at(0, &["DISCARD"]) && at(1, &["ALL"]))
        // Within a transaction SQLite refuses these or, worse, ignores them.
        || (at(0, &["PRAGMA"]) && has(&["foreign_keys", "journal_mode", "synchronous", "wal_checkpoint"]))
}

fn commits_implicitly(tokens: &[Token]) -> bool {
    let at = |index, choices| is_at(tokens, index, choices);
    let is_temporary = at(1, &["TEMPORARY"]) || (at(1, &["OR"]) && at(3, &["TEMPORARY"]));
    at(0, IMPLICIT_COMMITS)
        || (at(0, &["CREATE", "DROP"]) && !is_temporary && !at(1, &["PREPARE"]))
        || (at(0, &["ANALYZE"]) && at(1, &["TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG"]))
        || (at(0, &["LOAD"]) && at(1, &["INDEX"]))
        || (at(0, &["SET"]) && at(1, &["PASSWORD"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_is_wrong_everywhere() {
        for script in [
            "\u{feff}begin; update t set a = 1; commit",
            "update t set a = 1; VACUUM",
            "create unique index concurrently i on t (a)",
            "alter table t detach partition p concurrently",
            "set transaction isolation level serializable; delete from t",
            "set @@autocommit = 1; delete from t",
            "pragma foreign_keys = on; delete from t",
            "do $$ begin null; end $$; commit",
        ] {
            assert!(matches!(check_once(script), Err(Error::NotOnce { .. })), "{script}");
        }
    }

    #[test]
    fn accepts_what_some_database_can_do() {
        for script in [
            "truncate t; insert into t values ('commit')",
            "refresh materialized view concurrently v",
            "begin not atomic update t set a = 1; end",
            "do $$ begin update t set a = 1; end $$",
            "create trigger g after insert on t begin delete from u; end",
            "set @autocommit = 1; delete from t",
        ] {
            assert_eq!(check_once(script), Ok(()), "{script}");
        }
    }

    #[test]
    fn names_the_line_of_an_implicit_commit() {
        let refusal = check_once_in("create temporary table u (a int);\ntruncate t", Dialect::MySql);
        assert_eq!(refusal, Err(Error::NotOnce { command: "TRUNCATE".into(), problem: COMMITS, line: 2 }));
    }
}
