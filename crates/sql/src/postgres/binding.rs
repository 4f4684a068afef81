//! Chooses the types of a statement's parameters.
//!
//! The server infers most from their place. Where it cannot, or infers one that the value does not fit, it refuses
//! before it executes anything, and the statement is offered again with more types spelled out.

use postgres_protocol::Oid;
use quoron_template::{Place, Value};
use tokio_postgres::types::Type;

use super::wire::ServerError;
use crate::driver::Work;

const INFERRED: Oid = 0;
const MAX_OFFERS: usize = 100;
const INDETERMINATE_TYPE: &str = "42P18";
/// An ambiguous or missing function or operator, a mismatch, a missing cast, and three kinds of unfit input.
const TYPE_ERRORS: [&str; 7] = ["42725", "42883", "42804", "42846", "22007", "22P02", "22003"];

pub(super) struct Types {
    pub chosen: Vec<Oid>,
    /// What each value is in itself; text has no type of its own.
    own: Vec<Oid>,
    /// The same, with text in arithmetic taken for the number that it spells.
    operands: Vec<Oid>,
    /// The same, with all text taken for a number that loses nothing of its spelling.
    numeric: Vec<Oid>,
    offers: usize,
}

impl Types {
    pub fn new(work: &Work) -> Self {
        let mut types =
            Types { chosen: Vec::new(), own: Vec::new(), operands: Vec::new(), numeric: Vec::new(), offers: 1 };
        for (parameter, value) in work.statement.parameters.iter().zip(&work.values) {
            let own = match value {
                Value::Integer(number) => number_type(&number.to_string()),
                Value::Date(_) => Type::DATE.oid(),
                Value::Time(_) => Type::TIMESTAMPTZ.oid(),
                Value::Null if parameter.name == "last_success_time" => Type::TIMESTAMPTZ.oid(),
                Value::Null | Value::Text(_) => INFERRED,
            };
            types.chosen.push(if parameter.place == Place::Operand { own } else { INFERRED });
            types.own.push(own);
            types.operands.push(match value {
                Value::Text(text) if parameter.place == Place::Operand => number_type(text),
                _ => own,
            });
            types.numeric.push(match value {
                Value::Text(text) if prints_back(text) => number_type(text),
                _ => own,
            });
        }
        types
    }

    /// Makes a choice that may avoid `error`. False if there is none left.
    pub fn revise(&mut self, error: &ServerError) -> bool {
        self.offers += 1;
        if self.offers > MAX_OFFERS {
            false
        } else if error.code == INDETERMINATE_TYPE {
            let Some(index) = parameter_index(&error.text).filter(|&index| self.chosen.get(index) == Some(&INFERRED))
            else {
                return false;
            };
            self.chosen[index] = if self.own[index] == INFERRED { Type::TEXT.oid() } else { self.own[index] };
            true
        } else {
            TYPE_ERRORS.contains(&error.code.as_str())
                && [&self.own, &self.operands, &self.numeric].into_iter().any(|types| fill(&mut self.chosen, types))
        }
    }
}

/// The type that the server would give the same number in a statement's text.
fn number_type(text: &str) -> Oid {
    if text.parse::<i32>().is_ok() {
        Type::INT4.oid()
    } else if text.parse::<i64>().is_ok() {
        Type::INT8.oid()
    } else if text.parse::<f64>().is_ok_and(f64::is_finite) {
        Type::NUMERIC.oid()
    } else {
        INFERRED
    }
}

/// Whether the server would write this number the same way. `007` may be on its way into a text column.
fn prints_back(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').filter(|rest| rest.contains(|digit| matches!(digit, '1'..='9')));
    let unsigned = unsigned.unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
    is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'))
}

fn fill(chosen: &mut [Oid], with: &[Oid]) -> bool {
    let gaps = chosen.iter_mut().zip(with).filter(|(chosen, with)| **chosen == INFERRED && **with != INFERRED);
    gaps.map(|(chosen, with)| *chosen = *with).count() > 0
}

/// The server names the parameter only in its message, as `$3` in every language.
fn parameter_index(message: &str) -> Option<usize> {
    let digits = message.split_once('$')?.1.split(|next: char| !next.is_ascii_digit()).next()?;
    digits.parse::<usize>().ok()?.checked_sub(1)
}
