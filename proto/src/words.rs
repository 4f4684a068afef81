//! The values of the API's enums, without the prefix that they have in the `.proto` files.

use std::fmt::{Debug, Display};

use crate::reflect::dynamic;
use crate::v1::Counts;

/// For people: `upstream failed` for `RUN_STATE_UPSTREAM_FAILED`.
pub fn words(value: impl Debug) -> String {
    let mut words = String::new();
    for letter in format!("{value:?}").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}

/// For files and programs: `upstream_failed`.
pub fn keyword(value: impl Debug) -> String {
    words(value).replace(' ', "_")
}

/// `1 task`, `2 tasks`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `3 succeeded, 1 dropped (late)`.
pub fn outcomes(counts: Counts) -> String {
    let words = |name: &str| match (name, name.strip_prefix("dropped_")) {
        (_, Some(reason)) => format!("dropped ({})", reason.replace('_', " ")),
        ("upstream_failed", _) => "failed upstream".to_owned(),
        ("timed_out", _) => "of the failed timed out".to_owned(),
        _ => name.replace('_', " "),
    };
    let counts = dynamic(&counts);
    counts.fields().map(|(field, count)| format!("{count} {}", words(field.name()))).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Role, RunState};

    #[test]
    fn outcomes_count_no_run_twice() {
        let counts = Counts { failed: 3, timed_out: 1, dropped_queue_full: 2, ..Counts::default() };
        assert_eq!(outcomes(counts), "3 failed, 2 dropped (queue full), 1 of the failed timed out");
        assert_eq!(outcomes(Counts { upstream_failed: 1, ..Counts::default() }), "1 failed upstream");
    }

    #[test]
    fn a_value_loses_its_prefix_and_its_capitals() {
        assert_eq!([words(RunState::UpstreamFailed), words(Role::Admin)], ["upstream failed", "admin"]);
        assert_eq!(keyword(RunState::UpstreamFailed), "upstream_failed");
    }
}
