//! Values for SQLite, to which no number equals any text, and every number is less than any text.
//!
//! A parameter has no type, so one that reads as a number takes the type of what it is compared with. A column with a
//! type converts it; for anything else the statement itself chooses, row by row.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use quoron_template::{Counterpart, Statement, Value};
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::Value as SqliteValue;

use crate::driver::Failure;

/// The longest counterpart that is written out a second time.
const MAX_COPIED_BYTES: usize = 4096;

/// A piece of SQL, and the values of its markers.
type Sql = (String, Vec<SqliteValue>);

/// A statement with its values, as far as it can be put together without the schema.
pub struct Bound {
    /// With a bare marker for each parameter.
    outline: String,
    parts: Vec<Part>,
}

enum Part {
    Fixed(Sql),
    /// The text will do if all these columns have a type.
    Depends {
        columns: Vec<String>,
        text: String,
        otherwise: Result<Sql, String>,
    },
    Refused(String),
}

impl Bound {
    pub fn new(statement: &Statement, values: &[&Value]) -> Self {
        let binder = Binder { statement, values };
        let (mut parts, mut copied) = (Vec::new(), 0);
        for (index, parameter) in statement.parameters.iter().enumerate() {
            parts.push(Part::Fixed((statement.text[copied..parameter.range.start].to_owned(), Vec::new())));
            parts.push(binder.part(index));
            copied = parameter.range.end;
        }
        parts.push(Part::Fixed((statement.text[copied..].to_owned(), Vec::new())));
        Self { outline: statement.render(|_| "?".to_owned()), parts }
    }

    pub fn finish(self, connection: &mut Connection) -> Result<Sql, Failure> {
        let needs_schema = self.parts.iter().any(|part| matches!(part, Part::Depends { .. }));
        let typed = if needs_schema { typed_columns(connection, &self.outline)? } else { HashSet::new() };
        let (mut pieces, mut values) = (Vec::new(), Vec::new());
        for part in self.parts {
            let (piece, more) = match part {
                Part::Fixed(sql) => sql,
                Part::Depends { columns, text, .. } if columns.iter().all(|name| typed.contains(name)) => marker(text),
                Part::Depends { otherwise, .. } => otherwise?,
                Part::Refused(problem) => return Err(problem.into()),
            };
            pieces.push(piece);
            values.extend(more);
        }
        Ok((pieces.join(" "), values))
    }
}

struct Binder<'a> {
    statement: &'a Statement<'a>,
    values: &'a [&'a Value],
}

impl Binder<'_> {
    fn part(&self, index: usize) -> Part {
        if let Some(sql) = self.evident(index) {
            return Part::Fixed(sql);
        }
        let (parameter, text) = (&self.statement.parameters[index], self.values[index].to_text().unwrap_or_default());
        let chosen = match &parameter.counterparts[..] {
            [Counterpart::Column(_, other) | Counterpart::Expression(other)] => self.like(other, &text),
            _ => None,
        };
        let placeholder = format!("{{{{{}}}}}", parameter.name);
        let otherwise = chosen.ok_or(format!(
            "{placeholder} reads as a number, and where it stands it is unclear whether it is meant as one; write \
             CAST({placeholder} AS NUMERIC) or CAST({placeholder} AS TEXT)"
        ));
        let columns = parameter.counterparts.iter().map(|other| match other {
            Counterpart::Column(name, _) => Some(name.clone()),
            _ => None,
        });
        match columns.collect() {
            Some(columns) => Part::Depends { columns, text, otherwise },
            None => otherwise.map_or_else(Part::Refused, Part::Fixed),
        }
    }

    /// The parameter, if its type depends on neither the schema nor the data.
    fn evident(&self, index: usize) -> Option<Sql> {
        let counterparts = &self.statement.parameters[index].counterparts;
        let Some((text, number)) = number(self.values[index]).filter(|_| !counterparts.is_empty()) else {
            return Some(marker(uncompared(self.values[index])));
        };
        let wanted: Option<Vec<bool>> = counterparts.iter().map(|other| self.is_number(other)).collect();
        match wanted {
            _ if *counterparts == [Counterpart::List] => Some(("?, ?".to_owned(), vec![number, text.into()])),
            Some(wanted) if !wanted.contains(&false) => Some(marker(number)),
            Some(wanted) if !wanted.contains(&true) => Some(marker(text)),
            _ => None,
        }
    }

    fn is_number(&self, other: &Counterpart) -> Option<bool> {
        match other {
            Counterpart::Number => Some(true),
            Counterpart::Text => Some(false),
            Counterpart::Expression(range) => {
                let index = self.statement.parameters_in(range).next()?;
                (self.statement.parameters[index].range == *range).then(|| number(self.values[index]).is_some())
            }
            _ => None,
        }
    }

    /// `text`, with the type that the expression at `other` has in each row.
    fn like(&self, other: &Range<usize>, text: &str) -> Option<Sql> {
        if other.len() > MAX_COPIED_BYTES {
            return None;
        }
        let (mut values, mut is_whole) = (Vec::new(), true);
        let copy = self.statement.render_part(other.clone(), |inner| {
            let sql = self.evident(inner).or_else(|| self.beside_column(inner));
            is_whole &= sql.is_some();
            let (piece, more) = sql.unwrap_or_default();
            values.extend(more);
            piece
        });
        values.extend([text.to_owned().into(), text.to_owned().into()]);
        is_whole.then(|| (format!("iif(typeof({copy}) = 'text', ?, CAST(? AS NUMERIC))"), values))
    }

    /// For a parameter within a copy. A column holds no further ones, so the copying ends there.
    fn beside_column(&self, index: usize) -> Option<Sql> {
        let [Counterpart::Column(_, other)] = &self.statement.parameters[index].counterparts[..] else { return None };
        self.like(other, &self.values[index].to_text().filter(|_| self.statement.parameters_in(other).is_empty())?)
    }
}

