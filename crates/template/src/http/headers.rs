//! Values in headers.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use quoron_proto::v1::HttpRequest;

use super::address::refuse_placeholders;
use super::{HttpError, Values, body, text_of};
use crate::placeholders;

const MAX_HEADERS: usize = 100;

pub(super) fn render(request: &HttpRequest, values: Values) -> Result<HeaderMap, HttpError> {
    let refuse = |problem: String| HttpError::at("headers")(problem);
    if request.headers.len() > MAX_HEADERS {
        return Err(refuse(format!("{} headers is past the limit of {MAX_HEADERS}", request.headers.len())));
    }
    let mut headers = HeaderMap::new();
    for (written, template) in &request.headers {
        let name = HeaderName::try_from(written).map_err(|_| {
            // What follows a colon or a space may be the header's value.
            let start: String = written.split_inclusive([':', ' ']).take(1).flat_map(str::chars).take(64).collect();
            refuse(format!("{start:?} is not a header's name: use ASCII letters, digits and `-`"))
        })?;
        let value = value(&name, template.trim(), values).map_err(HttpError::at(format!("headers.{written}")))?;
        if headers.insert(name, value).is_some() {
            return Err(refuse(format!("{written} is given twice; letter case makes no difference")));
        }
    }
    if body::starts_like_json(&request.body) {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    Ok(headers)
}

fn value(name: &HeaderName, template: &str, values: Values) -> Result<HeaderValue, String> {
    if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(name) {
        return Err("follows from the body; leave it out".to_owned());
    }
    if [CONTENT_TYPE, HOST].contains(name) {
        refuse_placeholders(template, "cannot be in this header, which decides how the request is read; write it out")?;
    }
    let filled = values.fill(template, |_, value| {
        let text = text_of(value);
        match HeaderValue::try_from(&text) {
            Ok(_) => Ok(text),
            Err(_) => Err("holds a line break or a control character, which no header can carry; put it in the body"),
        }
    })?;
    let is_blank = |letter| matches!(letter, ' ' | '\t');
    for placeholder in placeholders(template) {
        let text = values.0(placeholder.name).map_or_default(text_of);
        if (placeholder.range.start == 0 && text.starts_with(is_blank))
            || (placeholder.range.end == template.len() && text.ends_with(is_blank))
        {
            return Err(format!("{{{{{}}}}} begins or ends with a space, which a header loses", placeholder.name));
        }
    }
    HeaderValue::try_from(filled).map_err(|_| "holds a line break or a control character".to_owned())
}
