//! Reads a YAML or JSON object by taking its fields, so that whatever nobody took can be named.

use std::collections::BTreeMap;

use quoron_taskfile::Source;
use serde_json::Value;

/// A path is keys and list indexes, each after a `/`.
pub(crate) struct Fields(pub Value);

/// The objects of a file, whether they are its documents or in lists.
pub(crate) fn objects(source: &Source) -> Result<Vec<Fields>, String> {
    let mut pending = quoron_taskfile::documents(source).map_err(|problems| problems.to_string())?;
    let mut objects = Vec::new();
    while let Some(mut value) = pending.pop() {
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some();
        match value {
            Value::Null => {}
            Value::Array(items) => pending.extend(items),
            Value::Object(_) if is_list => pending.push(value["items"].take()),
            Value::Object(_) => objects.push(Fields(value)),
            _ => return Err(format!("{}: expected an object or a list of objects, and found text", source.name)),
        }
    }
    objects.reverse();
    Ok(objects)
}

impl Fields {
    pub fn take(&mut self, path: &str) -> Value {
        self.0.pointer_mut(path).map_or_default(Value::take)
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.pointer(path).is_some_and(|value| !is_empty(value))
    }

    /// Empty if it is missing.
    pub fn text(&mut self, path: &str) -> Result<String, String> {
        text(self.take(path), path)
    }

    pub fn number(&mut self, path: &str) -> Result<Option<u32>, String> {
        let text = self.text(path)?;
        let number = (!text.is_empty()).then(|| text.parse()).transpose();
        number.map_err(|_| format!("{} must be a whole number, not {text:?}", shown(path)))
    }

    pub fn flag(&mut self, path: &str) -> Result<bool, String> {
        match self.text(path)?.to_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "off" | "" => Ok(false),
            other => Err(format!("{} must be true or false, not {other:?}", shown(path))),
        }
    }

    /// How many items a list has.
    pub fn count(&self, path: &str) -> Result<usize, String> {
        match self.0.pointer(path) {
            None | Some(Value::Null) => Ok(0),
            Some(Value::Array(items)) => Ok(items.len()),
            _ => Err(format!("{} must be a list", shown(path))),
        }
    }

    pub fn texts(&mut self, path: &str) -> Result<Vec<String>, String> {
        (0..self.count(path)?).map(|index| self.text(&format!("{path}/{index}"))).collect()
    }

    pub fn map(&mut self, path: &str) -> Result<BTreeMap<String, String>, String> {
        match self.take(path) {
            Value::Null => Ok(BTreeMap::new()),
            Value::Object(map) => map.into_iter().map(|(key, value)| Ok((key, text(value, path)?))).collect(),
            _ => Err(format!("{} must be a map", shown(path))),
        }
    }

    /// Takes the fields of an object, and gives the names of those that hold something.
    pub fn rest(&mut self, path: &str) -> Vec<String> {
        match self.take(path) {
            Value::Object(map) => map.into_iter().filter(|(_, value)| !is_empty(value)).map(|(key, _)| key).collect(),
            _ => Vec::new(),
        }
    }
}

fn text(value: Value, path: &str) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        _ => Err(format!("{} must be text", shown(path))),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(map) => map.values().all(is_empty),
        _ => true,
    }
}

fn shown(path: &str) -> String {
    format!("`{}`", path.trim_start_matches('/').replace('/', "."))
}
