//! Values in a body, by its media type.

use quoron_proto::v1::HttpRequest;

use super::address::percent_encode;
use super::{Values, text_of, xml};
use crate::placeholder::placeholder_at;
use crate::{Value, placeholders};

#[derive(PartialEq)]
enum Format {
    Json,
    Form,
    Xml,
    Other,
}

fn format(request: &HttpRequest) -> Format {
    let Some((_, content_type)) = request.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"))
    else {
        return if starts_like_json(&request.body) { Format::Json } else { Format::Other };
    };
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    match media_type.rsplit(['/', '+']).next().unwrap_or_default() {
        // The wider match takes in `x-ndjson`, `jsonl` and `x-amz-json-1.1`.
        subtype if subtype.contains("json") => Format::Json,
        "x-www-form-urlencoded" => Format::Form,
        "xml" => Format::Xml,
        _ => Format::Other,
    }
}

pub(super) fn starts_like_json(body: &str) -> bool {
    let body = body.trim_start();
    body.starts_with(['{', '[']) && placeholder_at(body, 0).is_none()
}

pub(super) fn check(request: &HttpRequest, samples: Values) -> Result<(), String> {
    let body = render(request, samples)?;
    // Only in valid JSON is it certain whether a placeholder is inside a string.
    if format(request) == Format::Json && placeholders(&request.body).next().is_some() {
        let documents = serde_json::Deserializer::from_str(&body).into_iter::<serde_json::Value>();
        if let Some(error) = documents.filter_map(Result::err).next() {
            return Err(format!(
                "is not valid JSON on line {}; mend it, or name another format in a Content-Type header",
                error.line()
            ));
        }
    }
    Ok(())
}

pub(super) fn render(request: &HttpRequest, values: Values) -> Result<String, String> {
    match format(request) {
        Format::Json => values.fill(&request.body, json_encoder()),
        Format::Form => values.fill(&request.body, percent_encode),
        Format::Xml => values.fill(&request.body, xml::encoder()),
        Format::Other => values.fill(&request.body, |_, value| Ok(text_of(value))),
    }
}

fn json_encoder() -> impl FnMut(&str, &Value) -> Result<String, &'static str> {
    let mut in_string = false;
    move |before, value| {
        let mut bytes = before.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => _ = bytes.next(),
                _ => {}
            }
        }
        let escaped = escape_json(&text_of(value));
        Ok(match value {
            _ if in_string => escaped,
            Value::Integer(number) => number.to_string(),
            Value::Null => "null".to_owned(),
            _ => format!("\"{escaped}\""),
        })
    }
}

pub(super) fn escape_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
