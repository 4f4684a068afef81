use std::assert_matches;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn request(url: &str, headers: &[(&str, &str)], body: &str) -> HttpRequest {
    let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    HttpRequest { url: url.to_owned(), headers, body: body.to_owned(), ..HttpRequest::default() }
}

fn at(url: &str) -> HttpRequest {
    request(url, &[], "")
}

fn header(name: &str, value: &str) -> HttpRequest {
    request("http://h", &[(name, value)], "")
}

fn typed(content_type: &str, body: &str) -> HttpRequest {
    request("http://h", &[("content-TYPE", content_type)], body)
}

fn render(request: &HttpRequest, text: &str) -> Result<HttpCall, HttpError> {
    let values = [("v", Value::Text(text.to_owned())), ("run", Value::Integer(7)), ("none", Value::Null)];
    render_http(request, &values.map(|(name, value)| (name.to_owned(), value)).into())
}

#[test]
fn wrong_requests_are_refused_with_the_cause() {
    let cases = [
        (at(""), "http.url: must begin with"),
        (at("ftp://h/"), "must begin with"),
        (at("http:///{{v}}"), "must begin with"),
        (at("h/{{v}}"), "must begin with"),
        (at("{{v}}/path"), "scheme, host or port"),
        (at("{{v}}://h"), "scheme, host or port"),
        (at("http://h{{v}}"), "scheme, host or port"),
        (at("http://h:{{run}}/"), "scheme, host or port"),
        (at("http://\t/{{v}}"), "control character"),
        (at("http://user:hunter2@h:99999/"), "invalid port"),
        (at("http://h/#{{v}}"), "never sent"),
        (at("http://h/?like=%{{v}}"), "%25"),
        (at("http://h/{{other}}"), "{{other}} is not known"),
        (header("Authorization: hunter2", ""), "not a header's name"),
        (header("A", "hunter2\nB: c"), "http.headers.A: holds a line break"),
        (header("A", "{{other}}"), "not known"),
        (header("Content-Length", "3"), "leave it out"),
        (header("Host", "{{v}}"), "write it out"),
        (request("http://h", &[("A", "1"), ("a", "2")], ""), "twice"),
        (typed("text/plain", "{{other}}"), "http.body: {{other}} is not known"),
        (typed("application/json", r#"{"a": "\{{v}}"}"#), "not valid JSON"),
        (typed("application/json", "{'a': '{{v}}'}"), "not valid JSON"),
        (typed("text/xml", "<a><![CDATA[ > {{v}}]]></a>"), "CDATA"),
        (typed("text/xml", "<a b={{v}}/>"), "in a tag"),
        (HttpRequest { method: "GET /".to_owned(), ..at("http://h") }, "http.method"),
        (HttpRequest { accepted_statuses: vec![200, 2000], ..at("http://h") }, "2000 is not a status"),
    ];
    for (request, expected) in cases {
        let errors = check_http(&request, &|name| ["v", "run"].contains(&name));
        let texts: Vec<String> = errors.iter().map(HttpError::to_string).collect();
        assert_matches!(&texts[..], [text] if text.contains(expected) && !text.contains("hunter2"));
    }
}

#[test]
fn a_value_that_cannot_be_in_its_place_fails() {
    let cases = [
        (at("http://h/a/{{v}}/b"), "..", "another address"),
        (at("http://h/a/{{v}}"), ".", "another address"),
        (at("http://h/a/{{v}}"), "", "another address"),
        (at("http://h/a/%2E{{v}}"), ".", "another address"),
        (at("http://h/a/{{v}}{{v}}?b"), ".", "another address"),
        (header("A", "{{v}}"), "a\r\nB: c", "{{v}} holds a line break"),
        (header("A", "{{v}}"), "a ", "space"),
        (typed("text/xml", "<a>{{v}}</a>"), "\u{1}", "XML cannot carry"),
        (typed("text/plain", &"{{v}}".repeat(1000)), &"v".repeat(100_000), "past the limit"),
    ];
    for (request, value, expected) in cases {
        let error = render(&request, value).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_body_is_encoded_by_its_type() {
    let cases = [
        ("application/problem+JSON; charset=utf-8", "{{v}}", r#""<\"&\n""#),
        ("application/x-ndjson", "[{{run}}]\n[{{none}}]\n", "[7]\n[null]\n"),
        ("application/x-www-form-urlencoded", "a={{v}}&b={{none}}", "a=%3C%22%26%0A&b="),
        ("application/soap+xml", "<!--'--><a b='>{{run}}'>{{v}}</a>", "<!--'--><a b='>7'>&#60;&#34;&#38;&#10;</a>"),
        ("text/plain", "{ {{v}} {{1,2}}", "{ <\"&\n {{1,2}}"),
    ];
    for (content_type, body, expected) in cases {
        let call = render(&typed(content_type, body), "<\"&\n").unwrap();
        assert_eq!((call.body.as_str(), call.method), (expected, Method::POST));
        assert_eq!(call.headers["content-type"], content_type);
    }
    let call = render(&request("http://h", &[], "{{v}} is done"), "\"a\"").unwrap();
    assert_eq!((call.body.as_str(), call.headers.len()), ("\"a\" is done", 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_value_arrives_unchanged(value in r#"([\\"'%/?#&=+@:;$(){}. \n2eé]|\{\{run\}\}|\PC){0,12}"#) {
        let body = r#" {"in": "\\\"{{v}}", "out": {{ v }}, "run": {{run}}}"#;
        let call = render(&request("https://u:-{{v}}@h/a/-{{v}}/b?q={{v}}&r=1", &[], body), &value).unwrap();
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned();
        let segments: Vec<String> = call.url.path_segments().unwrap().map(decode).collect();
        prop_assert_eq!(segments, ["a", &format!("-{value}"), "b"]);
        prop_assert_eq!((call.url.host_str(), call.url.password().map(decode)), (Some("h"), Some(format!("-{value}"))));
        let query: Vec<_> = call.url.query_pairs().collect();
        prop_assert_eq!(query, [("q".into(), value.as_str().into()), ("r".into(), "1".into())]);
        let sent: serde_json::Value = serde_json::from_str(&call.body).unwrap();
        prop_assert_eq!(sent, json!({"in": format!("\\\"{value}"), "out": value, "run": 7}));
        prop_assert_eq!(&call.headers["content-type"], "application/json");
    }

    #[test]
    fn no_value_changes_the_host(url in r"http://([h/\\@:?#.% ]|\{\{v\}\}){0,8}", value in "[a-z./@]{0,4}") {
        if let (Ok(first), Ok(second)) = (render(&at(&url), &value), render(&at(&url), "other")) {
            prop_assert_eq!(first.url.origin(), second.url.origin());
        }
    }
}
