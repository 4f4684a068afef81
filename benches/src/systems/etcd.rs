//! Three etcd members, and the few fields of their gRPC API that the benchmarks need.

use std::collections::HashSet;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use quoron_proto::v1::Task;
use quoron_tests::{Port, Process, Sandbox, block_on, wait_for};
use tonic::Request;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::{Replicated, SERVERS, Writer};
use crate::figures::Subject;
use crate::workloads::Scale;

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    range_end: String,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct Status {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(uint64, tag = "4")]
    leader: u64,
    #[prost(uint64, tag = "6")]
    term: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member: u64,
}

#[derive(Clone)]
pub struct Connection(Channel);

impl Connection {
    async fn call<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let mut grpc = Grpc::new(self.0.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await?;
        let reply = grpc.unary(Request::new(request), PathAndQuery::from_static(path), ProstCodec::default()).await?;
        Ok(reply.into_inner())
    }
}

impl Writer for Connection {
    async fn create(&self, task: Task) -> Result<()> {
        self.call("/etcdserverpb.KV/Put", KeyValue { value: task.encode_to_vec(), key: task.name }).await
    }
}

struct Member {
    process: Process,
    client_port: Port,
    _peer_port: Port,
}

impl Member {
    fn connect(&self) -> Result<Connection> {
        let endpoint = Endpoint::from_shared(url(&self.client_port))?;
        Ok(Connection(block_on(endpoint.connect())?))
    }

    fn status(&self) -> Result<Status> {
        block_on(self.connect()?.call("/etcdserverpb.Maintenance/Status", ()))
    }

    fn leads(&self) -> bool {
        self.status().is_ok_and(|status| status.leader == status.header.member)
    }
}

pub struct Etcd {
    members: Vec<Member>,
    sandbox: Sandbox,
}

impl Etcd {
    fn keys(&self, key: &str, range_end: &str) -> Result<HashSet<String>> {
        let range = RangeRequest { key: key.to_owned(), range_end: range_end.to_owned() };
        let reply: RangeResponse = block_on(self.writer()?.call("/etcdserverpb.KV/Range", range))?;
        Ok(reply.entries.into_iter().map(|entry| entry.key).collect())
    }

    fn leader_index(&self) -> Result<usize> {
        self.members.iter().position(Member::leads).context("etcd has no leader")
    }
}

impl Replicated for Etcd {
    const SUBJECT: Subject = Subject::Peer("etcd");
    type Writer = Connection;

    fn start(scale: Scale) -> Result<Self> {
        let sandbox = Sandbox::default();
        let places: Vec<_> = (0..SERVERS).map(|index| (format!("etcd-{index}"), Port::reserve())).collect();
        let peers: Vec<_> = places.iter().map(|(name, port)| format!("{name}={}", url(port))).collect();
        let start = |(name, peer_port): (String, Port)| {
            let client_port = Port::reserve();
            let (client, peer) = (url(&client_port), url(&peer_port));
            let mut command = scale.sync_delay.map_or_else(|| Command::new("etcd"), with_slow_syncs);
            // etcd also takes its settings from variables.
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.current_dir(sandbox.path("")).args(["--name", &name, "--initial-cluster", &peers.join(",")]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            let mut process = sandbox.process(&name, command);
            process.spawn();
            Member { process, client_port, _peer_port: peer_port }
        };
        let members: Vec<_> = places.into_iter().map(start).collect();
        for member in &members {
            wait_for("etcd to have a leader", || member.status().is_ok_and(|status| status.leader != 0));
        }
        Ok(Self { members, sandbox })
    }

    fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    fn term(&self) -> Result<u64> {
        Ok(self.members[self.leader_index()?].status()?.term)
    }

    fn leader(&mut self) -> Result<&mut Process> {
        let index = self.leader_index()?;
        Ok(&mut self.members[index].process)
    }

    fn writer(&self) -> Result<Connection> {
        self.members[self.leader_index()?].connect()
    }

    fn surviving_writer(&self) -> Result<Connection> {
        self.members[(self.leader_index()? + 1) % SERVERS].connect()
    }

    fn find(&self, name: &str) -> Result<()> {
        self.keys(name, "")?.get(name).map(drop).context("no such key")
    }

    fn names(&self) -> Result<HashSet<String>> {
        self.keys("\0", "\0")
    }
}

/// Go makes its system calls itself, past any preloaded library. With the filter, strace stops etcd only at a sync.
fn with_slow_syncs(delay: Duration) -> Command {
    let mut command = Command::new("strace");
    command.args(["--follow-forks", "--seccomp-bpf", "--output=/dev/null", "--trace=fsync,fdatasync"]);
    command.arg(format!("--inject=fsync,fdatasync:delay_exit={}", delay.as_micros())).arg("etcd");
    command
}

fn url(port: &Port) -> String {
    format!("http://{}", port.address())
}
