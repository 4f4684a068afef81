//! What each placeholder is compared with, by SQLite's grammar. SQLite converts a value to suit a column that has a
//! type, and in no other comparison.

mod operand;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use self::operand::{Conversion, Findings, Operand};
use super::lexer::{Token, is_at, is_before};

/// The other side of a comparison with a placeholder. Ranges are bytes of the statement's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counterpart {
    /// A literal.
    Text,
    /// A literal.
    Number,
    /// The name, in small letters, can only be that of a column of a table or view, whose type would apply here.
    Column(String, Range<usize>),
    Expression(Range<usize>),
    /// The placeholder is a whole item of `IN (…)`.
    List,
    /// Nothing that can be named where the placeholder stands.
    OutOfReach,
}

#[rustfmt::skip]
const END_OPERANDS: &[&str] = &[
    ",", "ALL", "AND", "AS", "ASC", "BY", "CROSS", "DESC", "DISTINCT", "DO", "ELSE", "ESCAPE", "EXCEPT", "FROM", "FULL",
    "GLOB", "GROUP", "HAVING", "INNER", "INTERSECT", "ISNULL", "JOIN", "LEFT", "LIKE", "LIMIT", "MATCH", "NATURAL",
    "NOTNULL", "NULLS", "OFFSET", "ON", "OR", "ORDER", "REGEXP", "RETURNING", "RIGHT", "SELECT", "SET", "THEN", "UNION",
    "VALUES", "WHEN", "WHERE", "WINDOW",
];
#[rustfmt::skip]
const CLAUSES: &[&str] = &[
    "FROM", "GROUP", "HAVING", "LIMIT", "ON", "ORDER", "RETURNING", "SELECT", "SET", "VALUES", "WHERE", "WINDOW",
];
const OPERATORS: &[&str] = &["+", "-", "*", "/", "%", "&", "|", "~"];
/// The next word belongs to the same operand.
const JOINERS: &[&str] = &[".", "COLLATE", "OVER"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Group {
    #[default]
    Statement,
    /// Brackets around an expression or a row.
    Plain,
    Subquery,
    List,
    Case,
    /// A function that gives one of its arguments.
    Choice,
    /// One that also compares them.
    Comparison,
    Call,
}

/// The statement, or what is inside brackets or a `CASE`.
#[derive(Default)]
struct Level {
    group: Group,
    start: usize,
    /// The keyword that began the current clause or, in a `CASE`, part.
    clause: Option<usize>,
    current: Option<Operand>,
    awaits_operand: bool,
    /// The operand before a comparison's operator.
    left: Option<Operand>,
    awaits_and: bool,
    is_assigned: bool,
    subject: Option<Operand>,
    items: Vec<Operand>,
}

struct Reader<'a> {
    tokens: &'a [Token<'a>],
    level: Level,
    outer: Vec<Level>,
    findings: Findings,
    /// What the statement itself names, which may hide a table's column.
    own_names: HashSet<String>,
}

/// By the index of the placeholder's token.
pub(super) fn counterparts(tokens: &[Token]) -> HashMap<usize, Vec<Counterpart>> {
    let (level, outer, findings, own_names) = Default::default();
    let mut reader = Reader { tokens, level, outer, findings, own_names };
    (0..tokens.len()).for_each(|index| reader.read(index));
    reader.end_item();
    // The column of a compound query loses its type if the parts disagree.
    let is_compound = tokens.iter().any(|token| token.is(&["UNION", "EXCEPT", "INTERSECT"]));
    reader.findings.finish(|name| is_compound || reader.own_names.contains(name))
}

