use crate::BUILT_IN;

/// Why a script is refused. Lines count from 1 within the script.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the script has no statement; write one, or remove the step")]
    Empty,
    #[error(
        "the script is nothing but {command}, which has no effect because each step gets a clean session; \
         put it in the same step as the statements that it is meant for"
    )]
    OnlySessionSetup { command: String },
    #[error(
        "line {line}: {{{{{name}}}}} is inside quotes, where no value can be bound; \
         write it without quotes, and join it to other text with concat(), or in SQLite with ||"
    )]
    InQuotes { name: String, line: usize },
    #[error(
        "line {line}: no value can be bound to {{{{{name}}}}} in a {command} statement; \
         pass it to a procedure with CALL, or use it in SELECT, INSERT, UPDATE or DELETE"
    )]
    NotBindable { name: String, command: String, line: usize },
    #[error(
        "line {line}: {{{{{name}}}}} is not known; declare it in the task's params, or use one of {}",
        BUILT_IN.join(", ")
    )]
    Unknown { name: String, line: usize },
    #[error("line {line}: nothing is bound to {marker}; write a {{{{name}}}} placeholder instead")]
    NativeMarker { marker: String, line: usize },
    #[error("line {line}: this {command} statement does not go with `once`: it {problem}")]
    NotOnce { command: String, problem: &'static str, line: usize },
    /// The dialect cannot read the script at all.
    #[error("line {line}: {problem}")]
    Unreadable { problem: &'static str, line: usize },
}

pub(crate) fn line_at(script: &str, offset: usize) -> usize {
    1 + script.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
