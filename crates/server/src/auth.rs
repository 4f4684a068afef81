//! Who may call what. Everything is closed unless it is listed here.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

use crate::status;

/// Health and the API's description.
const OPEN_SERVICES: [&str; 3] =
    ["/grpc.health.v1.Health/", "/grpc.reflection.v1.ServerReflection/", "/grpc.reflection.v1alpha.ServerReflection/"];

pub fn is_open(path: &str) -> bool {
    OPEN_SERVICES.iter().any(|service| path.starts_with(service))
}

/// The cluster's secret, which is also the administrator's token.
pub struct Secret(String);

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self(secret.to_owned())
    }

    /// Looks at the headers alone, so that nothing a stranger sends is read.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Status> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let token = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match token.map(|(_, token)| token.trim()) {
            Some(token) if !token.is_empty() && bool::from(token.as_bytes().ct_eq(self.0.as_bytes())) => Ok(()),
            Some(_) => Err(status::unauthenticated("the token is not valid for this cluster")),
            None => Err(status::unauthenticated(
                "a token is required: send `authorization: Bearer TOKEN`; `quoron token show` prints it",
            )),
        }
    }

    /// A call of this server's own.
    pub fn authorized<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Ok(value) = format!("Bearer {}", self.0).parse() {
            request.metadata_mut().insert("authorization", value);
        }
        request
    }
}
