//! Why a call failed.

use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{FieldViolation, StatusExt};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no server address was given")]
    NoAddress,
    #[error("{0:?} is not an address: write HOST:PORT, as in 127.0.0.1:7480")]
    Address(String),
    #[error("the token has characters other than printable ASCII")]
    Token,
    /// The request reached no server, so it had no effect.
    #[error("no server accepts connections ({problems})")]
    Unreachable { problems: String },
    /// The request was sent to no server, so it had no effect.
    #[error("cannot connect with TLS ({problems})")]
    Handshake { problems: String },
    /// A change may or may not have been made.
    #[error("the cluster gave no answer in {:.1}s ({problems})", waited.as_secs_f64())]
    Unavailable { waited: Duration, problems: String },
    /// The cluster's answer.
    #[error("{}", if .0.message().is_empty() { .0.code().description() } else { .0.message() })]
    Refused(Status),
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Self::NoAddress | Self::Address(_) | Self::Token => Code::InvalidArgument,
            Self::Unreachable { .. } | Self::Handshake { .. } | Self::Unavailable { .. } => Code::Unavailable,
            Self::Refused(status) => status.code(),
        }
    }

    /// The stable name of a refusal's cause, for programs to match.
    pub fn reason(&self) -> Option<String> {
        Some(self.status()?.get_details_error_info()?.reason)
    }

    /// What is wrong with the request, by paths such as `tasks[3].steps[0].sql`.
    pub fn violations(&self) -> Vec<FieldViolation> {
        let details = self.status().and_then(Status::get_details_bad_request);
        details.map_or_default(|details| details.field_violations)
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }
}
