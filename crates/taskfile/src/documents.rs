//! YAML and JSON files that are not task files.

use serde_json::Value;

use crate::problem::Notes;
use crate::tree::{self, Content, Node};
use crate::{Location, Problem, Problems, Source};

/// The documents of a file. Every scalar but null is text, as it was written.
pub fn documents(source: &Source) -> Result<Vec<Value>, Problems> {
    let mut notes = Notes::new();
    let documents = tree::documents(&source.text, &mut notes);
    if notes.is_empty() {
        return Ok(documents.iter().map(value).collect());
    }
    let problem = |(line, message)| Problem { location: Location { file: source.name.clone(), line }, message };
    Err(Problems(notes.into_iter().map(problem).collect()))
}

fn value(node: &Node) -> Value {
    match &node.content {
        _ if node.is_null() => Value::Null,
        Content::Scalar { text, .. } => Value::from(&**text),
        Content::List(items) => items.iter().map(value).collect(),
        Content::Map(entries) => entries.iter().map(|entry| (&*entry.key, value(&entry.value))).collect(),
    }
}
