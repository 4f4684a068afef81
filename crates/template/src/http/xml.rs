//! Values in XML, where only text and attribute values can hold any.

use super::text_of;
use crate::Value;

#[derive(Clone, Copy)]
enum Place {
    Text,
    Tag,
    Attribute(char),
    /// Escapes mean nothing until this delimiter.
    Verbatim(&'static str),
}

const VERBATIM: [(&str, &str); 3] = [("<![CDATA[", "]]>"), ("<!--", "-->"), ("<?", "?>")];

pub(super) fn encoder() -> impl FnMut(&str, &Value) -> Result<String, &'static str> {
    let mut place = Place::Text;
    move |before, value| {
        place = before.char_indices().fold(place, |place, (index, letter)| place.after(letter, &before[index..]));
        match place {
            Place::Text | Place::Attribute(_) => escape(&text_of(value)),
            Place::Tag | Place::Verbatim(_) => {
                Err("is in a tag, a comment or CDATA, where it cannot be escaped; put it in text or a quoted attribute")
            }
        }
    }
}

impl Place {
    /// `rest` begins with `letter`.
    fn after(self, letter: char, rest: &str) -> Self {
        match (self, letter) {
            (Place::Text, '<') => {
                let verbatim = VERBATIM.iter().find(|(start, _)| rest.starts_with(start));
                verbatim.map_or(Place::Tag, |(_, end)| Place::Verbatim(end))
            }
            (Place::Tag, '>') => Place::Text,
            (Place::Tag, '"' | '\'') => Place::Attribute(letter),
            (Place::Attribute(quote), _) if letter == quote => Place::Tag,
            (Place::Verbatim(end), _) if rest.starts_with(end) => Place::Text,
            _ => self,
        }
    }
}

pub(super) fn escape(text: &str) -> Result<String, &'static str> {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            // A parser would normalise the white space if it stood as it is.
            '&' | '<' | '>' | '"' | '\'' | '\t' | '\n' | '\r' => escaped += &format!("&#{};", u32::from(letter)),
            ..' ' | '\u{fffe}' | '\u{ffff}' => return Err("holds a control character, which XML cannot carry"),
            _ => escaped.push(letter),
        }
    }
    Ok(escaped)
}
