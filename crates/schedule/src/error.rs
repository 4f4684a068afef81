/// Why a schedule was refused, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    field: &'static str,
    message: String,
}

impl Error {
    pub(crate) fn new(field: &'static str, message: impl Into<String>) -> Error {
        Error { field, message: message.into() }
    }

    pub(crate) fn schedule(message: impl Into<String>) -> Error {
        Error::new("schedule", message)
    }

    /// The setting at fault: `schedule`, `timezone`, `start`, `end`, `except` or `jitter`.
    pub fn field(&self) -> &'static str {
        self.field
    }
}

/// The start of a user's text, so that neither a message nor its cost grows with the input.
pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(64)]
}
