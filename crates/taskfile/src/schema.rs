//! A JSON Schema of task files, for editors. It is made from the same descriptors as the reader.

use std::collections::BTreeMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use quoron_proto::reflect::descriptor;
use quoron_proto::v1::ApplyTasksRequest;
use serde_json::{Map, Value, json};

use crate::{FILE_FIELDS, convert, scalar};

pub fn schema() -> Value {
    let mut definitions = BTreeMap::new();
    let mut root =
        object(&descriptor::<ApplyTasksRequest>(), |field| FILE_FIELDS.contains(&field.name()), &mut definitions);
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("A Quoron task file");
    root["patternProperties"] = json!({"^x-": {}});
    root["definitions"] = json!(definitions);
    root
}

fn object(
    message: &MessageDescriptor,
    is_given: fn(&FieldDescriptor) -> bool,
    definitions: &mut BTreeMap<String, Value>,
) -> Value {
    let mut properties = Map::new();
    for field in message.fields().filter(is_given) {
        let mut schema = field_schema(&field, definitions);
        schema["description"] = json!(comment(&field));
        properties.insert(field.json_name().to_owned(), json!({"allOf": [schema], "doNotSuggest": true}));
        properties.insert(field.name().to_owned(), schema);
    }
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn field_schema(field: &FieldDescriptor, definitions: &mut BTreeMap<String, Value>) -> Value {
    match field.kind() {
        Kind::Message(pair) if field.is_map() => {
            let map =
                json!({"type": "object", "additionalProperties": single(&pair.map_entry_value_field(), definitions)});
            if field.name() == convert::LEARNABLE_FIELD { json!({"anyOf": [map, {"const": "auto"}]}) } else { map }
        }
        _ if field.is_list() => json!({"type": "array", "items": single(field, definitions)}),
        _ => single(field, definitions),
    }
}

fn single(field: &FieldDescriptor, definitions: &mut BTreeMap<String, Value>) -> Value {
    match field.kind() {
        // A plain scalar keeps its text, whatever else YAML would take it for.
        Kind::String | Kind::Bytes => json!({"type": ["string", "number", "boolean"]}),
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Double | Kind::Float => json!({"type": "number"}),
        Kind::Uint32 | Kind::Uint64 | Kind::Fixed32 | Kind::Fixed64 => json!({"type": "integer", "minimum": 0}),
        Kind::Enum(values) => {
            let short = values
                .values()
                .skip(1)
                .filter_map(|value| scalar::format(field, &prost_reflect::Value::EnumNumber(value.number())));
            json!({"enum": short.chain(values.values().map(|value| value.name().to_owned())).collect::<Vec<_>>()})
        }
        Kind::Message(message) if message.full_name() == "google.protobuf.Duration" => {
            json!({"anyOf": [{"type": "string", "pattern": "^[0-9][0-9. a-zA-Zµ]*$", "examples": ["90s", "2h30m"]}, {"const": 0}]})
        }
        Kind::Message(message) => {
            if !definitions.contains_key(message.name()) {
                let schema = object(&message, |field| field.name() != "status", definitions);
                definitions.insert(message.name().to_owned(), schema);
            }
            let whole = json!({"$ref": format!("#/definitions/{}", message.name())});
            if scalar::bare_field(&message).is_some() {
                json!({"anyOf": [whole, {"type": "string"}]})
            } else {
                json!({"allOf": [whole]})
            }
        }
        _ => json!({"type": "integer"}),
    }
}

fn comment(field: &FieldDescriptor) -> String {
    let text = quoron_proto::reflect::comment(field).unwrap_or_default();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_a_task_is_described_with_its_shorthands() {
        let schema = schema();
        let task = &schema["definitions"]["Task"]["properties"];
        for field in descriptor::<quoron_proto::v1::Task>().fields().filter(|field| field.name() != "status") {
            assert!(task[field.name()]["description"].as_str().unwrap().len() > 10, "{}", field.name());
        }
        assert_eq!(task["overlap"]["enum"][0], "coalesce");
        assert_eq!(task["after"]["items"]["anyOf"][1], json!({"type": "string"}));
        assert_eq!(task["resources"]["anyOf"][1], json!({"const": "auto"}));
        assert_eq!(schema["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), ["tasks", "pools"]);
    }
}
