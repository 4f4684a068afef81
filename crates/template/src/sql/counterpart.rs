//! What each placeholder is compared with. SQLite converts a value to suit a column, but not to suit an expression.

use std::collections::HashMap;

use super::lexer::{Kind, Token, is_at, is_before};

/// The other side of a comparison with a placeholder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counterpart {
    /// A column or a cast, whose type the database knows; or there is no comparison.
    #[default]
    Typed,
    /// The placeholder is an item of `IN (…)`.
    List,
    /// An expression that may give text or a number, such as `max(x)`.
    Unknown,
    Text,
    Number,
}

#[rustfmt::skip]
const GIVE_TEXT: &[&str] = &[
    "char", "concat", "concat_ws", "date", "datetime", "format", "group_concat", "hex", "lower", "ltrim", "printf",
    "quote", "replace", "rtrim", "strftime", "string_agg", "substr", "substring", "time", "trim", "upper",
];
#[rustfmt::skip]
const GIVE_NUMBERS: &[&str] = &[
    "abs", "avg", "changes", "count", "instr", "julianday", "length", "round", "sum", "total", "unixepoch",
];
#[rustfmt::skip]
const END_OPERANDS: &[&str] = &[
    ",", "ALL", "AND", "AS", "BY", "DISTINCT", "DO", "ELSE", "EXCEPT", "FROM", "GLOB", "GROUP", "HAVING", "INTERSECT",
    "JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "LIKE", "LIMIT", "ON", "OR", "ORDER", "ASC", "DESC",
    "RETURNING", "SELECT", "SET", "THEN", "UNION", "VALUES", "WHEN", "WHERE", "WINDOW",
];

#[derive(Clone, Copy)]
enum Operand {
    /// By its token's index.
    Placeholder(usize),
    Other(Counterpart),
}

/// The statement, or what is inside parentheses or a `CASE`.
#[derive(Default)]
struct Level {
    /// What the whole gives, if that is not its first operand.
    result: Option<Operand>,
    first: Option<Operand>,
    left: Option<Operand>,
    current: Option<Operand>,
    /// What the loosest operator in the current operand gives.
    operator: Option<Counterpart>,
    is_list: bool,
    is_case: bool,
    awaits_and: bool,
}

impl Level {
    fn operand(&self) -> Option<Operand> {
        self.operator.map(Operand::Other).or(self.current)
    }

    fn end_operand(&mut self, found: &mut HashMap<usize, Counterpart>) -> Option<Operand> {
        let operand = self.operand()?;
        (self.current, self.operator) = (None, None);
        self.first.get_or_insert(operand);
        if let (Some(Operand::Placeholder(index)), Operand::Other(other))
        | (Some(Operand::Other(other)), Operand::Placeholder(index)) = (self.left.take(), operand)
        {
            found.entry(index).or_insert(other);
        }
        Some(operand)
    }
}

/// By the index of the placeholder's token.
pub(super) fn counterparts(tokens: &[Token]) -> HashMap<usize, Counterpart> {
    let (mut found, mut aliases) = (HashMap::new(), HashMap::new());
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let name = |token: &Token| token.text.trim_matches(['"', '`', '[', ']']).to_ascii_lowercase();
    for (index, token) in tokens.iter().enumerate() {
        let after = |choices| is_before(tokens, index, 1, choices);
        let before = |choices| is_at(tokens, index + 1, choices);
        if token.is(&["NOT", "COLLATE", "."]) || after(&["COLLATE"]) {
            continue;
        }
        if token.is(&["(", "CASE"]) {
            let is_case = token.is(&["CASE"]);
            let is_call = level.current.is_some() && index > 0 && tokens[index - 1].kind == Kind::Word;
            let result = if is_call && !is_case { level.current } else { is_case.then_some(UNKNOWN) };
            let is_list = !is_case && after(&["IN"]) && !before(&["SELECT", "WITH", "VALUES"]);
            outer.push(std::mem::replace(&mut level, Level { result, is_list, is_case, ..Level::default() }));
        } else if token.is(&[")"]) || (level.is_case && token.is(&["END"])) {
            level.end_operand(&mut found);
            let result = level.result.or(level.first);
            level = Level { current: result, ..outer.pop().unwrap_or_default() };
        } else if let Some(gives) = operator(tokens, index).filter(|_| level.current.is_some() || !token.is(&["*"])) {
            (level.operator, level.current) = (level.operator.max(Some(gives)), None);
        } else if token.is(&["=", "<", ">", "!", "IS", "IN", "BETWEEN"]) {
            level.left = level.end_operand(&mut found).or(level.left);
            level.awaits_and |= token.is(&["BETWEEN"]);
        } else if token.is(END_OPERANDS) {
            let (left, operand) = (level.left, level.end_operand(&mut found));
            if token.is(&["AND"]) && std::mem::take(&mut level.awaits_and) {
                level.left = left;
            } else if level.is_case && token.is(&["WHEN"]) {
                // In a CASE without a subject, a placeholder that stands alone is a truth value of any type.
                level.left = level.first;
            } else if let (true, Some(Operand::Other(gives))) = (token.is(&["AS"]), operand) {
                aliases.extend(tokens.get(index + 1).map(|alias| (name(alias), gives)));
            }
        } else if token.kind == Kind::Placeholder {
            if level.is_list && after(&["(", ","]) && before(&[",", ")"]) {
                found.insert(index, Counterpart::List);
            }
            level.current = Some(Operand::Placeholder(index));
        } else if let (true, Some(Operand::Other(gives))) = (after(&[")"]) && !before(&["("]), level.operand()) {
            aliases.insert(name(token), gives);
        } else {
            level.current = Some(Operand::Other(match token.text.as_bytes() {
                [b'\'', ..] => Counterpart::Text,
                [b'0'..=b'9', ..] => Counterpart::Number,
                _ if !before(&["("]) => aliases.get(&name(token)).copied().unwrap_or_default(),
                _ if token.is(&["CAST"]) => Counterpart::Typed,
                _ if token.is(GIVE_TEXT) => Counterpart::Text,
                _ if token.is(GIVE_NUMBERS) => Counterpart::Number,
                _ => Counterpart::Unknown,
            }));
        }
    }
    level.end_operand(&mut found);
    found
}

const UNKNOWN: Operand = Operand::Other(Counterpart::Unknown);

/// What the operator gives that this symbol is a part of.
fn operator(tokens: &[Token], index: usize) -> Option<Counterpart> {
    let after = |distance, symbol| is_before(tokens, index, distance, &[symbol]);
    let before = |symbol| is_at(tokens, index + 1, &[symbol]);
    match tokens[index].text {
        "-" if before(">") => Some(Counterpart::Unknown),
        ">" if after(1, "-") || (after(1, ">") && after(2, "-")) => Some(Counterpart::Unknown),
        "|" if before("|") || after(1, "|") => Some(Counterpart::Text),
        shift @ ("<" | ">") if before(shift) || after(1, shift) => Some(Counterpart::Number),
        "+" | "-" | "*" | "/" | "%" | "&" | "|" | "~" => Some(Counterpart::Number),
        _ => None,
    }
}
