//! Tries one call on server after server.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use quoron_proto::{FORWARDED_HEADER, NO_LEADER};
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataMap;
use tonic::{Code, ConnectError, Response, Status};
use tonic_types::StatusExt;

use crate::servers::Finding;
use crate::{Client, Connection, Error};

/// The rest after each round of all addresses. It bounds how late a new leader is noticed.
const BACKOFF: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    After(Duration),
    /// The call may last for ever; only an unbroken series of failures ends it.
    None,
}

pub(crate) struct Failover {
    client: Client,
    deadline: Deadline,
    /// When the call began, or last made progress.
    since: Instant,
    server: usize,
    try_start: Instant,
    failures: usize,
    connected: bool,
    handshake_failed: bool,
    problems: BTreeMap<usize, String>,
}

impl Failover {
    pub fn new(client: &Client, deadline: Deadline) -> Self {
        let now = Instant::now();
        Self {
            client: client.clone(),
            deadline,
            since: now,
            server: 0,
            try_start: now,
            failures: 0,
            connected: false,
            handshake_failed: false,
            problems: BTreeMap::new(),
        }
    }

    pub async fn call<T, F>(&mut self, mut attempt: impl FnMut(Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            self.server = self.client.servers.current();
            self.try_start = Instant::now();
            let answer = attempt(self.client.servers.connection(self.server));
            let answer = match self.deadline {
                Deadline::After(limit) => timeout(limit.saturating_sub(self.since.elapsed()), answer).await,
                Deadline::None => Ok(answer.await),
            };
            match answer {
                Ok(Ok(response)) => {
                    self.connected = true;
                    let finding = if forwarded(response.metadata()) { Finding::Forwards } else { Finding::Leads };
                    self.client.servers.record(self.server, finding);
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => self.recover(status).await?,
                Err(_) => {
                    // The request may have arrived.
                    self.connected = true;
                    self.problems.entry(self.server).or_insert_with(|| "no reply".to_owned());
                    self.client.servers.record(self.server, Finding::Fails);
                    return Err(self.give_up());
                }
            }
        }
    }

    /// Starts the time allowed for failures anew.
    pub fn progressed(&mut self) {
        self.since = Instant::now();
    }

    /// Judges the failure of the latest try, and returns when the next one should start.
    pub async fn recover(&mut self, status: Status) -> Result<(), Error> {
        let Client { servers, timeouts } = self.client.clone();
        // Only a status that was made on this side of the connection has a source.
        let broken = status.source().is_some();
        if !broken && status.code() != Code::Unavailable {
            if forwarded(status.metadata()) {
                servers.record(self.server, Finding::Forwards);
            }
            return Err(Error::Refused(status));
        }

        let lasted = self.try_start.elapsed();
        let silent = broken && status.code() == Code::Unavailable && lasted >= timeouts.silence;
        self.connected |= !causes(&status).any(|cause| cause.is::<ConnectError>());
        self.handshake_failed |= causes(&status).any(|cause| cause.is::<quoron_tls::HandshakeError>());
        self.problems.insert(self.server, root_cause(&status));
        self.failures += 1;
        servers.record(self.server, if silent { Finding::Silent } else { Finding::Fails });

        let limit = match self.deadline {
            Deadline::After(limit) => limit,
            Deadline::None => {
                // A longer try had been served.
                let longest_failure = match status.get_details_error_info() {
                    // A server waits for an election before it says so.
                    Some(info) if info.reason == NO_LEADER => timeouts.call,
                    _ if silent => timeouts.silence * 2,
                    _ => timeouts.silence,
                };
                if lasted >= longest_failure {
                    self.progressed();
                }
                timeouts.call
            }
        };
        let unreachable = !self.connected && self.problems.len() == servers.count();
        if self.since.elapsed() >= if unreachable { limit.min(timeouts.unreachable) } else { limit } {
            return Err(self.give_up());
        }
        if self.failures.is_multiple_of(servers.count()) {
            sleep(BACKOFF).await;
        }
        Ok(())
    }

    fn give_up(&self) -> Error {
        let problems = self.client.servers.describe(&self.problems);
        if self.connected {
            Error::Unavailable { waited: self.since.elapsed(), problems }
        } else if self.handshake_failed {
            Error::Handshake { problems }
        } else {
            Error::Unreachable { problems }
        }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    successors(status.source(), |&cause| cause.source())
}

pub(crate) fn root_cause(status: &Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

fn forwarded(headers: &MetadataMap) -> bool {
    headers.contains_key(FORWARDED_HEADER)
}
