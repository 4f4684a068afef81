//! The servers, agents, relays, disks and database of a trial, and the troubles that they are under.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use quoron_test_disk::Disk;
use quoron_tests::{Cluster, Obstacle, PATIENCE, Port, PostgresServer, Process, Relay};

use crate::Settings;
use crate::history::{Span, now};
use crate::node::{Node, State};

/// Servers and agents are known by their places in this list.
pub const NAMES: [&str; 7] = ["a", "b", "c", "d", "x", "y", "z"];
pub const SERVERS: Range<usize> = 0..4;
pub const AGENTS: Range<usize> = 4..7;
const FOUNDERS: Range<usize> = 0..3;
const TICK: Duration = Duration::from_millis(15);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the trial fail soon, and end its processes.
pub fn interrupt() {
    IS_INTERRUPTED.store(true, Ordering::Relaxed);
}

#[derive(PartialEq)]
pub enum Trouble {
    Down(usize),
    Frozen(usize),
    /// What one sends to another is late, or with no delay is held back.
    Link {
        from: usize,
        to: usize,
        delay: Option<Duration>,
    },
    SlowDisk(usize, Duration),
    FullDisk(usize),
    DatabaseDown,
}

/// The fields are dropped in this order.
pub struct Rig {
    agents: Vec<Process>,
    pub cluster: Cluster,
    pub database: PostgresServer,
    relays: Vec<Relay>,
    disks: Vec<Disk>,
    nodes: [Node; NAMES.len()],
    /// The servers that should run.
    pub members: BTreeSet<usize>,
    pub leaving: Option<usize>,
    /// Each with its end.
    pub troubles: Vec<(Trouble, Instant)>,
    /// When each agent was killed or frozen.
    pub blows: Vec<(usize, State, Span)>,
    pub database_outages: Vec<Span>,
    pub bytes_lost: u64,
}

impl Rig {
    /// Starts nothing but the database.
    pub fn new(settings: &Settings) -> Self {
        let text = |duration: Duration| format!("{}ms", duration.as_millis());
        let mut cluster = Cluster::builder(1).prepare();
        cluster.sandbox.keep(true);
        let mut database = PostgresServer::create();
        start(&mut database);
        database.wait_until_ready();

        let ports: Vec<_> = SERVERS.map(|_| Port::reserve()).collect();
        let relays: Vec<_> = ports.iter().map(|port| Relay::to(&port.address().to_string())).collect();
        let peers: Vec<_> = FOUNDERS.map(|index| format!("{}={}", NAMES[index], relays[index].address())).collect();
        let [election_timeout, heartbeat] = [settings.election_timeout, settings.election_timeout / 3].map(text);
        let variables = [
            ("QUORON_RAFT_ELECTION_TIMEOUT", &*election_timeout),
            ("QUORON_RAFT_HEARTBEAT", &heartbeat),
            // Often, so that servers start from snapshots and are sent them.
            ("QUORON_RAFT_SNAPSHOT_AFTER_ENTRIES", "1000"),
            ("QUORON_SCHEDULER_LOG_MAX_SIZE", "0"),
            ("QUORON_SCHEDULER_CONCURRENT", "50"),
        ];
        let mut disks = Vec::new();
        for (index, port) in ports.into_iter().enumerate() {
            let flags = ["--no-agent", "--advertise", &relays[index].address()];
            let server = cluster.place(NAMES[index], port, &flags, &variables);
            if FOUNDERS.contains(&index) {
                server.command().args(["--peers", &peers.join(",")]);
            }
            disks.push(Disk::new(server.data_dir()));
            server.command().envs(disks[index].environment());
        }
        let agent = |index: usize| {
            let flags = ["--host", NAMES[index], "--datasource", &format!("default={}", database.url())];
            let mut agent = cluster.agent(NAMES[index], &flags);
            // Each begins its list with another server.
            let addresses = relays.iter().cycle().skip(index).take(relays.len()).map(Relay::address);
            agent.command().envs([
                ("QUORON_ADDR", addresses.collect::<Vec<_>>().join(",")),
                ("QUORON_AGENT_LEASE", text(settings.lease)),
                ("QUORON_LOG_LEVEL", "info,quoron_agent::link=debug".to_owned()),
            ]);
            agent
        };
        Self {
            agents: AGENTS.map(agent).collect(),
            cluster,
            database,
            relays,
            disks,
            nodes: Default::default(),
            members: FOUNDERS.collect(),
            leaving: None,
            troubles: Vec::new(),
            blows: Vec::new(),
            database_outages: Vec::new(),
            bytes_lost: 0,
        }
    }

