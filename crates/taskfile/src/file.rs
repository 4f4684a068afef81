//! From files to one request, and from a path in that request back to a line.

use std::collections::HashMap;

use prost::Message;
use prost_reflect::{Kind, MessageDescriptor};
use quoron_proto::reflect::descriptor;
use quoron_proto::v1::ApplyTasksRequest;

use crate::problem::Notes;
use crate::tree::{self, Content, Entry, Node};
use crate::{FILE_FIELDS, Location, Problem, Problems, convert, suggestion};

const SHAPE: &str = "a task file starts with `tasks:` and lists the tasks under it";

/// The text of a file, and what messages call it.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// The content of one or more files.
#[derive(Debug, Default)]
pub struct TaskFile {
    pub request: ApplyTasksRequest,
    /// The names of the sources that hold nothing, not even an empty list.
    pub blank: Vec<String>,
    names: Vec<String>,
    /// For each top-level list, its items and the index of their files' names.
    items: HashMap<String, Vec<(usize, Node)>>,
}

/// Joins all documents of all sources, in order, into one request.
pub fn parse(sources: &[Source]) -> Result<TaskFile, Problems> {
    let mut file = TaskFile::default();
    let mut problems = Vec::new();
    let problem =
        |source: &Source, (line, message)| Problem { location: Location { file: source.name.clone(), line }, message };
    for source in sources {
        let mut notes = Notes::new();
        let documents = tree::documents(&source.text, &mut notes);
        documents.iter().for_each(|document| file.add(document, &mut notes));
        if documents.iter().all(Node::is_null) {
            file.blank.push(source.name.clone());
        }
        file.names.push(source.name.clone());
        problems.extend(notes.into_iter().map(|note| problem(source, note)));
    }
    if let Some(source) = sources.first().filter(|_| problems.is_empty() && file.items.is_empty()) {
        problems.push(problem(source, (1, format!("no tasks: {SHAPE}; write `tasks: []` if none are meant"))));
    }
    if problems.is_empty() { Ok(file) } else { Err(Problems(problems)) }
}

impl TaskFile {
    fn add(&mut self, document: &Node, notes: &mut Notes) {
        let Content::Map(entries) = &document.content else {
            if !document.is_null() {
                notes.insert((document.line, SHAPE.to_owned()));
            }
            return;
        };
        let mut allowed = Vec::new();
        // Keys that start with `x-` are a home for anchors.
        for entry in entries.iter().filter(|entry| !entry.key.starts_with("x-")) {
            if !FILE_FIELDS.contains(&&*entry.key) {
                let advice = suggestion(&entry.key, FILE_FIELDS);
                notes.insert((entry.line, format!("unknown field `{}`; {advice} ({SHAPE})", entry.key)));
                continue;
            }
            if let Content::List(items) = &entry.value.content {
                let known = self.items.entry(entry.key.to_string()).or_default();
                known.extend(items.iter().map(|item| (self.names.len(), item.clone())));
            }
            allowed.push(entry.clone());
        }
        let message = convert::message(descriptor::<ApplyTasksRequest>(), &allowed, notes);
        let known_pools = self.request.pools.clone();
        if let Err(error) = self.request.merge(message.encode_to_vec().as_slice()) {
            notes.insert((document.line, error.to_string()));
        }
        for (name, _) in known_pools.iter().filter(|(name, capacity)| self.request.pools[*name] != **capacity) {
            notes.insert((document.line, format!("the pool `{name}` was given another capacity before")));
        }
    }

    /// Where a path such as `tasks[3].steps[0].sql` was written, or else the nearest thing that encloses it.
    pub fn locate(&self, path: &str) -> Option<Location> {
        let mut parts = path.split(['.', '[', ']']).filter(|part| !part.is_empty()).map(|part| part.trim_matches('"'));
        let list = parts.next()?;
        let (file, item) = self.items.get(list)?.get(parts.next()?.parse::<usize>().ok()?)?;
        let mut kind = descriptor::<ApplyTasksRequest>().get_field_by_name(list).map(|field| field.kind());
        let (mut node, mut line) = (item, item.line);
        for part in parts {
            let child = match &node.content {
                Content::List(items) => {
                    part.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item, item.line))
                }
                Content::Map(entries) => {
                    let message = kind.as_ref().and_then(Kind::as_message).cloned();
                    kind = message
                        .as_ref()
                        .and_then(|message| convert::find_field(message, part))
                        .map(|field| field.kind());
                    find_entry(entries, message.as_ref(), part).map(|entry| (&entry.value, entry.line))
                }
                Content::Scalar { .. } => None,
            };
            let Some(child) = child else { break };
            (node, line) = child;
        }
        Some(Location { file: self.names[*file].clone(), line })
    }
}

fn find_entry<'a>(entries: &'a [Entry], message: Option<&MessageDescriptor>, name: &str) -> Option<&'a Entry> {
    let field = message.and_then(|message| message.get_field_by_name(name));
    entries
        .iter()
        .find(|entry| &*entry.key == name || field.as_ref().is_some_and(|field| field.json_name() == &*entry.key))
}
