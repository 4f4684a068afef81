//! Why a request was not carried out.

use std::fmt;

/// A stable cause, which the server maps to a gRPC code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidRequest,
    TaskNotFound,
    RunNotFound,
    AgentNotFound,
    PoolNotFound,
    ServerNotFound,
    TokenNotFound,
    TokenExists,
    OutsidePrefix,
    EventsGone,
    TaskExists,
    EtagMismatch,
    /// The request is sound, but not in the present state of things.
    NotPossibleNow,
    LimitReached,
    StorageFailed,
}

/// One thing wrong with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A path such as `tasks[3].steps[0].sql`.
    pub field: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal {
    pub reason: Reason,
    /// Empty when `problems` say it all.
    pub message: String,
    pub problems: Vec<Problem>,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), problems: Vec::new() }
    }

    pub fn invalid(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: Reason::InvalidRequest, message: String::new(), problems: vec![Problem::new(field, message)] }
    }

    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() {
            return Ok(());
        }
        Err(Self { reason: Reason::InvalidRequest, message: String::new(), problems })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems: Vec<String> = self.problems.iter().map(Problem::to_string).collect();
        write!(f, "{}{}", self.message, problems.join("\n"))
    }
}

/// A user's text for a message: quoted, escaped, and cut if long.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 140))
}

pub(crate) fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `; did you mean "x"?` if one of the known names is close to the given one.
pub(crate) fn suggestion<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> String {
    let given = shortened(given, crate::limits::MAX_NAME_CHARS).to_lowercase();
    known
        .map(|name| (strsim::damerau_levenshtein(&given, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= 2 && *distance < given.len())
        .min()
        .map_or_default(|(_, name)| format!("; did you mean {}?", quoted(name)))
}

/// Names for a message; of a long list, the first ones and how many more.
pub fn listed<'a>(mut names: impl Iterator<Item = &'a str>, separator: &str) -> String {
    const SHOWN: usize = 20;
    let shown = names.by_ref().take(SHOWN).collect::<Vec<_>>().join(separator);
    match names.count() {
        0 => shown,
        more => format!("{shown}{separator}{more} more"),
    }
}
