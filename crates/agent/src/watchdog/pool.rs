//! The agent's side: it keeps a watchdog alive, and a stock of idle keepers.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream as BlockingStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures::StreamExt;
use parking_lot::Mutex;
use prost::Message;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;

use super::cgroup::{Cgroup, ROOT_PREFIX};
use super::wire::{self, FromKeeper, News, Order, Ready, ToKeeper};
use super::{PROCESS_NAME, files, tree};

/// How many idle keepers stay for good. The others go after one or two `IDLE_TIME`s.
const SPARE_KEEPERS: usize = 1;
const IDLE_TIME: Duration = Duration::from_secs(5);
const RESTART_PAUSE: Duration = Duration::from_millis(100);
const KILL_RETRY: Duration = Duration::from_millis(5);
/// A request can be lost with a watchdog that dies.
const REQUEST_TRIES: usize = 3;

/// The agent's end of a keeper's socket. Dropping it kills the keeper's step.
pub struct Keeper {
    socket: FramedRead<UnixStream, LengthDelimitedCodec>,
    identity: Ready,
}

impl Keeper {
    /// A failure shows in `receive`.
    pub async fn send(&mut self, order: Order) {
        let mut frame = BytesMut::new();
        wire::append_frame(&ToKeeper { order: Some(order) }, &mut frame);
        let _ = self.socket.get_mut().write_all(&frame).await;
    }

    /// `None` if the keeper has died.
    pub async fn receive(&mut self) -> Option<News> {
        FromKeeper::decode(self.socket.next().await?.ok()?.freeze()).ok()?.news
    }

    pub fn process(&self) -> Option<Pid> {
        Pid::from_raw(self.identity.process)
    }

    fn is_alive(&self) -> bool {
        recv(self.socket.get_ref(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN)
    }

    /// Kills what a dead keeper has left, in case that the watchdog died with it.
    pub async fn clear_remains(self) {
        let Ready { process, cgroup, birth } = self.identity;
        let clear = move || {
            if let Some(path) = cgroup {
                Cgroup { path: path.into() }.destroy();
            }
            while let Some(orphans) = Pid::from_raw(process).map(|keeper| tree::orphans_of_session(keeper, birth))
                && !orphans.is_empty()
            {
                tree::signal_trees(orphans, &[Signal::KILL]);
                std::thread::sleep(KILL_RETRY);
            }
        };
        let _ = tokio::task::spawn_blocking(clear).await;
    }
}

#[derive(Default)]
struct Idle {
    /// Each with the time since which it is idle, oldest first.
    keepers: Mutex<Vec<(Keeper, Instant)>>,
    grown: Notify,
}

impl Idle {
    async fn dismiss_surplus(&self) -> ! {
        loop {
            while self.keepers.lock().len() <= SPARE_KEEPERS {
                self.grown.notified().await;
            }
            sleep(IDLE_TIME).await;
            let mut keepers = self.keepers.lock();
            let stale = keepers.partition_point(|(_, since)| since.elapsed() >= IDLE_TIME);
            let surplus = stale.min(keepers.len().saturating_sub(SPARE_KEEPERS));
            keepers.drain(..surplus);
        }
    }
}

pub struct Keepers {
    idle: Arc<Idle>,
    /// Takes the far end of the socket for a new keeper. As one is made at a time, most steps of a burst find a
    /// keeper that has become idle meanwhile.
    requests: tokio::sync::Mutex<mpsc::UnboundedSender<OwnedFd>>,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Keepers {
    pub async fn start(lock: File, cgroups: bool) -> io::Result<Self> {
        // Named after the lock, so that only an agent that holds it clears the cgroup.
        let lock_file = lock.metadata()?;
        let cgroup_name = cgroups.then(|| format!("{ROOT_PREFIX}{}-{}", lock_file.dev(), lock_file.ino()));
        let starter = Starter { lock, cgroup_name };
        let watchdog = starter.start()?;
        let (requests, queue) = mpsc::unbounded_channel();
        let (idle, closing, closed) = Default::default();
        let keepers = Self { idle, requests: requests.into(), closing, closed };
        let tending = starter.tend(watchdog, queue, keepers.closing.clone());
        let (idle, closed) = (keepers.idle.clone(), keepers.closed.clone().drop_guard());
        tokio::spawn(async move {
            tokio::select! {
                () = tending => {}
                _ = idle.dismiss_surplus() => {}
            }
            drop(closed);
        });
        let first = keepers.take().await?;
        tracing::debug!(cgroup = first.identity.cgroup, "the watchdog is ready");
        keepers.put_back(first);
        Ok(keepers)
    }

    pub async fn take(&self) -> io::Result<Keeper> {
        let requests = self.requests.lock().await;
        while let Some((keeper, _)) = self.take_idle() {
            if keeper.is_alive() {
                return Ok(keeper);
            }
        }
        for _ in 0..REQUEST_TRIES {
            let (near, far) = UnixStream::pair()?;
            let _ = requests.send(far.into_std()?.into());
            let mut keeper = Keeper { socket: FramedRead::new(near, wire::codec()), identity: Ready::default() };
            match keeper.receive().await {
                Some(News::Ready(identity)) => return Ok(Keeper { identity, ..keeper }),
                Some(News::Ended(ended)) => return Err(io::Error::other(ended.launch_error)),
                _ => sleep(RESTART_PAUSE).await,
            }
        }
        Err(io::Error::other("the watchdog does not answer"))
    }

    fn take_idle(&self) -> Option<(Keeper, Instant)> {
        self.idle.keepers.lock().pop()
    }

    pub fn put_back(&self, keeper: Keeper) {
        self.idle.keepers.lock().push((keeper, Instant::now()));
        self.idle.grown.notify_one();
    }

    /// Waits until the watchdog has ended.
    pub async fn close(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }
}

struct Starter {
    lock: File,
    cgroup_name: Option<String>,
}

struct Watchdog {
    process: Child,
    socket: BlockingStream,
}

impl Starter {
    fn start(&self) -> io::Result<Watchdog> {
        let (socket, far) = BlockingStream::pair()?;
        // This path works even after an upgrade has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(PROCESS_NAME).args(&self.cgroup_name).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        files::keep_original_limit(&mut command);
        let process = command.stdin(OwnedFd::from(far)).stdout(self.lock.try_clone()?).spawn()?;
        Ok(Watchdog { process, socket })
    }

    async fn tend(
        self,
        mut watchdog: Watchdog,
        mut requests: mpsc::UnboundedReceiver<OwnedFd>,
        closing: CancellationToken,
    ) {
        loop {
            tokio::select! {
                () = closing.cancelled() => break,
                request = requests.recv() => {
                    let Some(socket) = request else { break };
                    watchdog.ask_for_keeper(&socket);
                }
                status = watchdog.process.wait() => {
                    tracing::error!(?status, "the watchdog has died, and its steps with it; starting another");
                    sleep(RESTART_PAUSE).await;
                    match self.start() {
                        Ok(started) => watchdog = started,
                        Err(error) => tracing::error!(%error, "cannot start the watchdog"),
                    }
                }
            }
        }
        drop(watchdog.socket);
        let _ = watchdog.process.wait().await;
    }
}

impl Watchdog {
    /// On failure the socket closes unanswered.
    fn ask_for_keeper(&self, socket: &OwnedFd) {
        let sockets = [socket.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&sockets));
        let _ = sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
}
