//! The text is a script in each dialect. Its lines are also a request: a value, a URL, a header, and then the body.

use std::collections::BTreeMap;

use quoron_proto::v1::HttpRequest;
use quoron_template::{
    Counterpart, Dialect, Statement, Value, check_once, check_once_in, check_sql, parse_sql, placeholders, render_http,
};

pub fn check(text: &str) {
    let mut end = 0;
    for found in placeholders(text) {
        assert!(found.range.start >= end, "placeholders overlap");
        end = found.range.end;
        assert_eq!(text[found.range].trim_matches(['{', ' ', '}']), found.name);
    }
    let works = [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite].map(|dialect| check_script(text, dialect));
    assert_eq!(check_sql(text, &is_known).is_ok(), works.contains(&true));
    drop(check_once(text));
    check_request(text);
}

fn is_known(name: &str) -> bool {
    !name.starts_with('u')
}

fn check_script(script: &str, dialect: Dialect) -> bool {
    drop(check_once_in(script, dialect));
    let Ok(statements) = parse_sql(script, dialect, &is_known) else { return false };
    let mut rest = script;
    for statement in &statements {
        assert!(!statement.text.is_empty());
        rest = rest.split_once(statement.text).expect("statements are parts of the script, in order").1;
        let mut written = placeholders(statement.text);
        assert!(statement.parameters.iter().all(|parameter| written.any(|found| found.name == parameter.name)));
        for other in statement.parameters.iter().flat_map(|parameter| &parameter.counterparts) {
            if let Counterpart::Column(_, part) | Counterpart::Expression(part) = other {
                assert!(!statement.render_part(part.clone(), |_| "0".to_owned()).is_empty());
            }
        }
        // A delimiter of the script's own can cut a statement anywhere, and to MySQL a last `--` is a comment.
        if script.to_ascii_uppercase().contains("DELIMITER") || statement.text.ends_with("--") {
            continue;
        }
        let alone = Statement::parse(statement.text, dialect, &is_known);
        assert_eq!(alone.as_ref(), Ok(statement), "{dialect:?}");
        let rendered = statement.render(|_| "0".to_owned());
        let sent = Statement::parse(&rendered, dialect, &is_known).expect(&rendered);
        assert_eq!((sent.text, sent.parameters), (rendered.trim_matches(' '), vec![]), "{dialect:?}");
    }
    true
}

/// Whatever a value holds, the request has the shape that it has with a harmless one.
fn check_request(text: &str) {
    let mut lines = text.splitn(4, '\n');
    let [value, url, header, body] = std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned());
    let headers = header.split_once(": ").map(|(name, text)| (name.to_owned(), text.to_owned()));
    let request = HttpRequest { url, headers: headers.into_iter().collect(), body, ..HttpRequest::default() };
    let render = |value: &str| render_http(&request, &BTreeMap::from([("a".to_owned(), Value::Text(value.into()))]));
    let Ok(call) = render(&value) else { return };
    let harmless = render("x").expect("what takes any value takes a harmless one");
    assert_eq!(call.url.origin(), harmless.url.origin());
    assert_eq!(call.url.fragment(), harmless.url.fragment());
    assert_eq!(call.url.path().matches('/').count(), harmless.url.path().matches('/').count());
    let separators = |query: Option<&str>| query.map(|query| query.matches(['&', '=']).count());
    assert_eq!(separators(call.url.query()), separators(harmless.url.query()));
    assert_eq!(call.headers.len(), harmless.headers.len());
    let is_json = |body: &str| serde_json::from_str::<serde_json::Value>(body).is_ok();
    if harmless.headers.get("content-type").is_some_and(|kind| kind == "application/json") {
        assert_eq!(is_json(&call.body), is_json(&harmless.body), "{}", call.body);
    }
}
