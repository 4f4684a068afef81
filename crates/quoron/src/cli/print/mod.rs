//! All output of client commands. Nothing here panics on a closed pipe, and only `bytes` lets control characters out.

mod progress;
mod table;
pub mod time;

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use prost::Name;
use prost_reflect::DynamicMessage;
use quoron_proto::reflect::dynamic;
use quoron_taskfile::{disturbs_terminal, scalar};
use serde::Serialize;

pub use self::progress::Progress;
pub use quoron_proto::{count, outcomes, words};
pub use table::Table;

#[derive(Debug, thiserror::Error)]
#[error("the reader of the output has gone")]
pub struct ClosedPipe;

pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        result => result.context("cannot write the output"),
    }
}

/// One or more lines on standard output.
pub fn text(text: &str) -> Result<()> {
    bytes(safe_lines(text).as_bytes())
}

/// One or more lines on standard error.
pub fn note(text: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(safe_lines(text).as_bytes());
}

pub fn json(value: &impl Serialize) -> Result<()> {
    safe_json(&serde_json::to_string_pretty(value)?)
}

/// One message of a stream.
pub fn json_line(message: &impl Name) -> Result<()> {
    safe_json(&serde_json::to_string(&dynamic(message))?)
}

fn safe_json(json: &str) -> Result<()> {
    let mut text = String::new();
    for character in json.chars() {
        match character {
            '\u{7f}'.. if disturbs_terminal(character) => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    bytes((text + "\n").as_bytes())
}

pub fn message(message: &impl Name) -> Result<()> {
    json(&dynamic(message))
}

/// `{"key": [...]}`, with the key also if the list is empty.
pub fn list(key: &str, items: &[impl Name]) -> Result<()> {
    struct Items<'a, M>(&'a [M]);
    impl<M: Name> Serialize for Items<'_, M> {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(self.0.iter().map(dynamic))
        }
    }
    json(&std::collections::BTreeMap::from([(key, Items(items))]))
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if disturbs_terminal(character) && !kept.contains(&character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

fn safe_lines(text: &str) -> String {
    text.lines().map(|line| escaped(line, &['\t']) + "\n").collect()
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// The names and values of the simple fields that are set, so that a new field shows without new code.
pub fn fields(message: &DynamicMessage) -> Vec<(String, String)> {
    message
        .fields()
        .filter_map(|(field, value)| Some((field.name().to_owned(), scalar::format(&field, value)?)))
        .collect()
}
