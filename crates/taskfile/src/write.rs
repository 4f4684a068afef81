//! From messages to YAML as a person would write it.

use std::fmt::Write;

use prost::Name;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, Value};
use quoron_proto::reflect::dynamic;
use quoron_proto::v1::ApplyTasksRequest;

use crate::{FILE_FIELDS, disturbs_terminal, scalar};

/// What the cluster writes, and a definition does not hold.
const OMITTED_FIELDS: &[&str] = &["quoron.v1.Task.etag", "quoron.v1.Task.status"];
const MAX_INLINE_LIST_BYTES: usize = 80;
/// YAML finds a longer key only after a `?`.
const MAX_SIMPLE_KEY_BYTES: usize = 1000;

/// A task file that reads back equal to the request, but for `etag` and `status`.
pub fn write(request: &ApplyTasksRequest) -> String {
    let request = dynamic(request);
    let mut text = String::new();
    for (field, value) in request.fields().filter(|(field, _)| FILE_FIELDS.contains(&field.name())) {
        let _ = write!(text, "{}:", field.name());
        field_value(&mut text, &field, value, 2);
    }
    if request.has_field_by_name("tasks") { text } else { text + "tasks: []\n" }
}

/// Any message of the API in the same style. No character that disturbs a terminal is left unescaped, but tabs.
pub fn write_message(message: &impl Name) -> String {
    let mut text = String::new();
    fields(&mut text, &dynamic(message), 0);
    text
}

fn indent(text: &mut String, depth: usize) {
    text.extend(std::iter::repeat_n(' ', depth));
}

/// Starts where the text ends, and indents later lines by `depth`.
fn fields(text: &mut String, message: &DynamicMessage, depth: usize) {
    let start = text.len();
    for (field, value) in message.fields().filter(|(field, _)| !OMITTED_FIELDS.contains(&field.full_name())) {
        if text.len() > start {
            indent(text, depth);
        }
        let _ = write!(text, "{}:", field.name());
        field_value(text, &field, value, depth + 2);
    }
    if text.len() == start {
        text.push_str("{}\n");
    }
}

/// All that follows a key's colon.
fn field_value(text: &mut String, field: &FieldDescriptor, value: &Value, depth: usize) {
    match (value, field.kind()) {
        (Value::List(items), _) => list(text, field, items, depth),
        (Value::Map(map), Kind::Message(pair)) => {
            text.push('\n');
            let (key_field, value_field) = (pair.map_entry_key_field(), pair.map_entry_value_field());
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|&(key, _)| key);
            for (key, value) in entries {
                let key = inline(&key_field, &key.clone().into(), false).unwrap_or_default();
                indent(text, depth);
                let _ = match key.len() {
                    ..MAX_SIMPLE_KEY_BYTES => write!(text, "{key}:"),
                    _ => write!(text, "? {key}\n{:depth$}:", ""),
                };
                field_value(text, &value_field, value, depth + 2);
            }
        }
        (Value::Message(_), _) if scalar::format(field, value).is_none() => {
            text.push('\n');
            indent(text, depth);
            single(text, field, value, depth);
        }
        _ => {
            text.push(' ');
            single(text, field, value, depth);
        }
    }
}

fn list(text: &mut String, field: &FieldDescriptor, items: &[Value], depth: usize) {
    let short: Option<Vec<String>> = items.iter().map(|item| inline(field, item, true)).collect();
    if let Some(line) = short.map(|items| items.join(", ")).filter(|line| line.len() <= MAX_INLINE_LIST_BYTES) {
        let _ = writeln!(text, " [{line}]");
        return;
    }
    text.push('\n');
    for (index, item) in items.iter().enumerate() {
        if index > 0 && field.parent_message().name() == ApplyTasksRequest::NAME {
            text.push('\n');
        }
        indent(text, depth);
        text.push_str("- ");
        single(text, field, item, depth + 2);
    }
}

fn single(text: &mut String, field: &FieldDescriptor, value: &Value, depth: usize) {
    if let Some(script) = value.as_str().filter(|script| suits_block(script)) {
        text.push_str(if script.ends_with('\n') { "|\n" } else { "|-\n" });
        for line in script.lines() {
            indent(text, if line.is_empty() { 0 } else { depth });
            let _ = writeln!(text, "{line}");
        }
    } else if let Some(line) = inline(field, value, false) {
        let _ = writeln!(text, "{line}");
    } else if let Value::Message(message) = value {
        fields(text, message, depth);
    }
}

fn inline(field: &FieldDescriptor, value: &Value, in_brackets: bool) -> Option<String> {
    let text = scalar::format(field, value)?;
    let plain = match value {
        Value::String(_) => suits_plain(&text, in_brackets),
        // Durations and times start with a digit.
        Value::Message(_) => {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !is_keyword(&text)
                || suits_plain(&text, in_brackets)
        }
        _ => true,
    };
    Some(if plain { text } else { quoted(&text) })
}

fn needs_escape(character: char) -> bool {
    disturbs_terminal(character) || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|character| needs_escape(character) && !matches!(character, '\n' | '\t'))
}

fn is_keyword(text: &str) -> bool {
    ["null", "true", "false", "yes", "no", "on", "off", "y", "n", ".inf", ".nan"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether every YAML reader, not only ours, takes it as this text without quotes.
fn suits_plain(text: &str, in_brackets: bool) -> bool {
    (text.starts_with(|first: char| first.is_alphabetic() || matches!(first, '/' | '_' | '$'))
        || text.starts_with("./"))
        && !is_keyword(text)
        && !text.ends_with(|last: char| last.is_whitespace() || last == ':')
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape)
        && !(in_brackets && text.contains([',', '[', ']', '{', '}', ':', '?', ' ']))
}

fn quoted(text: &str) -> String {
    if text.contains(['"', '\\']) && !text.contains(|character| character == '\'' || needs_escape(character)) {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if needs_escape(character) => drop(write!(quoted, "\\u{:04x}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
