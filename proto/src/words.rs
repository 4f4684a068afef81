//! The values of the API's enums, without the prefix that they have in the `.proto` files.

use std::fmt::Debug;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Role, RunState};

    #[test]
    fn a_value_loses_its_prefix_and_its_capitals() {
        assert_eq!([words(RunState::UpstreamFailed), words(Role::Admin)], ["upstream failed", "admin"]);
        assert_eq!(keyword(RunState::UpstreamFailed), "upstream_failed");
    }
}
