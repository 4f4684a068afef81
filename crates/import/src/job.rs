//! One job on its way to being a task.

use quoron_proto::names::is_word_char;
use quoron_proto::v1::Task;

/// Leaves room in a name for its other parts and a prefix.
const MAX_PART_CHARS: usize = 64;

#[derive(Debug, Default)]
pub struct Job {
    /// Where it came from, such as a file and a line.
    pub origin: String,
    pub task: Task,
    /// What differs from before.
    pub notes: Vec<String>,
    /// It has no task in the file; a note says why.
    pub is_left_out: bool,
}

impl Job {
    pub(crate) fn new(origin: String, task: Task) -> Job {
        Job { origin, task, ..Job::default() }
    }

    pub(crate) fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// For a job that could do harm before someone has looked at it.
    pub(crate) fn deactivate(&mut self, reason: &str) {
        self.task.active = Some(false);
        self.note(format!("imported inactive: {reason}"));
    }

    pub(crate) fn leave_out(&mut self, reason: &str) {
        self.is_left_out = true;
        self.note(format!("not imported: {reason}"));
    }

    pub(crate) fn name_the_rest(&mut self, fields: &[String]) {
        if !fields.is_empty() {
            self.note(format!("not carried over: {}", fields.join(", ")));
        }
    }
}

/// The text as one part of a task's name.
pub(crate) fn name_part(text: &str) -> String {
    let words = text.split(|letter| letter == '/' || !is_word_char(letter)).filter(|word| !word.is_empty());
    let part: String = words.collect::<Vec<_>>().join("-").chars().take(MAX_PART_CHARS).collect();
    if part.is_empty() { "job".to_owned() } else { part }
}

/// A part that differs for different texts, even if they differ only in what a name cannot hold.
pub(crate) fn distinct_name_part(text: &str) -> String {
    let part = name_part(text);
    if part == text { part } else { format!("{part}-{}", fingerprint(text)) }
}

/// The same in every release, so that a second import replaces the tasks of the first.
pub(crate) fn fingerprint(text: &str) -> String {
    format!("{:06x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 40)
}

/// A step's end kills what is left running, so a command with `&` waits for that. To dash, `&>` is such a `&`.
pub(crate) fn awaiting_background(shell: &str, command: String) -> String {
    let has_background =
        ["&&", ">&", "<&"].iter().fold(command.clone(), |text, other| text.replace(other, " ")).contains('&');
    let is_posix = !shell.ends_with("csh") && !shell.ends_with("fish");
    // The blank line ends a command whose last character is a backslash.
    if has_background && is_posix { command + "\n\nset -- $?; wait; exit $1" } else { command }
}

pub(crate) fn seconds(seconds: u32) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds: seconds.into(), nanos: 0 })
}

pub(crate) fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
