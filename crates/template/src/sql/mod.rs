//! From a script to its statements: `lexer` reads tokens, `splitter` groups them, `statement` finds the
//! placeholders and `effect` judges what each statement may change.

mod counterpart;
mod effect;
mod lexer;
mod once;
mod splitter;
mod statement;

pub use counterpart::Counterpart;
pub use effect::Effect;
pub use once::{check_once, check_once_in};
pub use statement::{Parameter, Place, Statement};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    Sqlite,
}

/// Splits a script into statements, refusing one that cannot work as it is written.
pub fn parse_sql<'a>(
    script: &'a str,
    dialect: Dialect,
    is_known: &dyn Fn(&str) -> bool,
) -> Result<Vec<Statement<'a>>, Error> {
    let script = script.trim_start_matches('\u{feff}');
    let mut splitter = splitter::Splitter::new(script, dialect);
    let mut statements = Vec::new();
    let mut refusal = None;
    let mut only_setup = true;
    // Reads on after a refusal: a script that is unreadable further down belongs to another dialect.
    while let Some(tokens) = splitter.next_statement()? {
        only_setup = only_setup && effect::is_session_setup(tokens, dialect);
        if refusal.is_none() {
            match Statement::new(script, tokens, dialect, is_known) {
                Ok(statement) => statements.push(statement),
                Err(error) => refusal = Some(error),
            }
        }
    }
    match (refusal, statements.first()) {
        (Some(error), _) => Err(error),
        (None, None) => Err(Error::Empty),
        (None, Some(first)) if only_setup => Err(Error::OnlySessionSetup { command: first.command.clone() }),
        (None, Some(_)) => Ok(statements),
    }
}

/// Checks a script whose database is not known: refuses only what is wrong in every dialect that can read it.
pub fn check_sql(script: &str, is_known: &dyn Fn(&str) -> bool) -> Result<(), Error> {
    let Err(mut refusal) = parse_sql(script, Dialect::Postgres, is_known) else { return Ok(()) };
    let is_unreadable = |error: &Error| matches!(error, Error::Unreadable { .. });
    for dialect in [Dialect::MySql, Dialect::Sqlite] {
        let Err(error) = parse_sql(script, dialect, is_known) else { return Ok(()) };
        if is_unreadable(&refusal) && !is_unreadable(&error) {
            refusal = error;
        }
    }
    Err(refusal)
}
