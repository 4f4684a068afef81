//! A server that gives prepared replies and keeps the requests, and the real program pointed at it.

use std::collections::VecDeque;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, ServerStreamingService};
use tonic::{Request, Response, Status};

/// Leaves messages encoded, so that one handler serves every method.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

type Reply = Result<Vec<Vec<u8>>, Status>;

#[derive(Clone, Default)]
struct Script {
    replies: Arc<Mutex<VecDeque<Reply>>>,
    requests: Arc<Mutex<VecDeque<Bytes>>>,
}

impl ServerStreamingService<Bytes> for Script {
    type Response = Vec<u8>;
    type ResponseStream = tonic::codegen::BoxStream<Vec<u8>>;
    type Future = std::future::Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        self.requests.lock().unwrap().push_back(request.into_inner());
        let reply = self.replies.lock().unwrap().pop_front().unwrap_or(Err(Status::internal("an unexpected call")));
        std::future::ready(
            reply.map(|messages| Response::new(Box::pin(tokio_stream::iter(messages.into_iter().map(Ok))) as _)),
        )
    }
}

impl Service<http::Request<Body>> for Script {
    type Response = http::Response<Body>;
    type Error = !;
    type Future = BoxFuture<Self::Response, !>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), !>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        // As a real server does, before it reads the body: an agent sends none until its link is open.
        if request.headers().get("authorization").is_none_or(|header| header != "Bearer key") {
            return Box::pin(async { Ok(Status::unauthenticated("wrong token").into_http()) });
        }
        let script = self.clone();
        Box::pin(async move { Ok(Grpc::new(Raw).server_streaming(script, request).await) })
    }
}

pub struct Mock {
    pub home: TempDir,
    address: String,
    script: Script,
    _runtime: Runtime,
}

impl Mock {
    /// Its secret lies where a lone server's would.
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let script = Script::default();
        runtime.spawn(
            tonic::transport::Server::builder().serve_with_incoming(script.clone(), TcpListenerStream::new(listener)),
        );
        let mock = Self { home: TempDir::new().unwrap(), address, script, _runtime: runtime };
        mock.file(".local/state/quoron/secret", "key\n");
        mock
    }

    pub fn file(&self, name: &str, text: &str) {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn reply(&self, message: impl Message) {
        self.stream(&[message]);
    }

    pub fn stream(&self, messages: &[impl Message]) {
        self.script.replies.lock().unwrap().push_back(Ok(messages.iter().map(Message::encode_to_vec).collect()));
    }

    pub fn refuse(&self, status: Status) {
        self.script.replies.lock().unwrap().push_back(Err(status));
    }

    /// The oldest request that has not been looked at.
    pub fn request<M: Message + Default>(&self) -> M {
        M::decode(self.script.requests.lock().unwrap().pop_front().unwrap()).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quoron"));
        command.args(arguments).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("QUORON_ADDR", &self.address).env("TZ", "Asia/Tokyo");
        command
    }

    /// The exit code, standard output and standard error.
    pub fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    pub fn succeed(&self, arguments: &[&str]) -> String {
        let (code, output, errors) = self.run(arguments);
        assert_eq!(code, 0, "{errors}");
        output
    }

    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.succeed(&[arguments, &["-o", "json"]].concat())).unwrap()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
