//! Which redirects are followed, and with what.

use quoron_template::HttpCall;
use reqwest::header::LOCATION;
use reqwest::{Method, Response, StatusCode, Url};

/// Where a response points, if it is a redirect.
pub fn location(response: &Response) -> Option<Url> {
    if ![301, 302, 303, 307, 308].contains(&response.status().as_u16()) {
        return None;
    }
    response.url().join(str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?).ok()
}

/// Points `call` at `target`, or says why that would not be safe.
pub fn follow(call: &mut HttpCall, status: StatusCode, mut target: Url) -> Result<(), String> {
    if target.scheme() != "https" && target.scheme() != call.url.scheme() {
        return Err(format!("and a redirect from {} to {} is not followed", call.url.scheme(), target.scheme()));
    }
    let only_reads = [Method::GET, Method::HEAD].contains(&call.method) && call.body.is_empty();
    if !only_reads && ![StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&status) {
        return Err(format!(
            "which is not followed, as it does not say whether the {} took effect; \
             use the final URL or, if this answer means success, list it in `accepted_statuses`",
            call.method
        ));
    }
    if target.origin() == call.url.origin() {
        // Both fail only for a URL without a host.
        _ = target.set_username(call.url.username());
        _ = target.set_password(call.url.password());
    } else if only_reads {
        call.headers.clear();
    } else {
        let origin = target.origin().ascii_serialization();
        return Err(format!("but a {} is not passed on to another origin ({origin}); use the final URL", call.method));
    }
    call.url = target;
    Ok(())
}
