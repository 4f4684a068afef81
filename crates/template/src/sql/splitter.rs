//! Finds the semicolons that end a statement, as opposed to those inside a routine's body.

use super::Dialect;
use super::lexer::{Kind, Lexer, Token, is_at, is_before};
use crate::Error;

const ROUTINES: &[&str] = &["PROCEDURE", "FUNCTION", "TRIGGER", "EVENT"];
/// MySQL's blocks that close with `END` and their own name.
const FLOW_BLOCKS: &[&str] = &["IF", "CASE", "WHILE", "LOOP", "REPEAT", "FOR"];
/// After these, `begin` is the name of a column or variable.
const BEFORE_NAMES: &[&str] =
    &[".", ",", "@", "=", "<", ">", "+", "-", "SELECT", "DECLARE", "WHERE", "BY", "OF", "AS", "ON", "AND", "OR", "IF"];

pub(super) struct Splitter<'a> {
    lexer: Lexer<'a>,
    dialect: Dialect,
    tokens: Vec<Token<'a>>,
}

impl<'a> Splitter<'a> {
    pub fn new(script: &'a str, dialect: Dialect) -> Self {
        Splitter { lexer: Lexer::new(script, dialect), dialect, tokens: Vec::with_capacity(32) }
    }

    /// The tokens of the next statement, never empty, without its terminator.
    pub fn next_statement(&mut self) -> Result<Option<&[Token<'a>]>, Error> {
        self.tokens.clear();
        let mut nesting = Nesting::default();
        while let Some(token) = self.lexer.next_token()? {
            if self.tokens.is_empty() {
                if token.kind == Kind::Delimiter || token.is(&[";"]) {
                    continue;
                } else if token.is(&["DELIMITER"]) {
                    self.lexer.read_delimiter()?;
                    continue;
                } else if token.is(&["#"]) {
                    return Err(self.lexer.unreadable("only MySQL and MariaDB have # comments; use --"));
                }
            } else if token.kind == Kind::Delimiter {
                break;
            } else if token.is(&[";"]) {
                nesting.advance(&self.tokens, self.dialect);
                let awaits_delimiter = nesting.has_body && self.lexer.has_delimiter();
                if !awaits_delimiter && !nesting.is_open(self.dialect) {
                    break;
                }
            }
            self.tokens.push(token);
        }
        Ok((!self.tokens.is_empty()).then_some(&self.tokens))
    }
}

/// How deep the tokens seen so far are in brackets and blocks.
#[derive(Default)]
struct Nesting {
    seen: usize,
    has_body: bool,
    brackets: usize,
    blocks: usize,
    /// Counted only outside `BEGIN … END`, where they alone keep a body together.
    flow_blocks: usize,
    case_expressions: usize,
}

impl Nesting {
    fn is_open(&self, dialect: Dialect) -> bool {
        // A PostgreSQL rule lists its actions in brackets.
        self.blocks > 0 || self.flow_blocks > 0 || (dialect == Dialect::Postgres && self.brackets > 0)
    }

    /// Takes in the tokens up to a semicolon.
    fn advance(&mut self, tokens: &[Token], dialect: Dialect) {
        if self.seen == 0 {
            self.has_body = has_body(tokens, dialect);
        }
        self.case_expressions = 0;
        for (index, token) in tokens.iter().enumerate().skip(self.seen) {
            match token.text {
                "(" => self.brackets += 1,
                ")" => self.brackets = self.brackets.saturating_sub(1),
                _ if self.has_body && self.brackets == 0 => self.track_blocks(tokens, index, dialect),
                _ => {}
            }
        }
        self.seen = tokens.len();
    }

    fn track_blocks(&mut self, tokens: &[Token], index: usize, dialect: Dialect) {
        let token = &tokens[index];
        let follows = |choices| is_before(tokens, index, 1, choices);
        if token.is(&["BEGIN"]) {
            let opens = match dialect {
                Dialect::Postgres => is_at(tokens, index + 1, &["ATOMIC"]),
                _ => !follows(BEFORE_NAMES) && tokens.get(index + 1).is_some_and(|next| next.kind == Kind::Word),
            };
            self.blocks += usize::from(opens);
        } else if token.is(&["END"]) {
            let starts_statement = follows(&[";", "BEGIN", "ATOMIC"]);
            if !starts_statement && self.case_expressions > 0 {
                self.case_expressions -= 1;
            } else if is_at(tokens, index + 1, FLOW_BLOCKS) {
                self.flow_blocks = self.flow_blocks.saturating_sub(usize::from(self.blocks == 0));
            } else if starts_statement {
                self.blocks = self.blocks.saturating_sub(1);
            }
        } else if dialect == Dialect::MySql && self.blocks == 0 && token.is(FLOW_BLOCKS) && !follows(&["END"]) {
            let starts_statement = index == 0
                || follows(&[";", ":", "DO", "LOOP", "REPEAT"])
                || (follows(&["ROW", ")"]) && !token.is(&["FOR"]))
                || (follows(&["THEN", "ELSE"]) && self.case_expressions == 0);
            if starts_statement {
                self.flow_blocks += 1;
            } else if token.is(&["CASE"]) {
                self.case_expressions += 1;
            }
        }
    }
}

/// Whether the statement defines a routine, or is one of MariaDB's free-standing blocks.
fn has_body(tokens: &[Token], dialect: Dialect) -> bool {
    if is_at(tokens, 0, &["CREATE", "ALTER"]) {
        let mut header = tokens.iter().take_while(|token| !token.is(&["TABLE", "VIEW", "INDEX"]));
        return header.any(|token| token.is(ROUTINES));
    }
    dialect == Dialect::MySql
        && (is_at(tokens, 0, FLOW_BLOCKS) || (is_at(tokens, 0, &["BEGIN"]) && is_at(tokens, 1, &["NOT"])))
}
