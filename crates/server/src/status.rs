//! The one place where errors become gRPC statuses.

use std::collections::HashMap;

use http::{HeaderValue, StatusCode};
use quoron_consensus::MemberError;
use quoron_engine::{Problem, Reason, Refusal};
use quoron_proto::{ERROR_DOMAIN, MAX_REQUEST_BYTES, NO_LEADER};
use tonic::body::Body;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// Errors travel in headers, twice over and encoded, and some clients take only 8 KiB of those.
const MAX_PROBLEMS_BYTES: usize = 1400;

fn status(code: Code, reason: &str, message: impl Into<String>, mut details: ErrorDetails) -> Status {
    details.set_error_info(reason, ERROR_DOMAIN, HashMap::new());
    Status::with_error_details(code, message, details)
}

pub fn refused(mut refusal: Refusal) -> Status {
    let (code, reason) = match refusal.reason {
        Reason::InvalidRequest => (Code::InvalidArgument, "INVALID_REQUEST"),
        Reason::TaskNotFound => (Code::NotFound, "TASK_NOT_FOUND"),
        Reason::RunNotFound => (Code::NotFound, "RUN_NOT_FOUND"),
        Reason::AgentNotFound => (Code::NotFound, "AGENT_NOT_FOUND"),
        Reason::PoolNotFound => (Code::NotFound, "POOL_NOT_FOUND"),
        Reason::ServerNotFound => (Code::NotFound, "SERVER_NOT_FOUND"),
        Reason::TokenNotFound => (Code::NotFound, "TOKEN_NOT_FOUND"),
        Reason::TokenExists => (Code::AlreadyExists, "TOKEN_EXISTS"),
        Reason::OutsidePrefix => (Code::PermissionDenied, "PERMISSION_DENIED"),
        Reason::EventsGone => (Code::OutOfRange, "EVENTS_GONE"),
        Reason::TaskExists => (Code::AlreadyExists, "TASK_EXISTS"),
        Reason::EtagMismatch => (Code::Aborted, "ETAG_MISMATCH"),
        Reason::NotPossibleNow => (Code::FailedPrecondition, "NOT_POSSIBLE_NOW"),
        Reason::LimitReached => (Code::ResourceExhausted, "LIMIT_REACHED"),
        Reason::StorageFailed => (Code::Internal, "STORAGE_FAILED"),
    };
    let mut bytes = 0;
    let fitting = refusal.problems.iter().take_while(|problem| {
        let fits = bytes < MAX_PROBLEMS_BYTES;
        bytes += problem.field.len() + problem.message.len();
        fits
    });
    let left_out = refusal.problems.split_off(fitting.count());
    if let Some(next) = left_out.first() {
        refusal.problems.push(Problem::new(&next.field, format!("{} more problems, from here on", left_out.len())));
    }
    let mut details = ErrorDetails::new();
    for problem in &refusal.problems {
        details.add_bad_request_violation(&problem.field, &problem.message);
    }
    status(code, reason, refusal.to_string(), details)
}

pub fn member_refusal(error: MemberError) -> Refusal {
    let is_unknown = matches!(error, MemberError::NotFound { .. });
    Refusal::new(if is_unknown { Reason::ServerNotFound } else { Reason::NotPossibleNow }, error.to_string())
}

pub fn unauthenticated(message: &str) -> Status {
    status(Code::Unauthenticated, "UNAUTHENTICATED", message, ErrorDetails::new())
}

pub fn denied(message: String) -> Status {
    status(Code::PermissionDenied, "PERMISSION_DENIED", message, ErrorDetails::new())
}

pub fn no_leader() -> Status {
    let message = "the cluster has no leader; it needs a majority of its servers to be up and to reach each other";
    status(Code::Unavailable, NO_LEADER, message, ErrorDetails::new())
}

pub fn no_majority(silent: &[String]) -> Status {
    let silent = quoron_engine::listed(silent.iter().map(String::as_str), ", ");
    let message = format!("the cluster has no leader, as no majority of its servers answers; missing: {silent}");
    status(Code::Unavailable, NO_LEADER, message, ErrorDetails::new())
}

pub fn leader_changed() -> Status {
    let message = "the leader changed during the call; repeat it, with the same `request_id` if it changes anything";
    status(Code::Unavailable, "LEADER_CHANGED", message, ErrorDetails::new())
}

pub fn overloaded(limit: usize) -> Status {
    let message = format!("the server is at its limit of {limit} changes in flight; try again");
    status(Code::ResourceExhausted, "OVERLOADED", message, ErrorDetails::new())
}

pub fn unreadable_request() -> Status {
    let message = format!("the request was cut off, or is past the limit of {MAX_REQUEST_BYTES} bytes");
    status(Code::ResourceExhausted, "LIMIT_REACHED", message, ErrorDetails::new())
}

/// For a client that speaks no gRPC, and would take any status in a header for success.
pub fn plain_http(status: &Status) -> http::Response<Body> {
    let mut response = http::Response::new(Body::new(format!("{}\n", status.message())));
    *response.status_mut() = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    response.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
