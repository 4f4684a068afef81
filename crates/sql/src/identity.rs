use ring::digest::{SHA256, digest};

use crate::Request;

/// PostgreSQL cuts `application_name` here.
const MAX_NAME_BYTES: usize = 63;

/// How a step appears on the database server.
pub(crate) struct Identity {
    /// Only letters, digits and `_-/.~?`, so it is safe in a comment.
    pub name: String,
    pub key: u64,
    pub fence: u64,
}

impl Identity {
    pub fn new(request: &Request) -> Self {
        Identity { name: session_name(request.step_id), key: hash(request.lock_name), fence: request.fence }
    }
}

/// Agents of different versions must agree on this.
pub(crate) fn hash(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// Shortens the task's part of a step id, and marks an altered one with its hash to keep tasks apart.
fn session_name(step_id: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-/.".contains(letter);
    if step_id.len() <= MAX_NAME_BYTES && step_id.chars().all(is_plain) {
        return step_id.into();
    }
    let plain = |text: &str| text.replace(|letter| !is_plain(letter), "?");
    let (task, numbers) = step_id.split_at(step_id.rmatch_indices('.').nth(1).map_or(step_id.len(), |(at, _)| at));
    let suffix = format!("~{:06x}{}", hash(task) >> 40, plain(numbers));
    let mut name = plain(task);
    name.truncate(MAX_NAME_BYTES.saturating_sub(suffix.len()));
    name + &suffix
}
