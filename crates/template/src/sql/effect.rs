//! Judges from its text what a statement may change. In doubt it says that it cannot tell.

use super::Dialect;
use super::lexer::{Kind, Token, is_at, is_before};

/// What a statement does to data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    /// The database counts the rows that it changes.
    Counted,
    /// The same, but it may call a user's function, whose changes are not counted.
    PartlyCounted,
    Unknown,
}

const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];

/// Words that stand before a bracket without calling anything.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "values", "in", "select", "from", "where", "and", "or", "not", "on", "as", "join", "using", "exists", "any", "all",
    "some", "over", "filter", "group", "by", "having", "union", "intersect", "except", "distinct", "case", "when",
    "then", "else", "between", "like", "limit", "offset", "lateral", "materialized", "conflict", "set", "array", "row",
    "cast", "interval", "numeric", "decimal", "char", "varchar", "returning",
];

/// Common functions of the databases themselves that change no data.
#[rustfmt::skip]
const HARMLESS_FUNCTIONS: &[&str] = &[
    "count", "sum", "min", "max", "avg", "coalesce", "nullif", "ifnull", "if", "greatest", "least", "abs", "round",
    "floor", "ceil", "mod", "length", "lower", "upper", "trim", "substr", "substring", "replace", "concat", "left",
    "right", "repeat", "md5", "now", "clock_timestamp", "current_timestamp", "date", "time", "datetime", "strftime",
    "date_trunc", "date_part", "extract", "to_char", "date_format", "random", "rand", "generate_series", "unnest",
    "string_agg", "array_agg", "group_concat", "row_number", "rank", "lag", "lead", "version", "pg_sleep", "sleep",
    "current_setting",
];

pub(super) fn of(command: &str, tokens: &[Token], dialect: Dialect) -> Effect {
    let has = |choices| tokens.iter().any(|token| token.is(choices));
    let calls = || may_call_user_function(tokens, dialect);
    let counted = || if calls() { Effect::PartlyCounted } else { Effect::Counted };
    let read = || if calls() || has(&["INTO"]) { Effect::Unknown } else { Effect::Nothing };
    if tokens.iter().any(|token| token.kind == Kind::VersionedComment) {
        return Effect::Unknown;
    }
    match command {
        "WITH" | "COPY" if writes(tokens).any(|depth| depth > 0) => Effect::Unknown,
        "WITH" if writes(tokens).next().is_some() => counted(),
        "SELECT" | "VALUES" | "TABLE" | "WITH" => read(),
        "COPY" if has(&["TO"]) => read(),
        "COPY" => Effect::Counted,
        "LOAD" if dialect == Dialect::MySql => Effect::Counted,
        _ if WRITES.contains(&command) => counted(),
        _ if is_session_setup(tokens, dialect) => Effect::Nothing,
        "EXPLAIN" if !has(&["ANALYZE", "ANALYSE"]) => Effect::Nothing,
        // MariaDB's ANALYZE executes a statement that follows it.
        "ANALYZE" if dialect != Dialect::MySql || is_at(tokens, 1, &["TABLE"]) => Effect::Nothing,
        "COMMIT" | "END" if !has(&["PREPARED"]) => Effect::Nothing,
        "ROLLBACK" | "SAVEPOINT" | "RELEASE" | "SHOW" | "DESCRIBE" | "USE" | "RESET" | "LOCK" | "UNLOCK" | "VACUUM" => {
            Effect::Nothing
        }
        _ => Effect::Unknown,
    }
}

/// Whether the statement only opens a transaction or changes the session.
pub(super) fn is_session_setup(tokens: &[Token], dialect: Dialect) -> bool {
    if is_at(tokens, 0, &["SET"]) {
        let lasts = is_at(tokens, 1, &["PASSWORD", "DEFAULT", "STATEMENT"])
            || tokens.iter().any(|token| token.is(&["GLOBAL", "PERSIST", "PERSIST_ONLY"]))
            || may_call_user_function(tokens, dialect);
        return !(dialect == Dialect::MySql && lasts);
    }
    (is_at(tokens, 0, &["BEGIN"]) && !is_at(tokens, 1, &["NOT"]))
        || (is_at(tokens, 0, &["START"]) && is_at(tokens, 1, &["TRANSACTION"]))
}

/// The bracket depth of each write that starts the statement's body or one of its common table expressions.
fn writes(tokens: &[Token]) -> impl Iterator<Item = isize> {
    let mut depth = 0;
    tokens.iter().enumerate().filter_map(move |(index, token)| {
        depth += isize::from(token.text == "(") - isize::from(token.text == ")");
        let is_write = token.is(WRITES) && !is_at(tokens, index + 1, &["("]);
        (is_write && !is_before(tokens, index, 1, &["FOR", "KEY"])).then_some(depth)
    })
}

fn may_call_user_function(tokens: &[Token], dialect: Dialect) -> bool {
    // SQLite has only the functions that its host defines.
    dialect != Dialect::Sqlite
        && tokens.iter().enumerate().any(|(index, token)| {
            if !matches!(token.kind, Kind::Word | Kind::Quoted) || !is_at(tokens, index + 1, &["("]) {
                return false;
            }
            let is_qualified = is_before(tokens, index, 1, &["."]);
            let names_columns =
                is_before(tokens, index, if is_qualified { 3 } else { 1 }, &["INTO", "WITH", "RECURSIVE"])
                    || is_before(tokens, index, 1, &["AS"]);
            !names_columns && (is_qualified || !(token.is(KEYWORDS) || token.is(HARMLESS_FUNCTIONS)))
        })
}
