//! The frame of every page, its headers, and what a failed call looks like.

use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Html, html};
use tonic::{Code, Status};

use crate::visit::Visit;

/// Nothing inline and nothing from another host, so that markup which did slip through could do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const SECTIONS: [(&str, &str); 4] = [
    ("Overview", "/console"),
    ("Tasks", "/console/tasks"),
    ("Graph", "/console/graph"),
    ("History", "/console/history"),
];

pub type Page = Result<Response, Failure>;

pub struct Failure(pub Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::Unauthenticated => return Redirect::to("/console/sign-in").into_response(),
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Internal | Code::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        let body = html! {
            main.alone { section.card {
                h1 { "That did not work" }
                pre #outcome role="alert" { (self.0.message()) }
                a href="/console" { "To the overview" }
            } }
        };
        (status, document("Error", body)).into_response()
    }
}

pub fn typed(kind: &str, body: impl IntoResponse) -> Response {
    let kind = format!("{kind}; charset=utf-8");
    let headers = [
        (CONTENT_TYPE, kind.as_str()),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}

pub fn asset(kind: &str, text: &'static str) -> Response {
    typed(kind, text)
}

pub fn document(title: &str, body: Html) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Quoron" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/style.css";
                script src="/console/script.js" {}
            }
            body { (body) }
        }
    };
    typed("text/html", page.into_string())
}

impl Visit {
    pub fn page(&self, section: &str, title: &str, content: Html) -> Page {
        let body = html! {
            a.skip href="#content" { "Skip to the content" }
            header.bar {
                a.brand href="/console" { img src="/console/icon.svg" alt="" width="22" height="22"; "Quoron" }
                nav aria-label="Sections" {
                    @for (name, address) in SECTIONS {
                        a href=(address) aria-current=[(name == section).then_some("page")] { (name) }
                    }
                }
                span #connection role="status" hidden { "Reconnecting…" }
                span.who { (self.who()) }
                button #theme.quiet type="button" { "Theme" }
                form method="post" action="/console/sign-out" { (self.proof()) button.quiet { "Sign out" } }
            }
            main #content { (content) }
            div #toast role="status" hidden {}
        };
        Ok(document(title, body))
    }
}
