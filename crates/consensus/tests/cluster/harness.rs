use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use quoron_consensus::{Config, Consensus, Leadership, Observer, ProposalId};
use quoron_proto::internal::Change;
use quoron_proto::internal::change::Action;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Status};

const SECRET: &str = "test-secret";

/// Records the length of each key's value, and how it came to know.
#[derive(Default)]
pub struct Memory {
    pub lengths: Mutex<BTreeMap<Bytes, usize>>,
    /// Each proposal, with the number of its changes.
    pub proposals: Mutex<Vec<(ProposalId, usize)>>,
}

impl Observer for Memory {
    fn reset(&self, pairs: &mut dyn Iterator<Item = io::Result<(Bytes, Bytes)>>) -> io::Result<()> {
        *self.lengths.lock() =
            pairs.map(|pair| pair.map(|(key, value)| (key, value.len()))).collect::<io::Result<_>>()?;
        Ok(())
    }

    fn apply(&self, id: ProposalId, changes: &[Change]) -> io::Result<()> {
        self.proposals.lock().push((id, changes.len()));
        for change in changes {
            let Some(Action::Put(value)) = &change.action else { return Err(io::Error::other("only puts, please")) };
            self.lengths.lock().insert(change.key.clone(), value.len());
        }
        Ok(())
    }
}

pub fn put(key: u64, length: usize) -> Change {
    Change { key: key.to_string().into(), action: Some(Action::Put(vec![1; length].into())) }
}

pub async fn until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match check() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

fn bound(address: &str) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    socket
}

pub struct Server {
    pub config: Config,
    pub memory: Arc<Memory>,
    running: Option<(Consensus, tokio::runtime::Runtime)>,
    /// Keeps the port ours while the server is down.
    _port: TcpSocket,
    _folder: TempDir,
}

impl Server {
    pub fn new(name: &str) -> Server {
        let (port, folder) = (bound("127.0.0.1:0"), TempDir::new().unwrap());
        let config = Config::new(name, port.local_addr().unwrap().to_string(), folder.path().join("data"), SECRET);
        Server { config, memory: Arc::default(), running: None, _port: port, _folder: folder }
    }

    pub async fn start(&mut self) {
        self.memory = Arc::default();
        let consensus = Consensus::start(self.config.clone(), self.memory.clone()).await.unwrap();
        let service = InterceptedService::new(consensus.service(), |request: Request<()>| {
            let known = request.metadata().get("authorization").is_some_and(|sent| *sent == format!("Bearer {SECRET}"));
            if known { Ok(request) } else { Err(Status::unauthenticated("wrong secret")) }
        });
        // Ending a runtime of its own closes all of the server's connections, as the end of a process would.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let address = self.config.address.clone();
        runtime.spawn(async move {
            let incoming = TcpIncoming::from(bound(&address).listen(64).unwrap()).with_nodelay(Some(true));
            tonic::transport::Server::builder().serve_with_incoming(service, incoming).await.unwrap();
        });
        self.running = Some((consensus, runtime));
    }

    pub async fn stop(&mut self) {
        let (consensus, runtime) = self.running.take().unwrap();
        tokio::task::spawn_blocking(move || drop(runtime)).await.unwrap();
        consensus.shutdown().await.unwrap();
    }

    pub fn consensus(&self) -> &Consensus {
        &self.running.as_ref().unwrap().0
    }

    pub fn leadership(&self) -> Leadership {
        self.running.as_ref().map_or(Leadership::Unknown, |(consensus, _)| consensus.leadership().now())
    }

    pub async fn holds(&self, keys: usize) {
        until("the keys to arrive", || (self.memory.lengths.lock().len() == keys).then_some(())).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.running.take().into_iter().for_each(|(_, runtime)| runtime.shutdown_background());
    }
}

pub struct Cluster(pub Vec<Server>);

impl Cluster {
    /// Three servers that know of each other. None is started.
    pub fn planned() -> Cluster {
        let mut servers = Vec::from(["a", "b", "c"].map(Server::new));
        let peers: Vec<_> = servers.iter().map(|one| (one.config.name.clone(), one.config.address.clone())).collect();
        servers.iter_mut().for_each(|server| server.config.peers = peers.clone());
        Cluster(servers)
    }

    pub async fn start(mut self) -> Cluster {
        for server in &mut self.0 {
            server.start().await;
        }
        self.write(0..1).await;
        self.all_hold(1).await;
        self
    }

    /// The leader's index and term.
    pub async fn leader(&self) -> (usize, u64) {
        let leading = |(index, server): (usize, &Server)| match server.leadership() {
            Leadership::Leader { term } => Some((index, term)),
            _ => None,
        };
        until("a leader", || self.0.iter().enumerate().filter_map(leading).max_by_key(|(_, term)| *term)).await
    }

    /// Commits each key in a proposal of its own.
    pub async fn write(&self, keys: std::ops::Range<u64>) {
        for key in keys {
            loop {
                let (leader, term) = self.leader().await;
                let proposal =
                    self.0[leader].consensus().propose(ProposalId { term, sequence: key }, vec![put(key, 100)]);
                if proposal.await.is_ok() {
                    break;
                }
            }
        }
    }

    pub async fn all_hold(&self, keys: usize) {
        for server in &self.0 {
            server.holds(keys).await;
        }
    }
}
