use std::ops::Range;

use super::counterpart::{Counterpart, counterparts};
use super::lexer::{Kind, Token, is_at, is_before};
use super::splitter::Splitter;
use super::{Dialect, Effect, effect};
use crate::error::line_at;
use crate::{Error, placeholders};

const TAKE_VALUES: &[&str] =
    &["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "VALUES", "TABLE", "CALL", "EXPLAIN"];

/// One statement of a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement<'a> {
    /// As written, without its terminator and the comments around it.
    pub text: &'a str,
    /// Its first word, in capitals.
    pub command: String,
    /// One for each use of a placeholder, in order, so that each use can have its own type.
    pub parameters: Vec<Parameter<'a>>,
    pub effect: Effect,
}

/// A placeholder to which a value is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter<'a> {
    pub name: &'a str,
    pub place: Place,
    /// All that its value is compared with. Only in the dialect of SQLite.
    pub counterparts: Vec<Counterpart>,
    /// Its bytes in the statement's text.
    pub range: Range<usize>,
}

/// What stands around a parameter, as far as that matters for its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// After `LIMIT` or `OFFSET`.
    RowCount,
    /// In arithmetic, or before `IS` or `AT TIME ZONE`, where its neighbours do not tell its type.
    Operand,
    Other,
}

impl<'a> Statement<'a> {
    /// Reads the first statement of `text`, with none of the rules for whole scripts.
    pub fn parse(text: &'a str, dialect: Dialect, is_known: &dyn Fn(&str) -> bool) -> Result<Self, Error> {
        Statement::new(text, Splitter::new(text, dialect).next_statement()?.ok_or(Error::Empty)?, dialect, is_known)
    }

    pub(super) fn new(
        script: &'a str,
        tokens: &[Token<'a>],
        dialect: Dialect,
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let start = tokens[0].start;
        let first_word = tokens.iter().find(|token| token.kind == Kind::Word);
        let command = first_word.map_or_default(|word| word.text.to_ascii_uppercase());
        let takes_values = match (dialect, command.as_str()) {
            (Dialect::Postgres, "DECLARE") | (Dialect::MySql, "SET") | (Dialect::Sqlite, "ATTACH" | "VACUUM") => true,
            (_, command) => TAKE_VALUES.contains(&command),
        };
        let is_needed = dialect == Dialect::Sqlite && tokens.iter().any(|token| token.kind == Kind::Placeholder);
        let mut counterparts = counterparts(if is_needed { tokens } else { &[] });
        let mut parameters = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            if takes_values && dialect == Dialect::Postgres && token.kind == Kind::Word && token.text.starts_with('$') {
                return Err(Error::NativeMarker { marker: token.text.into(), line: line_at(script, token.start) });
            }
            if !matches!(token.kind, Kind::Quoted | Kind::Placeholder) {
                continue;
            }
            for found in placeholders(token.text) {
                let (name, line) = (found.name, || line_at(script, token.start + found.range.start));
                match (token.kind, is_known(name)) {
                    (Kind::Quoted, false) => {}
                    (_, false) => return Err(Error::Unknown { name: name.into(), line: line() }),
                    _ if !takes_values => return Err(Error::NotBindable { name: name.into(), command, line: line() }),
                    (Kind::Quoted, true) => return Err(Error::InQuotes { name: name.into(), line: line() }),
                    _ => {
                        let range = token.start - start..token.end() - start;
                        let counterparts = counterparts.remove(&index).unwrap_or_default();
                        parameters.push(Parameter { name, place: place(tokens, index), counterparts, range });
                    }
                }
            }
        }
        let text = &script[start..tokens[tokens.len() - 1].end()];
        Ok(Statement { text, effect: effect::of(&command, tokens, dialect), command, parameters })
    }

    /// The text for the database, with `marker(index)` in place of each parameter.
    pub fn render(&self, marker: impl FnMut(usize) -> String) -> String {
        self.render_part(0..self.text.len(), marker)
    }

    /// The same for a part of the text that cuts no token.
    pub fn render_part(&self, part: Range<usize>, mut marker: impl FnMut(usize) -> String) -> String {
        let mut rendered = String::with_capacity(part.len());
        let mut copied = part.start;
        for index in self.parameters_in(&part) {
            let range = &self.parameters[index].range;
            let before = &self.text[copied..range.start];
            // Spaces keep a marker from merging with a word beside it. In MySQL, one after `--` would start a comment.
            rendered.extend([before, if before.ends_with("--") { "" } else { " " }, &marker(index), " "]);
            copied = range.end;
        }
        rendered + &self.text[copied..part.end]
    }

    /// The indexes of the parameters in a part of the text.
    pub fn parameters_in(&self, part: &Range<usize>) -> Range<usize> {
        let first_from = |start| self.parameters.partition_point(|parameter| parameter.range.start < start);
        first_from(part.start)..first_from(part.end)
    }
}

fn place(tokens: &[Token], index: usize) -> Place {
    const ARITHMETIC: &[&str] = &["+", "-", "*", "/", "%"];
    let before = |distance, choices| is_before(tokens, index, distance, choices);
    if before(1, &["LIMIT", "OFFSET"]) || (before(1, &[","]) && before(3, &["LIMIT"])) {
        Place::RowCount
    } else if before(1, ARITHMETIC) || is_at(tokens, index + 1, ARITHMETIC) || is_at(tokens, index + 1, &["IS", "AT"]) {
        Place::Operand
    } else {
        Place::Other
    }
}
