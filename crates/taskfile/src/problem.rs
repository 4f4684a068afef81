//! What is wrong with a file, and where.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Problem {
    pub location: Location,
    pub message: String,
}

/// Displayed one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

/// The problems of one file. One in an anchor is noted once, however often the anchor is used.
pub(crate) type Notes = std::collections::BTreeSet<(usize, String)>;

/// Advice for an unknown name: the nearest known one, or all of them if none is near.
pub fn suggestion<S: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let names = || known.iter().map(S::as_ref);
    // Bounds the quadratic comparison.
    let unknown: String = unknown.chars().take(64).flat_map(char::to_lowercase).collect();
    let nearest = names().map(|name| (strsim::jaro_winkler(&unknown, name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= 0.75 => format!("did you mean `{name}`?"),
        _ => format!("expected one of: {}", names().collect::<Vec<_>>().join(", ")),
    }
}

/// Whether a character can move the cursor, break a line, or reorder the text around it.
pub fn disturbs_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
