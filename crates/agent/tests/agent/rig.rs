//! The scripted leader, and agents in this process or their own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use prost::Message;
use quoron_agent::{Agent, Config, Connector, Error, Link};
pub use quoron_proto::agent::attach_request::Message as Request;
pub use quoron_proto::agent::attach_response::Message as Response;
use quoron_proto::agent::{Acknowledgement, Assignment, AttachRequest, AttachResponse, Grant, Hello, Stop};
use quoron_proto::v1::{Step, StepResult, Task};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub const SECRET: &str = "cluster-secret-value";
pub const SHORT_LEASE: Duration = Duration::from_secs(3);
const FOLDER_VARIABLE: &str = "QUORON_TEST_FOLDER";
const CGROUPS_VARIABLE: &str = "QUORON_TEST_CGROUPS";

fn carry<Out: Message + 'static, In: Message + Default + 'static>(
    socket: UnixStream,
) -> (UnboundedSender<Out>, BoxStream<'static, In>) {
    let (reader, writer) = socket.into_split();
    let (sender, mut queue) = unbounded_channel::<Out>();
    tokio::spawn(async move {
        let mut frames = FramedWrite::new(writer, LengthDelimitedCodec::new());
        while let Some(message) = queue.recv().await {
            let _ = frames.send(bytes::Bytes::from(message.encode_to_vec())).await;
        }
    });
    let frames = FramedRead::new(reader, LengthDelimitedCodec::new());
    (sender, frames.filter_map(async |frame| In::decode(frame.ok()?).ok()).boxed())
}

struct Dialler(PathBuf);

impl Connector for Dialler {
    fn connect(&self) -> BoxFuture<'_, Result<Link, String>> {
        Box::pin(async {
            let socket = UnixStream::connect(self.0.join("leader")).await.map_err(|error| error.to_string())?;
            let (sender, receiver) = carry(socket);
            Ok(Link { sender, receiver })
        })
    }
}

fn config(folder: &Path) -> Config {
    Config { hidden: vec![SECRET.to_owned()], ..Config::new("one", folder.join("data")) }
}

/// Becomes the agent in a process made by `Rig::spawn`.
pub fn agent_process_hook() {
    let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else { return };
    let config =
        Config { lease: SHORT_LEASE, cgroups: env::var(CGROUPS_VARIABLE).unwrap() == "true", ..config(&folder) };
    let run = async { Agent::open(config).await?.run(Dialler(folder), CancellationToken::new()).await };
    tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
    unreachable!("nothing shuts this agent down");
}

pub struct Rig {
    pub folder: TempDir,
    pub config: Config,
    listener: UnixListener,
}

pub struct Running {
    pub shutdown: CancellationToken,
    task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub async fn stop(self) {
        self.shutdown.cancel();
        self.task.await.unwrap().unwrap();
    }
}

impl Rig {
    pub fn new(change: impl FnOnce(&mut Config)) -> Self {
        let folder = TempDir::new().unwrap();
        let mut config = config(folder.path());
        change(&mut config);
        Self { listener: UnixListener::bind(folder.path().join("leader")).unwrap(), config, folder }
    }

    pub async fn start(&self) -> Running {
        let (agent, shutdown) = (Agent::open(self.config.clone()).await.unwrap(), CancellationToken::new());
        Running { task: tokio::spawn(agent.run(Dialler(self.folder.path().into()), shutdown.clone())), shutdown }
    }

