//! The threads that call the cluster all through a trial, and what they find.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use quoron_client::{Client, Error, Timeouts};
use quoron_proto::v1::{self, Task};
use quoron_tests::{PATIENCE, SECRET, block_on};
use tonic::Code;

use crate::history::{Call, Probes, Span, now};
use crate::load;

const WATCH_PAUSE: Duration = Duration::from_millis(50);
const WATCH_PATIENCE: Duration = Duration::from_millis(400);
const PROBE_PAUSE: Duration = Duration::from_millis(100);
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Outside {
    addresses: Vec<String>,
    is_ending: AtomicBool,
    is_abandoned: AtomicBool,
    pub calls: Mutex<Vec<Call>>,
    pub probes: Mutex<Probes>,
    pub elections: Mutex<Vec<Span>>,
    /// The latest that was seen.
    pub leader: Mutex<String>,
}

pub fn within<T: Send>(patience: Duration, call: impl Future<Output = T> + Send) -> Option<T> {
    block_on(async { tokio::time::timeout(patience, call).await.ok() })
}

impl Outside {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses, ..Self::default() }
    }

    /// One for each server, so that a deposed or isolated one is asked too. No relay lies between.
    pub fn clients(&self, token: Option<&str>) -> Vec<Client> {
        let timeouts = Timeouts { call: PATIENCE, unreachable: Duration::ZERO, ..Timeouts::default() };
        let client = |address| Client::with_timeouts(address, token.map(str::to_owned), timeouts).expect("an address");
        self.addresses.chunks(1).map(client).collect()
    }

    /// Lets the threads finish what they are doing.
    pub fn end(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    pub fn abandon(&self) {
        self.end();
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub fn goes_on_after(&self, pause: Duration) -> bool {
        thread::sleep(pause);
        !self.is_ending.load(Ordering::Relaxed)
    }

    pub fn watch_the_leader(&self) {
        let (servers, mut latest) = (self.clients(Some(SECRET)), None);
        for server in servers.iter().cycle().take_while(|_| self.goes_on_after(WATCH_PAUSE)) {
            let asked = now();
            if let Some(Ok(cluster)) = within(WATCH_PATIENCE, server.get_cluster(v1::GetClusterRequest {})) {
                let before = latest.replace((cluster.term, asked));
                let election = before.filter(|(term, _)| *term < cluster.term).map(|(_, since)| since..=now());
                self.elections.lock().extend(election);
                *self.leader.lock() = cluster.leader;
            }
        }
    }

    /// Calls with no token or a wrong one, also while servers start, join and lack a leader.
    pub fn probe(&self, seed: u64) {
        let servers = [None, Some("not-the-secret")].map(|token| self.clients(token)).concat();
        let (mut random, pattern) = (Rng::with_seed(seed), load::pattern());
        while self.goes_on_after(PROBE_PAUSE) {
            let (server, choice) = (&servers[random.usize(..servers.len())], random.u8(..7));
            let Some((call, outcome)) = within(PROBE_PATIENCE, try_a_call(server, choice, &pattern)) else { continue };
            match outcome.map_err(|error| error.code()) {
                Err(Code::Unavailable) => {}
                Err(Code::Unauthenticated) => self.probes.lock().refused += 1,
                outcome => self.probes.lock().answered.push(format!("{call} gave {outcome:?}")),
            }
        }
    }
}

async fn try_a_call(server: &Client, choice: u8, pattern: &Task) -> (&'static str, Result<(), Error>) {
    let name = "coalesce".to_owned();
    match choice {
        0 => ("GetCluster", server.get_cluster(Default::default()).await.map(drop)),
        1 => ("ListTasks", server.list_tasks(Default::default()).await.map(drop)),
        2 => ("ListRuns", server.list_runs(v1::ListRunsRequest { task: name, ..Default::default() }).await.map(drop)),
        3 => ("DeleteTask", server.delete_task(v1::DeleteTaskRequest { name, ..Default::default() }).await),
        4 => {
            let request = v1::RunTasksRequest { names: vec![name], ..Default::default() };
            ("RunTasks", server.run_tasks(request).await.map(drop))
        }
        5 => {
            let request = v1::CreateTaskRequest { task: Some(pattern.clone()), ..Default::default() };
            ("CreateTask", server.create_task(request).await.map(drop))
        }
        _ => ("TransferLeadership", server.transfer_leadership(Default::default()).await.map(drop)),
    }
}
