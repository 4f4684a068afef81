/// Why a server cannot start, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration is wrong in itself, or contradicts the data folder.
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Store(#[from] quoron_store::Error),
    /// The cluster has refused or removed this server.
    #[error("{0}")]
    Membership(String),
    #[error("replication stopped: {}", quoron_store::explain(.0))]
    Stopped(String),
}

impl Error {
    pub(crate) fn stopped(cause: impl ToString) -> Error {
        Error::Stopped(cause.to_string())
    }
}

/// This server does not lead in the given term, or has lost its quorum. A proposal may still be committed later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this server is no longer the leader")]
pub struct Deposed;

/// Why the members or the leader were not changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemberError {
    #[error("there is no server named {name:?}; the servers are {}", members.join(", "))]
    NotFound { name: String, members: Vec<String> },
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Deposed(#[from] Deposed),
}
