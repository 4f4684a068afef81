//! From YAML text to trees that know their lines, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError};
use quoron_proto::MAX_REQUEST_BYTES;

use crate::problem::Notes;

/// How much all aliases of a file may add to it.
const MAX_EXPANSION_BYTES: usize = MAX_REQUEST_BYTES;
/// What a value counts towards that, besides its text.
const VALUE_BYTES: usize = 32;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Scalar { text: Arc<str>, plain: bool },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub line: usize,
    pub value: Node,
}

impl Node {
    /// The text of a scalar that has no quotes.
    pub fn plain(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}

/// The size of a node with its aliases expanded.
#[derive(Clone, Copy)]
struct Extent {
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not been read yet.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
    extent: Extent,
}

/// The documents of a file. After a syntax error, those before it.
pub(crate) fn documents(text: &str, notes: &mut Notes) -> Vec<Node> {
    let mut documents = Vec::new();
    if let Err(note) = build(text, &mut documents, notes) {
        notes.insert(note);
    }
    documents
}

fn build(text: &str, documents: &mut Vec<Node>, notes: &mut Notes) -> Result<(), (usize, String)> {
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, (Node, Extent)> = HashMap::new();
    let mut expansion_bytes = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_note(text, &error))?;
        let line = span.start.line();
        let tagged = event.tag().is_some();
        // Dropping a tag would turn `shell: ! grep x` into its opposite.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            notes.insert((line, "a value that starts with `!` needs quotes; YAML tags are not supported".to_owned()));
        }
        let (node, extent, anchor) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !tagged;
                let omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let text = if omitted { "".into() } else { Arc::<str>::from(value) };
                let extent = Extent { bytes: VALUE_BYTES + text.len(), depth: 1 };
                (Node { line, content: Content::Scalar { text, plain } }, extent, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let (node, extent) =
                    anchors.get(&anchor_id).ok_or((line, "an alias cannot contain itself".to_owned()))?;
                expansion_bytes += extent.bytes;
                if expansion_bytes > MAX_EXPANSION_BYTES {
                    return Err((line, format!("aliases expand past the limit of {} MiB", MAX_EXPANSION_BYTES >> 20)));
                }
                (node.clone(), *extent, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let extent = Extent { bytes: VALUE_BYTES, depth: 1 };
                open.push(Open { line, anchor: anchor_id, children: Vec::new(), extent });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { line, anchor, children, extent }) = open.pop() else { continue };
                let content = match event {
                    Event::SequenceEnd { .. } => Content::List(children.into()),
                    _ => Content::Map(entries(children, notes).into()),
                };
                (Node { line, content }, extent, anchor)
            }
            _ => continue,
        };
        if extent.depth > MAX_DEPTH {
            return Err((line, format!("values are nested past the limit of {MAX_DEPTH} levels")));
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), extent));
        }
        match open.last_mut() {
            Some(parent) => {
                parent.extent.bytes += extent.bytes;
                parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
                parent.children.push(node);
            }
            None => documents.push(node),
        }
    }
    Ok(())
}

/// Pairs keys with values. A map's own keys win over merged ones, and earlier merged ones over later.
fn entries(children: Vec<Node>, notes: &mut Notes) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut keys = HashSet::with_capacity(children.len() / 2);
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let (Some(Node { line, content }), Some(value)) = (children.next(), children.next()) {
        let Content::Scalar { text: key, plain } = content else {
            notes.insert((line, "a key must be text; a value that starts with `{{` needs quotes".to_owned()));
            continue;
        };
        if plain && &*key == "<<" {
            match &value.content {
                Content::List(maps) => merged.extend(maps.iter().cloned()),
                _ => merged.push(value),
            }
        } else if keys.insert(key.clone()) {
            entries.push(Entry { key, line, value });
        } else {
            notes.insert((line, format!("`{key}` is given twice; remove one, or start a new list item with `-`")));
        }
    }
    for node in merged {
        match &node.content {
            Content::Map(map) => entries.extend(map.iter().filter(|entry| keys.insert(entry.key.clone())).cloned()),
            _ => {
                notes.insert((node.line, "`<<` takes a map or a list of maps, as in `<<: *defaults`".to_owned()));
            }
        }
    }
    entries
}

fn syntax_note(text: &str, error: &ScanError) -> (usize, String) {
    let line = error.marker().line();
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let value = source.split_once(": ").map_or("", |(_, value)| value);
    let value = value.split(" #").next().unwrap_or_default().trim();
    let is_alias = value.strip_prefix('*').is_some_and(|name| name.starts_with(char::is_alphabetic));
    // The parser stumbles only a little after such a key or comment.
    let nearby = || text.lines().take(line).skip(line.saturating_sub(3));
    let advice = if nearby().any(|line| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}'))
    {
        "; replace the no-break space on or just before this line with an ordinary one".to_owned()
    } else if nearby().any(|line| line.trim_start().starts_with("//")) {
        "; comments start with `#`, not `//`".to_owned()
    } else if value.starts_with(['*', '@', '`', '%']) && !is_alias {
        let start: String = value.chars().take(60).collect();
        format!("; YAML needs quotes around this value, as in {start:?}")
    } else if value.contains(": ") && !value.starts_with(['"', '\'', '{', '[']) {
        "; a value that contains `: ` needs quotes, or a `|` block".to_owned()
    } else {
        String::new()
    };
    (line, format!("{}{advice}", error.info()))
}
