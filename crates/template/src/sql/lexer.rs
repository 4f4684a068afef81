//! Tells code from quotes and comments, as each database does with its default settings.

use super::Dialect;
use crate::Error;
use crate::error::line_at;
use crate::placeholder::placeholder_at;

const MAX_DELIMITER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, name or number.
    Word,
    /// A string, a quoted name or a dollar-quoted body.
    Quoted,
    Placeholder,
    Symbol,
    /// MySQL's `/*! … */`, whose content the server executes.
    VersionedComment,
    /// What MySQL's `DELIMITER` chose to end statements.
    Delimiter,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    /// Whether this is one of the keywords or symbols, in any letter case.
    pub fn is(&self, choices: &[&str]) -> bool {
        choices.iter().any(|choice| self.text.eq_ignore_ascii_case(choice))
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Whether there is a token at `index`, and it is one of `choices`.
pub(super) fn is_at(tokens: &[Token], index: usize, choices: &[&str]) -> bool {
    tokens.get(index).is_some_and(|token| token.is(choices))
}

/// The same for the token `distance` places before `index`.
pub(super) fn is_before(tokens: &[Token], index: usize, distance: usize, choices: &[&str]) -> bool {
    index.checked_sub(distance).is_some_and(|earlier| is_at(tokens, earlier, choices))
}

pub(super) struct Lexer<'a> {
    script: &'a str,
    dialect: Dialect,
    position: usize,
    delimiter: Option<&'a str>,
}

impl<'a> Lexer<'a> {
    pub fn new(script: &'a str, dialect: Dialect) -> Self {
        Lexer { script, dialect, position: 0, delimiter: None }
    }

    pub fn has_delimiter(&self) -> bool {
        self.delimiter.is_some()
    }

    /// Reads the argument of a `DELIMITER` line.
    pub fn read_delimiter(&mut self) -> Result<(), Error> {
        if self.dialect != Dialect::MySql {
            return Err(self.unreadable("only MySQL and MariaDB scripts have DELIMITER"));
        }
        let rest = self.script[self.position..].trim_start_matches([' ', '\t']);
        let delimiter = rest.split(char::is_whitespace).next().unwrap_or_default();
        if delimiter.is_empty() || delimiter.len() > MAX_DELIMITER_BYTES {
            return Err(self.unreadable("DELIMITER takes 1 to 16 bytes, as in DELIMITER //"));
        }
        self.position = self.script.len() - rest.len() + delimiter.len();
        self.delimiter = (delimiter != ";").then_some(delimiter);
        Ok(())
    }

    pub fn next_token(&mut self) -> Result<Option<Token<'a>>, Error> {
        while self.position < self.script.len() {
            let start = self.position;
            let (kind, length) = self.measure(&self.script[start..]).map_err(|problem| self.unreadable(problem))?;
            self.position += length;
            if let Some(kind) = kind {
                return Ok(Some(Token { kind, text: &self.script[start..self.position], start }));
            }
        }
        Ok(None)
    }

    pub fn unreadable(&self, problem: &'static str) -> Error {
        Error::Unreadable { problem, line: line_at(self.script, self.position) }
    }

    /// The kind and length of what `rest` starts with. Space and comments have no kind.
    fn measure(&self, rest: &str) -> Result<(Option<Kind>, usize), &'static str> {
        use Dialect::{MySql, Postgres, Sqlite};
        if let Some(delimiter) = self.delimiter.filter(|delimiter| rest.starts_with(delimiter)) {
            return Ok((Some(Kind::Delimiter), delimiter.len()));
        }
        let quoted = |length: Option<usize>| Ok((Some(Kind::Quoted), length.ok_or("a quote is never closed")?));
        let line_comment = || {
            let is_line_end = |next| next == '\n' || (next == '\r' && self.dialect == Postgres);
            Ok((None, rest.find(is_line_end).unwrap_or(rest.len())))
        };
        let bytes = rest.as_bytes();
        match (self.dialect, bytes) {
            (_, [first, ..]) if first.is_ascii_whitespace() => Ok((None, 1)),
            // To MySQL, `1--1` is a subtraction.
            (MySql, [b'-', b'-', next, ..]) if *next > b' ' => Ok((Some(Kind::Symbol), 1)),
            (_, [b'-', b'-', ..]) | (MySql, [b'#', ..]) => line_comment(),
            (MySql, [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..]) => {
                Ok((Some(Kind::VersionedComment), self.comment_length(bytes)?))
            }
            (_, [b'/', b'*', ..]) => Ok((None, self.comment_length(bytes)?)),
            (Postgres, [b'E' | b'e', b'\'', ..]) => quoted(quote_length(&bytes[1..], true).map(|length| length + 1)),
            (Postgres, [b'`', ..]) => Err("PostgreSQL quotes names with \", not `"),
            (MySql, [b'\'' | b'"', ..]) => quoted(quote_length(bytes, true)),
            (_, [b'\'' | b'"' | b'`', ..]) => quoted(quote_length(bytes, false)),
            (Sqlite, [b'[', ..]) => quoted(rest.find(']').map(|end| end + 1)),
            (_, [b'$', ..]) if let Some(tag) = dollar_tag(rest) => match self.dialect {
                Postgres => quoted(rest[tag.len()..].find(tag).map(|body| body + 2 * tag.len())),
                MySql | Sqlite => Err("only PostgreSQL has dollar quotes"),
            },
            (_, [b'{', ..]) if let Some(found) = placeholder_at(rest, 0) => {
                Ok((Some(Kind::Placeholder), found.range.end))
            }
            (_, [first, ..]) if is_word_byte(*first) => {
                let is_delimiter =
                    |at: usize| self.delimiter.is_some_and(|end| bytes[at..].starts_with(end.as_bytes()));
                let end = (1..bytes.len()).find(|&at| !is_word_byte(bytes[at]) || is_delimiter(at));
                Ok((Some(Kind::Word), end.unwrap_or(bytes.len())))
            }
            _ => Ok((Some(Kind::Symbol), 1)),
        }
    }

    fn comment_length(&self, bytes: &[u8]) -> Result<usize, &'static str> {
        let (mut depth, mut at) = (1, 2);
        while depth > 0 {
            match bytes.get(at..at + 2).ok_or("a comment is never closed")? {
                b"*/" => (depth, at) = (depth - 1, at + 2),
                b"/*" if self.dialect == Dialect::Postgres => (depth, at) = (depth + 1, at + 2),
                _ => at += 1,
            }
        }
        Ok(at)
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$') || !byte.is_ascii()
}

/// The `$tag$` that `rest` starts with.
fn dollar_tag(rest: &str) -> Option<&str> {
    let name = &rest.as_bytes()[1..];
    let length = name.iter().position(|&byte| byte == b'$' || !is_word_byte(byte))?;
    (name[length] == b'$' && !name[0].is_ascii_digit()).then(|| &rest[..length + 2])
}

fn quote_length(bytes: &[u8], backslash_escapes: bool) -> Option<usize> {
    let quote = bytes[0];
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != quote => at += 1,
            _ if bytes.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}
