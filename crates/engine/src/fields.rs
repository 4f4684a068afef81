//! Field masks and differences, for any message of the API.

use prost::Name;
use prost_reflect::{DynamicMessage, FieldDescriptor, ReflectMessage, SerializeOptions};
use prost_types::FieldMask;
use quoron_proto::reflect::{descriptor, dynamic};
use quoron_proto::v1::FieldChange;
use serde_json::Value;

use crate::refusal::{Refusal, quoted, shortened, suggestion};

const MAX_SHOWN_CHARS: usize = 400;
const MAX_CHANGES: usize = 50;

/// `base` with the masked fields of `patch`; without a mask, those that `patch` sets.
pub(crate) fn patched<M: Name + Default>(base: &M, patch: &M, mask: Option<&FieldMask>) -> Result<M, Refusal> {
    let descriptor = descriptor::<M>();
    let patch = dynamic(patch);
    let paths = mask.map_or(&[][..], |mask| &mask.paths);
    let named = |path: &String| {
        descriptor.get_field_by_name(path).or_else(|| descriptor.get_field_by_json_name(path)).ok_or_else(|| {
            let fields: Vec<_> = descriptor.fields().collect();
            let hint = suggestion(path, fields.iter().map(FieldDescriptor::name));
            Refusal::invalid("update_mask", format!("{} is not a top-level field{hint}", quoted(path)))
        })
    };
    let fields: Vec<FieldDescriptor> = match paths {
        [] => patch.fields().map(|(field, _)| field).collect(),
        [all] if all == "*" => descriptor.fields().collect(),
        paths => paths.iter().map(named).collect::<Result<_, _>>()?,
    };
    Ok(copy_fields(dynamic(base), &patch, fields))
}

/// `base` with those fields of `after` that differ from `before`.
pub(crate) fn with_edits<M: Name + Default>(base: &M, before: &M, after: &M) -> M {
    let (before, after) = (dynamic(before), dynamic(after));
    let differs = |field: &FieldDescriptor| {
        (before.has_field(field), before.get_field(field)) != (after.has_field(field), after.get_field(field))
    };
    let edited = after.descriptor().fields().filter(differs).collect();
    copy_fields(dynamic(base), &after, edited)
}

fn copy_fields<M: Name + Default>(mut into: DynamicMessage, from: &DynamicMessage, fields: Vec<FieldDescriptor>) -> M {
    for field in fields {
        if from.has_field(&field) {
            into.set_field(&field, from.get_field(&field).into_owned());
        } else {
            into.clear_field(&field);
        }
    }
    into.transcode_to().expect("a message matches its own descriptor")
}

pub(crate) fn differences<M: Name>(before: &M, after: &M) -> Vec<FieldChange> {
    let json = |message: &M| {
        let options = SerializeOptions::new().use_proto_field_name(true);
        dynamic(message).serialize_with_options(serde_json::value::Serializer, &options).unwrap_or_default()
    };
    let mut changes = Vec::new();
    compare("", &json(before), &json(after), &mut changes);
    changes
}

fn compare(path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    if before == after || changes.len() == MAX_CHANGES {
        return;
    }
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for key in new.keys().chain(old.keys().filter(|key| !new.contains_key(*key))) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, &before[key], &after[key], changes);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.first().is_some_and(Value::is_object) => {
            for index in 0..old.len().max(new.len()) {
                compare(&format!("{path}[{index}]"), &before[index], &after[index], changes);
            }
        }
        _ => {
            let shown = |value: &Value| match value {
                Value::Null => String::new(),
                value => shortened(&value.to_string(), MAX_SHOWN_CHARS),
            };
            changes.push(FieldChange { field: path.to_owned(), before: shown(before), after: shown(after) });
        }
    }
}
