//! The sides of comparisons, and what is learnt when two of them meet.

use std::collections::HashMap;
use std::ops::Range;

use super::Counterpart;
use crate::sql::lexer::{Kind, Token};

/// Of the placeholders in an operand, and of the counterparts of a placeholder. It keeps the work linear; what lies
/// beyond it is out of reach.
const MAX_FOLLOWED: usize = 16;

/// Which side of a comparison, if it is a column with a type, converts the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    Both,
    /// The right side is an item of `IN (…)`, and converts nothing.
    List,
    None,
}

#[derive(Default)]
enum Form {
    #[default]
    OutOfReach,
    Text,
    Number,
    Placeholder,
    Column(String),
    Expression,
    Row(Vec<Operand>),
}

#[derive(Default)]
pub(super) struct Operand {
    pub range: Range<usize>,
    form: Form,
    /// The placeholders whose value it may have, by their tokens.
    carried: Vec<usize>,
}

impl Operand {
    pub fn of(token: &Token, index: usize, range: Range<usize>, name: String) -> Self {
        let form = match token.text.as_bytes() {
            _ if token.kind == Kind::Placeholder => {
                return Self { range, form: Form::Placeholder, carried: vec![index] };
            }
            [b'\'', ..] => Form::Text,
            [b'0'..=b'9', ..] => Form::Number,
            _ => Form::Column(name),
        };
        Self { range, form, carried: Vec::new() }
    }

    pub fn expression(range: Range<usize>) -> Self {
        Self { range, form: Form::Expression, carried: Vec::new() }
    }

    /// Takes in a token that leaves the value as it is, or a name after a dot.
    pub fn extend(&mut self, token: Range<usize>, name: Option<String>) {
        self.range.end = token.end;
        if let (Form::Column(column), Some(name)) = (&mut self.form, name) {
            *column = name;
        }
    }

    pub fn column_name(&self) -> Option<String> {
        if let Form::Column(name) = &self.form { Some(name.clone()) } else { None }
    }

    fn counterpart(&self, columns_convert: bool) -> Counterpart {
        match &self.form {
            Form::OutOfReach | Form::Row(_) => Counterpart::OutOfReach,
            Form::Text => Counterpart::Text,
            Form::Number => Counterpart::Number,
            Form::Column(name) if columns_convert => Counterpart::Column(name.clone(), self.range.clone()),
            Form::Placeholder | Form::Column(_) | Form::Expression => Counterpart::Expression(self.range.clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Findings(HashMap<usize, Vec<Counterpart>>);

impl Findings {
    fn note(&mut self, placeholders: &[usize], counterpart: impl Fn() -> Counterpart) {
        for placeholder in placeholders {
            let known = self.0.entry(*placeholder).or_default();
            if known.contains(&Counterpart::OutOfReach) {
                continue;
            }
            let next = if known.len() < MAX_FOLLOWED { counterpart() } else { Counterpart::OutOfReach };
            if !known.contains(&next) {
                known.push(next);
            }
        }
    }

    /// For a value that goes where it cannot be followed.
    pub fn lose(&mut self, operand: &mut Operand) {
        self.note(&operand.carried, || Counterpart::OutOfReach);
        if let Form::Row(items) = std::mem::take(&mut operand.form) {
            items.iter().for_each(|item| self.note(&item.carried, || Counterpart::OutOfReach));
        }
    }

    pub fn compare(&mut self, left: &mut Operand, right: &mut Operand, conversion: Conversion) {
        match (&left.form, &right.form) {
            (Form::Row(lefts), Form::Row(rights)) => {
                lefts.iter().zip(rights).for_each(|(left, right)| self.compare_values(left, right, conversion));
            }
            (Form::Row(_), _) | (_, Form::Row(_)) => [left, right].into_iter().for_each(|side| self.lose(side)),
            (_, Form::Placeholder) if conversion == Conversion::List && left.carried.is_empty() => {
                self.note(&right.carried, || Counterpart::List);
            }
            _ => self.compare_values(left, right, conversion),
        }
    }

    fn compare_values(&mut self, left: &Operand, right: &Operand, conversion: Conversion) {
        self.note(&left.carried, || right.counterpart(conversion == Conversion::Both));
        self.note(&right.carried, || left.counterpart(conversion != Conversion::None));
    }

    /// An expression that has the value of one of `items`.
    pub fn choice(&mut self, items: &[Operand], range: Range<usize>) -> Operand {
        let mut carried: Vec<usize> = items.iter().flat_map(|item| &item.carried).copied().collect();
        if carried.len() > MAX_FOLLOWED {
            self.note(&carried.split_off(MAX_FOLLOWED), || Counterpart::OutOfReach);
        }
        Operand { range, form: Form::Expression, carried }
    }

    pub fn bracketed(&mut self, mut items: Vec<Operand>, range: Range<usize>) -> Operand {
        if items.len() <= 1 {
            return self.choice(&items, range);
        }
        items.iter_mut().filter(|item| matches!(item.form, Form::Row(_))).for_each(|row| self.lose(row));
        Operand { range, form: Form::Row(items), carried: Vec::new() }
    }

    pub fn finish(mut self, is_hidden: impl Fn(&str) -> bool) -> HashMap<usize, Vec<Counterpart>> {
        for counterpart in self.0.values_mut().flatten() {
            if let Counterpart::Column(name, range) = counterpart
                && is_hidden(name)
            {
                *counterpart = Counterpart::Expression(range.clone());
            }
        }
        self.0
    }
}