fn marker(value: impl Into<SqliteValue>) -> Sql {
    ("?".to_owned(), vec![value.into()])
}

/// The value as text and as a number, if it reads as one.
fn number(value: &Value) -> Option<(String, SqliteValue)> {
    let text = value.to_text()?;
    let real = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(SqliteValue::Real);
    let number = text.parse().ok().map(SqliteValue::Integer).or_else(real)?;
    Some((text, number))
}

/// A value that is stored, returned or computed with is a number if that number reads as the very same text.
fn uncompared(value: &Value) -> SqliteValue {
    match (value, number(value)) {
        // Times compare as text, so they need the form that `CURRENT_TIMESTAMP` and `datetime()` give.
        (Value::Time(time), _) => time.naive_utc().to_string().into(),
        (_, Some((text, SqliteValue::Integer(number)))) if number.to_string() == text => number.into(),
        // SQLite prints other fractions rounded, or with an exponent.
        (_, Some((text, SqliteValue::Real(number))))
            if text.len() <= 16 && number.abs() >= 0.001 && number.to_string() == text =>
        {
            number.into()
        }
        _ => value.to_text().into(),
    }
}

/// The names, in small letters, under which a statement reads only columns that convert what they are compared with.
fn typed_columns(connection: &mut Connection, statement: &str) -> rusqlite::Result<HashSet<String>> {
    let reads = Arc::new(Mutex::new(HashSet::new()));
    let noted = reads.clone();
    connection.authorizer(Some(move |context: AuthContext| {
        if let AuthAction::Read { table_name, column_name } = context.action {
            noted.lock().insert((
                context.database_name.map(str::to_owned),
                table_name.to_owned(),
                column_name.to_owned(),
            ));
        }
        Authorization::Allow
    }))?;
    let prepared = connection.prepare(statement).map(drop);
    connection.authorizer(None::<fn(AuthContext) -> Authorization>)?;
    prepared?;
    // These are the declared types that give a column no affinity; `ANY` does so in a strict table.
    let mut has_type = connection.prepare(
        "SELECT 1 FROM pragma_table_xinfo(?2, ?1) WHERE name = ?3 AND upper(type) NOT IN ('', 'ANY') \
         AND type NOT LIKE '%BLOB%'",
    )?;
    let (mut typed, mut untyped) = (HashSet::new(), HashSet::new());
    for (database, table, column) in reads.lock().iter() {
        let names = if has_type.exists((database, table, column))? { &mut typed } else { &mut untyped };
        names.insert(column.to_ascii_lowercase());
    }
    Ok(&typed - &untyped)
}

#[cfg(test)]
mod tests {
    use quoron_template::Dialect;

    use super::*;

    #[test]
    fn a_column_with_a_type_keeps_its_index() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE t (id INTEGER PRIMARY KEY, code text UNIQUE)").unwrap();
        for condition in ["id = {{x}}", "t.code > {{x}}", "{{x}} = \"CODE\"", "(code, id) > ({{x}}, {{x}})"] {
            let script = format!("EXPLAIN QUERY PLAN DELETE FROM t WHERE {condition}");
            let statement = Statement::parse(&script, Dialect::Sqlite, &|_| true).unwrap();
            let (text, values) =
                Bound::new(&statement, &[&Value::Text("7".into()); 2]).finish(&mut connection).unwrap();
            let plan: String =
                connection.query_row(&text, rusqlite::params_from_iter(values), |row| row.get(3)).unwrap();
            assert!(plan.starts_with("SEARCH"), "{text}: {plan}");
        }
    }
}