impl Reader<'_> {
    fn read(&mut self, index: usize) {
        let (tokens, token) = (self.tokens, &self.tokens[index]);
        let after = |choices| is_before(tokens, index, 1, choices);
        let is_in_comparison = self.level.left.is_some() && self.level.current.is_none();
        if token.is(&["NOT"]) || (is_in_comparison && token.is(&["DISTINCT", "FROM"])) {
            return;
        }
        if token.is(&["(", "CASE"]) {
            self.open(index);
        } else if token.is(&[")"]) || (self.level.group == Group::Case && token.is(&["END"]) && !after(&["."])) {
            self.close(index);
        } else if after(JOINERS) || token.is(JOINERS) || (token.is(&["FILTER"]) && after(&[")"])) {
            let range = self.range(index);
            if let Some(current) = &mut self.level.current {
                current.extend(range, after(&["."]).then(|| name(token)));
            }
        } else if is_operator(tokens, index) {
            self.add(Operand::expression(self.range(index)));
            self.level.awaits_operand = true;
        } else if token.is(&["=", "<", ">", "!", "IS", "IN", "BETWEEN"]) {
            if self.is_in_clause(&["SET"]) && !std::mem::replace(&mut self.level.is_assigned, true) {
                self.level.current = None;
            } else if !is_in_comparison {
                self.level.left = Some(self.end_operand().unwrap_or_default());
                self.level.awaits_and |= token.is(&["BETWEEN"]);
            }
        } else if token.is(&["AND"]) && std::mem::take(&mut self.level.awaits_and) {
            let mut lower = self.level.current.take().unwrap_or_default();
            self.findings.compare(self.level.left.get_or_insert_default(), &mut lower, Conversion::Both);
        } else if token.is(END_OPERANDS) {
            self.end_item();
            let parts = if self.level.group == Group::Case { &["WHEN", "THEN", "ELSE"] } else { CLAUSES };
            self.level.clause = token.is(parts).then_some(index).or(self.level.clause);
            self.level.is_assigned &= !token.is(&[",", "SET"]);
        } else if after(&["AS"]) || (self.level.current.is_some() && !self.level.awaits_operand) {
            self.own_names.insert(name(token));
            self.end_item();
        } else {
            self.add(Operand::of(token, index, self.range(index), name(token)));
        }
    }

    fn range(&self, index: usize) -> Range<usize> {
        self.tokens[index].start - self.tokens[0].start..self.tokens[index].end() - self.tokens[0].start
    }

    fn is_in_clause(&self, keywords: &[&str]) -> bool {
        self.level.clause.is_some_and(|index| self.tokens[index].is(keywords))
    }

    fn add(&mut self, next: Operand) {
        let start = self.level.current.take().map(|current| current.range.start);
        self.level.current = Some(match start {
            Some(start) => Operand::expression(start..next.range.end),
            None => next,
        });
        self.level.awaits_operand = false;
    }

    /// Gives what was read since the last keyword: an operand, or the truth of a comparison.
    fn end_operand(&mut self) -> Option<Operand> {
        let current = self.level.current.take();
        let Some(mut left) = self.level.left.take() else { return current };
        self.findings.compare(&mut left, &mut current.unwrap_or_default(), Conversion::Both);
        Some(Operand::default())
    }

    fn end_item(&mut self) {
        let Some(mut item) = self.end_operand() else { return };
        match self.level.group {
            Group::Statement => {}
            Group::Case if self.level.clause.is_none() => self.level.subject = Some(item),
            Group::Case if self.is_in_clause(&["WHEN"]) => {
                self.level
                    .subject
                    .iter_mut()
                    .for_each(|subject| self.findings.compare(subject, &mut item, Conversion::Both));
            }
            Group::Subquery if self.is_in_clause(&["SELECT", "VALUES"]) => self.findings.lose(&mut item),
            _ => self.level.items.push(item),
        }
    }

    fn open(&mut self, index: usize) {
        let after = |choices| is_before(self.tokens, index, 1, choices);
        let group = match () {
            () if self.tokens[index].is(&["CASE"]) => Group::Case,
            () if is_at(self.tokens, index + 1, &["SELECT", "WITH", "VALUES"]) => Group::Subquery,
            () if after(&["IN"]) => Group::List,
            () if self.level.current.is_none() || self.level.awaits_operand => Group::Plain,
            () if after(&["coalesce", "if", "ifnull", "iif", "likely", "unlikely"]) => Group::Choice,
            () if after(&["max", "min", "nullif"]) => Group::Comparison,
            () => Group::Call,
        };
        self.outer.push(std::mem::replace(&mut self.level, Level { group, start: index, ..Level::default() }));
    }

    fn close(&mut self, index: usize) {
        self.end_item();
        let Level { group, start, mut items, .. } =
            std::mem::replace(&mut self.level, self.outer.pop().unwrap_or_default());
        let range = self.range(start).start..self.range(index).end;
        if is_at(self.tokens, index + 1, &["AS"]) && is_at(self.tokens, index + 2, &["(", "NOT", "MATERIALIZED"]) {
            self.own_names.extend(items.iter().filter_map(Operand::column_name));
        }
        if let (Group::Comparison, [first, others @ ..]) = (group, &mut items[..]) {
            others.iter_mut().for_each(|other| self.findings.compare(first, other, Conversion::None));
        }
        let operand = match group {
            Group::List => {
                let mut left = self.level.left.take().unwrap_or_default();
                items.iter_mut().for_each(|item| self.findings.compare(&mut left, item, Conversion::List));
                Operand::default()
            }
            Group::Subquery if is_before(self.tokens, start, 1, &["IN"]) => Operand::default(),
            Group::Plain => self.findings.bracketed(items, range),
            Group::Case => self.findings.choice(&items, range),
            Group::Choice | Group::Comparison => {
                items.truncate(if is_before(self.tokens, start, 1, &["nullif"]) { 1 } else { items.len() });
                // Anything before the function's name makes it a part of a larger expression.
                let name = self.range(start - 1);
                self.level.current.take_if(|current| current.range == name);
                self.findings.choice(&items, name.start..range.end)
            }
            Group::Statement | Group::Subquery | Group::Call => Operand::expression(range),
        };
        self.add(operand);
    }
}

fn name(token: &Token) -> String {
    token.text.trim_matches(['"', '`', '[', ']', '\'']).to_ascii_lowercase()
}

/// Whether this symbol is a part of an operator that gives a value, not a truth.
fn is_operator(tokens: &[Token], index: usize) -> bool {
    let is_beside = |symbol| is_before(tokens, index, 1, &[symbol]) || is_at(tokens, index + 1, &[symbol]);
    match tokens[index].text {
        ">" => is_before(tokens, index, 1, &["-"]) || is_beside(">"),
        "<" => is_beside("<"),
        _ => tokens[index].is(OPERATORS),
    }
}
