//! Signing in and out.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use quoron_proto::v1::session_service_client::SessionServiceClient;
use quoron_proto::v1::{EndSessionRequest, StartSessionRequest};
use tonic::{Code, Status};

use crate::Console;
use crate::fields::Fields;
use crate::response::{Page, document};
use crate::visit::{COOKIE_NAME, Visit};

/// This form is read before anyone is known.
const MAX_FORM_BYTES: usize = 16 << 10;

/// The code is in the fragment, which no log, proxy or link preview gets to see or use up.
pub fn sign_in_link(origin: &str, code: &str) -> String {
    format!("{origin}/console/sign-in#{code}")
}

fn form(problem: Option<&str>) -> Response {
    let body = html! {
        main.alone { section.card {
            h1.brand { img src="/console/icon.svg" alt="" width="28" height="28"; "Quoron" }
            @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
            p { "Run " code { "quoron console" } " and open the link that it prints, or paste a token." }
            form #sign-in.stack method="post" action="/console/sign-in" {
                label { "Token" input type="password" name="token" autocomplete="off" required autofocus; }
                button.primary { "Sign in" }
            }
        } }
    };
    document("Sign in", body)
}

pub async fn page() -> Response {
    form(None)
}

fn cookie(console: &Console, value: &str, more: &str) -> [(axum::http::HeaderName, String); 1] {
    let secure = if console.0.is_https { "; Secure" } else { "" };
    [(SET_COOKIE, format!("{COOKIE_NAME}={value}; Path=/console; HttpOnly; SameSite=Lax{secure}{more}"))]
}

fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => site != "same-origin",
        // Over plain HTTP, browsers send the first header to loopback only.
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(HOST.as_str())),
        (None, None) => false,
    }
}

pub async fn enter(State(console): State<Console>, headers: HeaderMap, body: Body) -> Page {
    // Another site must not sign the visitor in as someone else.
    if is_from_another_site(&headers) {
        return Err(Status::permission_denied("sign in from the console's own page").into());
    }
    let token = Fields::read(body, MAX_FORM_BYTES).await?.word("token");
    let started =
        async { SessionServiceClient::new(console.api(&token)?).start_session(StartSessionRequest::default()).await };
    match started.await {
        Ok(session) => Ok((cookie(&console, &session.get_ref().text, ""), Redirect::to("/console")).into_response()),
        Err(status) if matches!(status.code(), Code::Unauthenticated | Code::NotFound) => {
            Ok((StatusCode::UNAUTHORIZED, form(Some("That link or token is wrong, used up or expired.")))
                .into_response())
        }
        Err(status) => Err(status.into()),
    }
}

pub async fn leave(visit: Visit, body: Body) -> Page {
    visit.form(body).await?;
    visit.sessions().end_session(EndSessionRequest::default()).await?;
    Ok((cookie(&visit.console, "", "; Max-Age=0"), Redirect::to("/console/sign-in")).into_response())
}
