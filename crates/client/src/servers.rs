//! The connections, and the choice of the server to ask next.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use quoron_tls::Security;
use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::{Encryption, Error, Target};

/// How long it is remembered that a server was silent, or is not the leader.
const MEMORY: Duration = Duration::from_secs(10);

/// A refusal's list of problems travels in headers.
const MAX_HEADER_BYTES: u32 = 16 << 20;

/// A channel to one server that adds the token to every call.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds the `authorization` header.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: Option<String>) -> Result<Self, Error> {
        let Some(token) = token else { return Ok(Self(None)) };
        let header = AsciiMetadataValue::try_from(format!("Bearer {token}"));
        let mut header = header.ok().filter(|_| token.is_ascii()).ok_or(Error::Token)?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// What a try showed about a server.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Finding {
    Leads,
    Forwards,
    /// It failed at once, so asking it again is cheap.
    Fails,
    /// It failed by a timeout, so asking it again is dear.
    Silent,
}

struct Server {
    address: Target,
    /// Unset for a socket.
    security: Option<Security>,
    endpoint: Endpoint,
    /// Made on first use, as that needs a runtime.
    channel: OnceLock<Channel>,
}

struct Choice {
    current: usize,
    findings: Vec<Option<(Finding, Instant)>>,
}

impl Choice {
    /// The first server after the current one of which nothing in `avoided` is known.
    fn next_avoiding(&self, avoided: &[Finding]) -> Option<usize> {
        let count = self.findings.len();
        (1..=count).map(|step| (self.current + step) % count).find(|&index| {
            !self.findings[index].is_some_and(|(finding, time)| avoided.contains(&finding) && time.elapsed() < MEMORY)
        })
    }
}

pub(crate) struct Servers {
    servers: Vec<Server>,
    bearer: Bearer,
    choice: Mutex<Choice>,
}

impl Servers {
    pub fn new(
        addresses: &[String],
        token: Option<String>,
        encryption: &Encryption,
        silence: Duration,
    ) -> Result<Self, Error> {
        let server = |text: &String| {
            let address: Target = text.parse()?;
            let endpoint = Endpoint::from_shared(address.uri())
                .map_err(|_| Error::Address(text.clone()))?
                .connect_timeout(silence)
                .http2_keep_alive_interval(silence / 3)
                .keep_alive_timeout(silence)
                .http2_max_header_list_size(MAX_HEADER_BYTES);
            Ok(Server { security: address.security(encryption), address, endpoint, channel: OnceLock::new() })
        };
        let servers: Vec<Server> = addresses.iter().map(server).collect::<Result<_, Error>>()?;
        if servers.is_empty() {
            return Err(Error::NoAddress);
        }
        let choice = Mutex::new(Choice { current: 0, findings: vec![None; servers.len()] });
        Ok(Self { servers, bearer: Bearer::new(token)?, choice })
    }

    pub fn through(mut self, security: &Security) -> Self {
        self.servers.iter_mut().for_each(|server| server.security = Some(security.clone()));
        self
    }

    pub fn count(&self) -> usize {
        self.servers.len()
    }

    /// One line for what went wrong, by server.
    pub fn describe(&self, problems: &BTreeMap<usize, String>) -> String {
        let describe = |(&index, problem): (&usize, _)| format!("{}: {problem}", self.servers[index].address);
        problems.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    pub fn current(&self) -> usize {
        self.choice.lock().current
    }

    pub fn connection(&self, index: usize) -> Connection {
        let server = &self.servers[index];
        let channel = server.channel.get_or_init(|| match &server.security {
            Some(security) => security.channel(&server.endpoint),
            None => server.endpoint.connect_lazy(),
        });
        InterceptedService::new(channel.clone(), self.bearer.clone())
    }

    pub fn record(&self, index: usize, finding: Finding) {
        let mut choice = self.choice.lock();
        let led = matches!(choice.findings[index], Some((Finding::Leads, _)));
        if led && finding != Finding::Leads {
            // Any of the others may lead now.
            for known in &mut choice.findings {
                known.take_if(|(finding, _)| *finding != Finding::Silent);
            }
        }
        // A server that failed during an election and forwards after it shows that the others deserve a new try.
        if finding == Finding::Forwards && matches!(choice.findings[index], Some((Finding::Fails, _))) {
            for known in &mut choice.findings {
                known.take_if(|(finding, _)| *finding == Finding::Fails);
            }
        }
        choice.findings[index] = Some((finding, Instant::now()));
        choice.current = match finding {
            Finding::Leads => index,
            // Calls that were under way together move the choice on only once.
            _ if choice.current != index => return,
            Finding::Forwards => {
                choice.next_avoiding(&[Finding::Forwards, Finding::Fails, Finding::Silent]).unwrap_or(index)
            }
            Finding::Fails | Finding::Silent => {
                choice.next_avoiding(&[Finding::Silent]).unwrap_or((index + 1) % self.count())
            }
        };
    }
}
