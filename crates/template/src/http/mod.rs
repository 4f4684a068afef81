//! Turns an `http` step into a request in which every value is encoded for its place.
//!
//! No error repeats a value, a header's text or the URL, as any of them may hold a credential.

mod address;
mod body;
mod headers;
#[cfg(test)]
mod tests;
mod xml;

use std::collections::BTreeMap;

use http::{HeaderMap, Method};
use quoron_proto::v1::HttpRequest;
use url::Url;

use crate::{BUILT_IN, Value, placeholders};

/// The most that the URL, one header or the body may grow to as values are put in.
const MAX_RENDERED_BYTES: usize = 16 << 20;

/// A request that is ready to send.
#[derive(Debug)]
pub struct HttpCall {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
}

/// Why a request is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("http.{field}: {problem}")]
pub struct HttpError {
    /// Within the request, such as `url` or `headers.Accept`.
    pub field: String,
    pub problem: String,
}

impl HttpError {
    fn at(field: impl Into<String>) -> impl FnOnce(String) -> Self {
        |problem| Self { field: field.into(), problem }
    }
}

/// All that is wrong with a request whatever the values are.
pub fn check_http(request: &HttpRequest, is_known: &dyn Fn(&str) -> bool) -> Vec<HttpError> {
    // Harmless in every right place, and it completes no escape sequence.
    let sample = Value::Text("x".to_owned());
    let values = Values(&|name| is_known(name).then_some(&sample));
    let mut errors = Vec::from_iter(method(request).err());
    errors.extend(address::render(&request.url, values).map_err(HttpError::at("url")).err());
    errors.extend(headers::render(request, values).err());
    errors.extend(body::check(request, values).map_err(HttpError::at("body")).err());
    if let Some(status) = request.accepted_statuses.iter().find(|status| !(200..=599).contains(*status)) {
        errors.push(HttpError::at("accepted_statuses")(format!("{status} is not a status from 200 to 599")));
    }
    errors
}

/// The request with `values` in it.
pub fn render_http(request: &HttpRequest, values: &BTreeMap<String, Value>) -> Result<HttpCall, HttpError> {
    if let Some(error) = check_http(request, &|name| values.contains_key(name)).into_iter().next() {
        return Err(error);
    }
    let values = Values(&|name| values.get(name));
    Ok(HttpCall {
        method: method(request)?,
        url: address::render(&request.url, values).map_err(HttpError::at("url"))?,
        headers: headers::render(request, values)?,
        body: body::render(request, values).map_err(HttpError::at("body"))?,
    })
}

/// The forms that `text` takes in a request: as it is, in a URL or a form, in JSON and in XML.
pub fn encodings(text: &str) -> Vec<String> {
    [text.to_owned(), address::escape(text), body::escape_json(text)].into_iter().chain(xml::escape(text)).collect()
}

fn method(request: &HttpRequest) -> Result<Method, HttpError> {
    if request.method.is_empty() {
        return Ok(if request.body.is_empty() { Method::GET } else { Method::POST });
    }
    let method = Method::from_bytes(request.method.to_ascii_uppercase().as_bytes()).ok();
    method
        .filter(|method| method != Method::CONNECT)
        .ok_or_else(|| HttpError::at("method")("is not a method; use one such as GET, POST, PUT or DELETE".to_owned()))
}

#[derive(Clone, Copy)]
struct Values<'a>(&'a dyn Fn(&str) -> Option<&'a Value>);

impl Values<'_> {
    /// `encode` gets the text since the last placeholder, and a value. Its error continues a sentence that begins
    /// with the placeholder.
    fn fill(
        self,
        text: &str,
        mut encode: impl FnMut(&str, &Value) -> Result<String, &'static str>,
    ) -> Result<String, String> {
        let (mut filled, mut position) = (String::new(), 0);
        for placeholder in placeholders(text) {
            let (name, before) = (placeholder.name, &text[position..placeholder.range.start]);
            let value = self.0(name).ok_or_else(|| {
                let built_in = BUILT_IN.join(", ");
                format!(
                    "{{{{{name}}}}} is not known; declare it in the task's params or the step's secrets, \
                     or use one of {built_in}"
                )
            })?;
            filled += before;
            filled += &encode(before, value).map_err(|problem| format!("{{{{{name}}}}} {problem}"))?;
            within_limit(&filled)?;
            position = placeholder.range.end;
        }
        Ok(filled + &text[position..])
    }
}

fn within_limit(filled: &str) -> Result<(), String> {
    if filled.len() > MAX_RENDERED_BYTES {
        return Err(format!("with its values it is past the limit of {MAX_RENDERED_BYTES} bytes"));
    }
    Ok(())
}

/// Where there is no null, it is empty text.
fn text_of(value: &Value) -> String {
    value.to_text().unwrap_or_default()
}
