//! From a tree to a message, noting every problem on the way.

use std::collections::HashMap;

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value};
use quoron_proto::quantity::{AUTO, CPU, MEMORY};

use crate::problem::Notes;
use crate::tree::{Content, Entry, Node};
use crate::{scalar, suggestion};

/// The map that may be given as the word `auto`.
pub(crate) const LEARNABLE_FIELD: &str = "resources";

pub(crate) fn find_field(message: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    message.get_field_by_name(key).or_else(|| message.get_field_by_json_name(key))
}

pub(crate) fn message(descriptor: MessageDescriptor, entries: &[Entry], notes: &mut Notes) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for Entry { key, line, value } in entries {
        let Some(field) = find_field(&descriptor, key) else {
            let advice = suggestion(key, descriptor.fields().map(|field| field.name().to_owned()));
            notes.insert((*line, format!("unknown field `{key}`; {advice}")));
            continue;
        };
        // Another spelling of the field, or another member of its oneof, would be overwritten.
        let rival = match field.containing_oneof() {
            Some(oneof) => oneof.fields().find(|member| message.has_field(member)),
            None => message.has_field(&field).then(|| field.clone()),
        };
        if let Some(rival) = rival {
            notes.insert((*line, format!("`{key}` cannot be set together with `{}`", rival.name())));
        } else if let Some(value) = field_value(&field, value, notes) {
            message.set_field(&field, value);
        }
    }
    message
}

/// `None` if it is unset or wrong.
fn field_value(field: &FieldDescriptor, node: &Node, notes: &mut Notes) -> Option<Value> {
    let name = field.name();
    // In `workdir: ~` a home folder is more likely meant than nothing.
    let maybe_text = node.plain() == Some("~") && field.kind() == Kind::String && !field.is_list();
    if node.is_null() && !maybe_text {
        return None;
    }
    let expected = match (&node.content, field.kind()) {
        (Content::Map(entries), Kind::Message(pair)) if field.is_map() => return Some(map(&pair, entries, notes)),
        (Content::List(items), _) if field.is_list() => {
            return Some(Value::List(items.iter().filter_map(|item| single(field, name, item, notes)).collect()));
        }
        (Content::Scalar { text, .. }, _) if name == LEARNABLE_FIELD && text.eq_ignore_ascii_case(AUTO) => {
            let learned = |resource: &str| (MapKey::String(resource.to_owned()), Value::String(AUTO.to_owned()));
            return Some(Value::Map([CPU, MEMORY].map(learned).into()));
        }
        _ if field.is_map() => "expected `key: value` pairs",
        _ if field.is_list() => "expected a list: start each item with `- `, or write `[a, b]`",
        _ => return single(field, name, node, notes),
    };
    notes.insert((node.line, format!("`{name}`: {expected}")));
    None
}

fn map(pair: &MessageDescriptor, entries: &[Entry], notes: &mut Notes) -> Value {
    let (key_field, value_field) = (pair.map_entry_key_field(), pair.map_entry_value_field());
    let mut map = HashMap::with_capacity(entries.len());
    for Entry { key, line, value } in entries {
        let value = match value.plain() {
            Some("") => Some(Value::default_value(&value_field.kind())),
            _ => single(&value_field, key, value, notes),
        };
        match scalar::parse(&key_field, key) {
            Ok(key) => map.extend(key.into_map_key().zip(value)),
            Err(problem) => drop(notes.insert((*line, problem))),
        }
    }
    Value::Map(map)
}

/// One value of the field's type, which problems call `name`.
fn single(field: &FieldDescriptor, name: &str, node: &Node, notes: &mut Notes) -> Option<Value> {
    let value = match (&node.content, field.kind()) {
        _ if node.plain() == Some("") => Err("an item is empty".to_owned()),
        (Content::Scalar { text, .. }, Kind::String) if node.is_null() => {
            Err(format!("YAML reads {text} as no value: write \"{text}\" for that text, or \"\" for none"))
        }
        (Content::Scalar { text, .. }, _) => scalar::parse(field, text),
        (Content::Map(entries), Kind::Message(descriptor)) if descriptor.package_name() != "google.protobuf" => {
            Ok(Value::Message(message(descriptor, entries, notes)))
        }
        (_, Kind::Message(descriptor)) if descriptor.package_name() != "google.protobuf" => {
            Err(scalar::expected_fields(&descriptor))
        }
        _ => {
            Err("expected a single value; text that starts with `[` or `{`, or contains `: `, needs quotes".to_owned())
        }
    };
    value.map_err(|problem| notes.insert((node.line, format!("`{name}`: {problem}")))).ok()
}