    /// Restarts the servers with `--join`, so that a wiped one can found no other cluster.
    pub fn restart_as_members(&mut self) -> Result<()> {
        let addresses: Vec<_> = self.relays.iter().map(Relay::address).collect();
        for server in &mut self.cluster.servers {
            server.command().args(["--join", &addresses.join(",")]);
        }
        self.troubles.extend(SERVERS.map(|index| (Trouble::Down(index), Instant::now())));
        self.enforce()
    }

    pub fn process(&self, index: usize) -> &Process {
        if AGENTS.contains(&index) { &self.agents[index - AGENTS.start] } else { &self.cluster.servers[index] }
    }

    pub fn state(&self, index: usize) -> State {
        self.nodes[index].state()
    }

    /// For a server that is down.
    pub fn cut_power(&mut self, index: usize, seed: u64) {
        self.bytes_lost += self.disks[index].cut_power(seed).bytes;
    }

    /// Empties the data folder of a server that is down.
    pub fn wipe(&self, index: usize) -> Result<()> {
        fs::remove_dir_all(self.cluster.servers[index].data_dir())?;
        self.disks[index].sync_everything();
        Ok(())
    }

    /// Keeps everything as the troubles ask, until the condition holds. `what` completes "gave up waiting for".
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.troubles.retain(|(_, end)| *end > Instant::now());
            self.enforce()?;
            if condition(self) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "gave up waiting for {what}");
            thread::sleep(TICK);
        }
    }

    /// Brings everything in line with the troubles.
    pub fn enforce(&mut self) -> Result<()> {
        ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        for (index, disk) in self.disks.iter().enumerate() {
            let delays = self.troubles.iter().filter_map(|(trouble, _)| match trouble {
                Trouble::SlowDisk(slow, delay) if *slow == index => Some(*delay),
                _ => None,
            });
            disk.slow(delays.sum());
            disk.fill(self.suffers(&Trouble::FullDisk(index)));
        }
        (0..NAMES.len()).try_for_each(|index| self.steer(index))?;
        self.relays.iter().enumerate().for_each(|(index, relay)| relay.obstruct(self.obstacles_before(index)));
        if !self.database.is_started() && !self.suffers(&Trouble::DatabaseDown) {
            start(&mut self.database);
        }
        Ok(())
    }

    /// Ends the outages that have begun, once the database takes connections again.
    pub fn await_database(&mut self) {
        self.database.wait_until_ready();
        for outage in self.database_outages.iter_mut().filter(|outage| *outage.end() == i64::MAX) {
            *outage = *outage.start()..=now();
        }
    }

    fn suffers(&self, trouble: &Trouble) -> bool {
        self.troubles.iter().any(|(present, _)| present == trouble)
    }

    fn steer(&mut self, index: usize) -> Result<()> {
        let is_agent = AGENTS.contains(&index);
        let wanted = if self.suffers(&Trouble::Down(index)) || !(is_agent || self.members.contains(&index)) {
            State::Down
        } else if self.suffers(&Trouble::Frozen(index)) {
            State::Frozen
        } else {
            State::Running
        };
        let process = if is_agent { &mut self.agents[index - AGENTS.start] } else { &mut *self.cluster.servers[index] };
        let (before, time) = (self.nodes[index].state(), now());
        self.nodes[index].steer(process, wanted, self.leaving == Some(index))?;
        if is_agent && before != self.state(index) {
            if let Some((_, _, span)) = self.blows.iter_mut().rfind(|(it, state, _)| (*it, *state) == (index, before)) {
                *span = *span.start()..=now();
            }
            if self.state(index) != State::Running {
                self.blows.push((index, self.state(index), time..=i64::MAX));
            }
        }
        Ok(())
    }

    /// A link's bytes pass the receiver's relay if the sender dialled, and the sender's own otherwise.
    fn obstacles_before(&self, server: usize) -> Vec<Obstacle> {
        let obstacle = |(trouble, _): &(Trouble, Instant)| {
            let Trouble::Link { from, to, delay } = *trouble else { return None };
            let caller = if to == server { from } else { to };
            let applies = (to == server || from == server) && self.state(caller) != State::Down;
            applies.then(|| Obstacle { caller: Some(self.process(caller).pid()), outward: to == server, delay })
        };
        self.troubles.iter().filter_map(obstacle).collect()
    }
}

/// Only its processes fail, never its disk, so it need not sync.
fn start(database: &mut PostgresServer) {
    database.spawn(&["fsync=off".to_owned()], &[]);
}
