//! Runs HTTP steps.

mod redirect;
mod transport;

use std::collections::BTreeMap;

use quoron_proto::v1::HttpRequest;
use quoron_template::{HttpCall, Value, render_http};
use reqwest::header::{CONTENT_LENGTH, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use tokio::sync::OnceCell;

use transport::describe;

const MAX_REDIRECTS: usize = 10;

/// One execution of a step.
pub struct Request<'a> {
    pub http: &'a HttpRequest,
    /// What the placeholders stand for.
    pub values: &'a BTreeMap<String, Value>,
    /// Sent as `Idempotency-Key`, unless the step has such a header.
    pub idempotency_key: &'a str,
    /// Gets the response's body, piece by piece.
    pub output: &'a (dyn Fn(&[u8]) + Sync),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Of the last response, if there was one.
    pub status: Option<u16>,
    /// Why the step failed. Of a URL it shows only scheme, host and port.
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Client {
    transport: OnceCell<reqwest::Client>,
}

impl Client {
    /// Does no work: certificates and proxy settings are read at the first call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Dropping the future closes the connection.
    pub async fn execute(&self, request: Request<'_>) -> Outcome {
        let mut status = None;
        let error = self.call(&request, &mut status).await.err();
        Outcome { status, error }
    }

    /// What is sent after `Authorization: Basic` for the user and password in the URL, if it has any.
    pub async fn basic_credentials(&self, http: &HttpRequest, values: &BTreeMap<String, Value>) -> Option<String> {
        let call = http.url.contains('@').then(|| render_http(http, values))?.ok()?;
        let transport = self.transport.get_or_try_init(transport::build).await.ok()?;
        let request = transport.get(call.url).build().ok()?;
        Some(request.headers().get("authorization")?.to_str().ok()?.strip_prefix("Basic ")?.to_owned())
    }

    async fn call(&self, request: &Request<'_>, last_status: &mut Option<u16>) -> Result<(), String> {
        let mut call = prepare(request)?;
        let transport = self.transport.get_or_try_init(transport::build).await?;
        let mut redirects = 0;
        loop {
            let origin = call.url.origin().ascii_serialization();
            let response = send(transport, &call).await.map_err(|error| {
                let what = if error.is_connect() { "cannot connect to" } else { "no answer from" };
                format!("{what} {origin}: {}", describe(error))
            })?;
            let status = response.status();
            *last_status = Some(status.as_u16());
            let answered = format!("{origin} answered {}", words(status));
            let verdict = match redirect::location(&response) {
                _ if is_accepted(request.http, status) => Ok(()),
                None => Err(answered.clone()),
                Some(_) if redirects == MAX_REDIRECTS => Err(format!("{answered} after {MAX_REDIRECTS} redirects")),
                Some(target) => match redirect::follow(&mut call, status, target) {
                    Ok(()) => {
                        redirects += 1;
                        continue;
                    }
                    Err(reason) => Err(format!("{answered}, {reason}")),
                },
            };
            let body = stream(response, request.output).await;
            return verdict.and(body.map_err(|error| format!("{answered}, but broke off: {}", describe(error))));
        }
    }
}

fn prepare(request: &Request) -> Result<HttpCall, String> {
    let mut call = render_http(request.http, request.values).map_err(|error| error.to_string())?;
    let key = HeaderValue::from_str(request.idempotency_key).map_err(|error| format!("Idempotency-Key: {error}"))?;
    call.headers.entry("idempotency-key").or_insert(key);
    // Some servers refuse these methods without a length, which is not sent by itself for an empty body.
    if call.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&call.method) {
        call.headers.insert(CONTENT_LENGTH, 0.into());
    }
    Ok(call)
}

async fn send(transport: &reqwest::Client, call: &HttpCall) -> reqwest::Result<Response> {
    let request = transport.request(call.method.clone(), call.url.clone());
    request.headers(call.headers.clone()).body(call.body.clone()).send().await
}

async fn stream(mut response: Response, output: &(dyn Fn(&[u8]) + Sync)) -> reqwest::Result<()> {
    while let Some(piece) = response.chunk().await? {
        output(&piece);
        // Lets the caller slow down or stop a body that never has to be waited for.
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn is_accepted(http: &HttpRequest, status: StatusCode) -> bool {
    match &http.accepted_statuses[..] {
        [] => status.is_success(),
        accepted => accepted.contains(&status.as_u16().into()),
    }
}

fn words(status: StatusCode) -> String {
    status.canonical_reason().map_or_else(|| status.as_str().to_owned(), |_| status.to_string())
}
