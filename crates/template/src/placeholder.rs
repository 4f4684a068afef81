use std::ops::Range;

/// A `{{name}}` in a text. Spaces may surround the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder<'a> {
    pub name: &'a str,
    /// Its bytes in the text, braces included.
    pub range: Range<usize>,
}

/// Every placeholder in `text`, whatever surrounds it.
pub fn placeholders(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    text.match_indices('{').filter_map(|(start, _)| placeholder_at(text, start))
}

pub(crate) fn placeholder_at(text: &str, start: usize) -> Option<Placeholder<'_>> {
    let inside = text[start..].strip_prefix("{{")?.trim_start_matches(' ');
    if !inside.starts_with(|first: char| first.is_alphabetic() || first == '_') {
        return None;
    }
    let (name, rest) = inside.split_at(inside.find(|next: char| !next.is_alphanumeric() && !"_-.".contains(next))?);
    let rest = rest.trim_start_matches(' ').strip_prefix("}}")?;
    Some(Placeholder { name, range: start..text.len() - rest.len() })
}
