mod server;

use std::sync::Mutex;

use quoron_http::{Client, Outcome, Request};
use quoron_proto::v1::HttpRequest;
use quoron_template::Value;
use server::{Server, accept, answer, listen, redirect};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

async fn execute(http: &HttpRequest, output: &(dyn Fn(&[u8]) + Sync)) -> Outcome {
    let values = [("v".to_owned(), Value::Text("'a' \"b\" $(c);\nd".to_owned()))].into();
    Client::new().execute(Request { http, values: &values, idempotency_key: "key-1", output }).await
}

/// The status, the error and the output.
async fn call(http: &HttpRequest) -> (Option<u16>, String, String) {
    let output = Mutex::new(Vec::new());
    let outcome = execute(http, &|piece| output.lock().unwrap().extend_from_slice(piece)).await;
    (outcome.status, outcome.error.unwrap_or_default(), String::from_utf8(output.into_inner().unwrap()).unwrap())
}

fn request(url: &str, body: &str) -> HttpRequest {
    let headers = [("X-Token".to_owned(), "hunter2".to_owned())].into();
    HttpRequest { url: url.to_owned(), body: body.to_owned(), headers, ..HttpRequest::default() }
}

fn with_credentials(url: &str) -> String {
    format!("{}/hunter2?token=hunter2", url.replace("://", "://me:hunter2@"))
}

#[tokio::test]
async fn a_parameter_arrives_as_data() {
    let mut server = Server::answering(&[answer(201, "made")]).await;
    let http = request(&format!("{}/{{{{v}}}}?q={{{{v}}}}", server.url), r#"{"v": {{v}}}"#);
    assert_eq!(call(&http).await, (Some(201), String::new(), "made".to_owned()));
    let (sent, encoded) = (server.requests().concat(), "%27a%27%20%22b%22%20%24%28c%29%3B%0Ad");
    assert!(sent.starts_with(&format!("POST /{encoded}?q={encoded} HTTP/1.1\r\n")), "{sent}");
    assert!(sent.ends_with(r#"{"v": "'a' \"b\" $(c);\nd"}"#), "{sent}");
    assert!(sent.contains("content-type: application/json\r\n") && sent.contains("idempotency-key: key-1\r\n"));
}

#[tokio::test]
async fn the_steps_own_headers_win() {
    let mut server = Server::answering(&[answer(200, "")]).await;
    let mut http = HttpRequest { method: "put".to_owned(), ..request(&with_credentials(&server.url), "") };
    http.headers.extend([("Idempotency-Key", "own"), ("Authorization", "Bearer b")].map(|(a, b)| (a.into(), b.into())));
    call(&http).await;
    let sent = server.requests().concat();
    assert!(sent.starts_with("PUT ") && sent.contains("content-length: 0\r\n"), "{sent}");
    assert!(sent.contains("idempotency-key: own\r\n") && !sent.contains("key-1") && !sent.contains("Basic"), "{sent}");
}

#[tokio::test]
async fn only_accepted_statuses_succeed() {
    let server = Server::answering(&[answer(404, "gone"), answer(404, ""), answer(200, "")]).await;
    let mut http = request(&with_credentials(&server.url), "");
    assert_eq!(call(&http).await, (Some(404), format!("{} answered 404 Not Found", server.url), "gone".to_owned()));
    http.accepted_statuses = vec![404];
    assert_eq!(call(&http).await.1, "");
    assert_eq!(call(&http).await.1, format!("{} answered 200 OK", server.url));
}

#[tokio::test]
async fn a_broken_answer_fails_and_the_request_is_not_repeated() {
    for (answer, expected) in [("", "no answer from"), (&answer(200, "whole").replace("whole", "w"), "broke off")] {
        let mut server = Server::answering(&[answer.to_owned()]).await;
        let (_, error, _) = call(&request(&with_credentials(&server.url), "")).await;
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_failed_connection_names_its_cause() {
    let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", not_listening.local_addr().unwrap());
    let (status, error, _) = call(&request(&with_credentials(&url), "")).await;
    assert!(status.is_none() && error.starts_with(&format!("cannot connect to {url}: Connection refused")), "{error}");

    let (listener, url) = listen().await;
    let http = request(&url.replace("http:", "https:"), "");
    let without_tls = async {
        let mut connection = listener.accept().await.unwrap().0;
        connection.write_all(answer(400, "").as_bytes()).await.unwrap();
        connection
    };
    let ((_, error, _), _connection) = tokio::join!(call(&http), without_tls);
    assert!(error.starts_with("cannot connect to https://") && error.contains("corrupt message"), "{error}");
}

#[tokio::test]
async fn headers_follow_a_redirect_only_within_the_origin() {
    let mut other = Server::answering(&[answer(200, "there")]).await;
    let mut first = Server::answering(&[redirect(301, "/next"), redirect(302, &other.url)]).await;
    assert_eq!(call(&request(&with_credentials(&first.url), "")).await, (Some(200), String::new(), "there".to_owned()));
    let second = &first.requests()[1];
    assert!(second.starts_with("GET /next ") && second.contains("x-token") && second.contains("Basic"), "{second}");
    let third = other.requests().concat();
    assert!(["hunter2", "authorization", "referer", "key-1"].iter().all(|word| !third.contains(word)), "{third}");
}

#[tokio::test]
async fn a_post_is_redirected_only_as_a_post_and_within_the_origin() {
    let mut other = Server::answering(&[answer(200, "")]).await;
    for (status, target, followed) in
        [(301, "/b", false), (302, "/b", false), (303, "/b", false), (307, "/b", true), (308, &other.url, false)]
    {
        let mut server = Server::answering(&[redirect(status, target), answer(200, "")]).await;
        let (last_status, error, _) = call(&request(&server.url, "work")).await;
        assert_eq!((last_status, error.is_empty()), (Some(if followed { 200 } else { status }), followed), "{error}");
        let requests = server.requests();
        assert_eq!(requests.len(), 1 + usize::from(followed));
        assert!(requests.iter().all(|sent| sent.starts_with("POST ") && sent.ends_with("work")));
    }
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn redirects_end_at_the_limit_or_an_accepted_status() {
    let server = Server::answering(&[redirect(302, "/")]).await;
    assert!(call(&request(&server.url, "")).await.1.ends_with("after 10 redirects"));
    assert_eq!(call(&HttpRequest { accepted_statuses: vec![302], ..request(&server.url, "") }).await.1, "");
}

#[tokio::test]
async fn the_body_streams_and_dropping_the_call_closes_the_connection() {
    let ((listener, url), printed) = (listen().await, Notify::new());
    let client = async {
        let (http, output) = (request(&url, ""), |_: &[u8]| printed.notify_one());
        tokio::select! {
            outcome = execute(&http, &output) => panic!("ended early: {outcome:?}"),
            () = printed.notified() => {}
        }
    };
    let server = async {
        let (mut connection, _) = accept(&listener).await;
        connection.write_all(b"HTTP/1.1 200 OK\r\n\r\nthe start").await.unwrap();
        assert_eq!(connection.read(&mut [0]).await.unwrap(), 0);
    };
    tokio::join!(client, server);
}
