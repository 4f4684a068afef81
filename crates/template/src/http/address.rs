//! Values in a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Values, text_of, within_limit};
use crate::{Value, placeholders};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const FIXED_HOST: &str = "cannot be in the scheme, host or port, where a value could send the request and its \
    credentials anywhere; write those out, and keep placeholders for the path and the query";

pub(super) fn render(template: &str, values: Values) -> Result<Url, String> {
    let template = template.trim();
    // A URL parser drops or reinterprets these, and would see other parts than are seen here.
    if template.contains(|letter: char| letter.is_control() || letter == '\\') {
        return Err("holds a line break, a control character or a backslash; percent-encode it".to_owned());
    }
    let (scheme, rest) = template.split_once("://").unwrap_or((template, ""));
    let (authority, rest) = split_before(rest, &['/', '?', '#']);
    let (user, host) = authority.split_at(authority.rfind('@').unwrap_or(0));
    let (rest, fragment) = split_before(rest, &['#']);
    let (path, query) = split_before(rest, &['?']);

    refuse_placeholders(split_before(scheme, &['/', '?']).0, FIXED_HOST)?;
    refuse_placeholders(host, FIXED_HOST)?;
    refuse_placeholders(fragment, "is after `#`, and that part is never sent; write `%23` for the sign itself")?;
    if host.is_empty() || !["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()) {
        return Err("must begin with `http://` or `https://` and a host".to_owned());
    }

    let mut url = format!("{scheme}://{}{host}", values.fill(user, percent_encode)?);
    for segment in path.split('/').skip(1) {
        let filled = values.fill(segment, percent_encode)?;
        // Encoding cannot help: `%2E%2E` climbs as `..` does.
        if ["", ".", ".."].contains(&percent_decode_str(&filled).decode_utf8_lossy().as_ref()) {
            refuse_placeholders(segment, "makes a path segment empty, `.` or `..`, which would be another address")?;
        }
        url.extend(["/", &filled]);
        within_limit(&url)?;
    }
    url += &values.fill(query, percent_encode)?;
    Url::parse(&url).map_err(|error| format!("is not a URL: {error}"))
}

pub(super) fn percent_encode(before: &str, value: &Value) -> Result<String, &'static str> {
    if matches!(before.as_bytes(), [.., b'%'] | [.., b'%', b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F']) {
        return Err("follows an unfinished `%` escape; write `%25` for the sign itself");
    }
    Ok(escape(&text_of(value)))
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn split_before<'a>(text: &'a str, delimiters: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(delimiters).unwrap_or(text.len()))
}

pub(super) fn refuse_placeholders(text: &str, problem: &str) -> Result<(), String> {
    placeholders(text).next().map_or(Ok(()), |placeholder| Err(format!("{{{{{}}}}} {problem}", placeholder.name)))
}