    /// Starts an agent with `SHORT_LEASE`, as the leader of its own process group.
    pub fn spawn(&self) -> (Child, Pid) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(FOLDER_VARIABLE, self.folder.path()).env(CGROUPS_VARIABLE, self.config.cgroups.to_string());
        command.env("COPY_OF_SECRET", SECRET).env("INHERITED", "yes");
        let child = command.process_group(0).kill_on_drop(true).spawn().unwrap();
        let id = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
        (child, id)
    }

    /// Takes the next link, and grants its renewals unless `granting` is turned off.
    pub async fn accept(&self) -> Leader {
        self.accept_granting(true).await
    }

    pub async fn accept_granting(&self, granting: bool) -> Leader {
        loop {
            let (sender, mut incoming) =
                carry::<AttachResponse, AttachRequest>(self.listener.accept().await.unwrap().0);
            let Some(AttachRequest { message: Some(Request::Hello(hello)) }) = incoming.next().await else { continue };
            let (granting, (forward, requests)) = (Arc::new(AtomicBool::new(granting)), unbounded_channel());
            let (grants, is_granting) = (sender.clone(), granting.clone());
            let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
                while let Some(request) = incoming.next().await {
                    match request.message.unwrap() {
                        Request::Renew(renew) if is_granting.load(Ordering::Relaxed) => {
                            let grant = Response::Grant(Grant { sequence: renew.sequence });
                            let _ = grants.send(AttachResponse { message: Some(grant) });
                        }
                        other => drop(forward.send(other)),
                    }
                }
            }));
            return Leader { hello: *hello, granting, sender, requests, _reader };
        }
    }

    /// A step that runs in the rig's folder.
    pub fn shell(&self, script: &str) -> Step {
        Step { shell: script.into(), workdir: self.folder.path().to_str().unwrap().into(), ..Step::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Waits until steps have written this many process ids to a file.
    pub async fn processes(&self, name: &str, count: usize) -> Vec<Pid> {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        until(|| read().matches('\n').count() == count).await;
        read().lines().map(|line| Pid::from_raw(line.trim().parse().unwrap()).unwrap()).collect()
    }
}

pub struct Leader {
    pub hello: Hello,
    pub granting: Arc<AtomicBool>,
    sender: UnboundedSender<AttachResponse>,
    /// All but the renewals that were granted.
    pub requests: UnboundedReceiver<Request>,
    _reader: AbortOnDropHandle<()>,
}

impl Leader {
    pub fn send(&self, response: Response) {
        self.sender.send(AttachResponse { message: Some(response) }).unwrap();
    }

    pub fn assign(&self, assignment: Assignment) {
        self.send(Response::Assignment(Box::new(assignment)));
    }

    pub fn acknowledge(&self, fence: u64, step: u32, last: bool) {
        self.send(Response::Acknowledgement(Acknowledgement { fence, step, last }));
    }

    pub fn stop(&self, fence: u64) {
        self.send(Response::Stop(Stop { fence }));
    }

    pub async fn report(&mut self, fence: u64) -> StepResult {
        match self.requests.recv().await {
            Some(Request::Report(report)) if report.fence == fence => report.result.unwrap(),
            other => panic!("expected a report for {fence}, got {other:?}"),
        }
    }

    /// Takes and acknowledges the last report of whichever attempt ends next.
    pub async fn any_report(&mut self) -> StepResult {
        let Some(Request::Report(report)) = self.requests.recv().await else { panic!("expected a report") };
        self.acknowledge(report.fence, u32::MAX, true);
        report.result.unwrap()
    }

    /// Takes an attempt's last report.
    pub async fn finish(&mut self, fence: u64) -> StepResult {
        let result = self.report(fence).await;
        self.acknowledge(fence, result.step, true);
        result
    }

    pub async fn run(&mut self, fence: u64, step: Step) -> StepResult {
        self.assign(assignment(fence, [step]));
        self.finish(fence).await
    }
}

pub fn assignment(fence: u64, steps: impl Into<Vec<Step>>) -> Assignment {
    let task = Task { name: "etl/load".into(), steps: steps.into(), ..Task::default() };
    let lock_name = format!("lock-{fence}");
    Assignment { fence, task: Some(task), number: 7, attempt: 2, first_step: 1, lock_name, ..Assignment::default() }
}

pub fn with_task(mut assignment: Assignment, change: impl FnOnce(&mut Task)) -> Assignment {
    change(assignment.task.as_mut().unwrap());
    assignment
}

pub fn sql(script: &str) -> Step {
    Step { sql: script.into(), ..Step::default() }
}

pub fn millis(count: u64) -> Option<prost_types::Duration> {
    Some(quoron_proto::time::proto_duration(Duration::from_millis(count)))
}

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn is_alive(process: &Pid) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|status| !status.contains(") Z "))
}

pub fn signal(process: Pid, signal: Signal) {
    rustix::process::kill_process(process, signal).unwrap();
}
