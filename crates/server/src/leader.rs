//! The leader's loop: drain the inbox, let the engine decide, commit, then act.
//!
//! It has a thread of its own, whose timers are finer than the runtime's millisecond, and on which
//! a large apply delays no heartbeat.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, mpsc};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use quoron_consensus::{Deposed, Leadership};
use quoron_engine::time::Now;
use quoron_engine::{Batch, Engine, Envelope, LinkId, Order, Term};
use quoron_proto::agent::{AttachResponse, OutputPiece, OutputRequest, attach_request, attach_response};
use quoron_store::ProposalId;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};

use crate::core::{Core, RETRY_PAUSE};
use crate::monitoring::Monitor;

/// Bounds how long input can hold back a due fire.
const INPUTS_PER_ROUND: usize = 2048;

/// Sends a reply. Dropping it tells the caller that the term is over.
type Reply = Box<dyn FnOnce()>;

pub enum Input {
    Request(Box<dyn FnOnce(&mut Engine) -> Reply + Send>),
    Attach(LinkId, UnboundedSender<AttachResponse>),
    Said(LinkId, attach_request::Message),
    HangUp(LinkId),
    /// Asks the agent of this name. The reply is dropped if it has no link.
    FetchOutput(String, OutputRequest, oneshot::Sender<OutputPiece>),
    Stop,
}

#[derive(Clone)]
pub struct Inbox(mpsc::Sender<Input>);

impl Inbox {
    /// If the term is over the input is dropped, and with it the channel that its sender waits on.
    pub fn send(&self, input: Input) {
        drop(self.0.send(input));
    }
}

/// Stops the loop even if the supervisor is aborted.
struct StopOnDrop(Inbox);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send(Input::Stop);
    }
}

/// Runs a loop for each term that this server leads.
pub async fn supervise(core: Arc<Core>, monitor: Arc<Monitor>) {
    let mut leadership = core.leadership.clone();
    let mut sequence = 0;
    while let Some(Leadership::Leader { term }) = leadership.wait_for(|now| now.own_term().is_some()).await {
        let (sender, inputs) = mpsc::channel();
        let stop = StopOnDrop(Inbox(sender));
        core.inbox.send_replace(Some(stop.0.clone()));
        let (shared, monitor, runtime) = (core.clone(), monitor.clone(), Handle::current());
        let mut running = tokio::task::spawn_blocking(move || {
            monitor.readiness.pulse.during(|| Loop::new(shared, monitor.clone(), runtime, term, sequence)).run(&inputs)
        });
        let ended = tokio::select! {
            ended = &mut running => Some(ended),
            _ = leadership.changed() => None,
        };
        core.inbox.send_replace(None);
        drop(stop);
        let by_itself = ended.is_some();
        let ended = match ended {
            Some(ended) => ended,
            None => running.await,
        };
        // A leader without a loop would hold the cluster still; a dead one is replaced.
        sequence = ended.unwrap_or_else(|_| std::process::abort());
        if by_itself {
            drop(tokio::time::timeout(RETRY_PAUSE, leadership.changed()).await);
        }
    }
}

struct Loop {
    core: Arc<Core>,
    monitor: Arc<Monitor>,
    runtime: Handle,
    last_proposal: ProposalId,
    origin: Instant,
    engine: Engine,
    servers: watch::Receiver<BTreeSet<String>>,
    links: HashMap<LinkId, UnboundedSender<AttachResponse>>,
    fetches: HashMap<(LinkId, u64), oneshot::Sender<OutputPiece>>,
    last_fetch: u64,
}

fn now(origin: Instant) -> Now {
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Now { wall: wall.as_micros() as i64, monotonic: origin.elapsed().as_micros() as i64 }
}

impl Loop {
    fn new(core: Arc<Core>, monitor: Arc<Monitor>, runtime: Handle, term: u64, sequence: u64) -> Self {
        let servers = core.consensus.names();
        let office = Term {
            server: core.announcement.server.clone(),
            servers: core.consensus.status().servers.into_iter().map(|server| server.name).collect(),
            seed: uuid::Uuid::new_v4().as_u128(),
            zone_data_version: quoron_schedule::zone_data_version().to_owned(),
        };
        let origin = Instant::now();
        let mut engine = Engine::new(core.replica.state(), office, now(origin));
        // Before the first fire, in case the configuration now says that there should be none.
        if let Err(refusal) = engine.request(Envelope::default(), |draft| draft.announce(&core.announcement)) {
            tracing::error!(%refusal, "the configured settings are refused");
        }
        tracing::info!(term, "leading the cluster");
        Self {
            core,
            monitor,
            runtime,
            last_proposal: ProposalId { term, sequence },
            origin,
            engine,
            servers,
            links: HashMap::new(),
            fetches: HashMap::new(),
            last_fetch: 0,
        }
    }

    /// Returns the last sequence number that it used.
    fn run(mut self, inputs: &mpsc::Receiver<Input>) -> u64 {
        let monitor = self.monitor.clone();
        let mut wake = Instant::now();
        loop {
            let first = match inputs.recv_timeout(wake.saturating_duration_since(Instant::now())) {
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                first => first.ok(),
            };
            // The clock is read after the last input is taken: a lease must not count from before it was asked for.
            let round: Vec<Input> = first.into_iter().chain(inputs.try_iter()).take(INPUTS_PER_ROUND).collect();
            let started = Instant::now();
            if monitor.readiness.pulse.during(|| self.round(round)).is_none() {
                break;
            }
            wake = started + self.engine.sleep();
        }
        tracing::info!(term = self.last_proposal.term, "no longer leading");
        self.last_proposal.sequence
    }

    /// `None` ends the term.
    fn round(&mut self, inputs: Vec<Input>) -> Option<()> {
        self.engine.advance(now(self.origin));
        if self.servers.has_changed().unwrap_or(false) {
            self.engine.set_servers(self.servers.borrow_and_update().clone());
        }
        let mut replies = Vec::new();
        for input in inputs {
            match input {
                Input::Request(request) => replies.push(request(&mut self.engine)),
                Input::Attach(link, sender) => drop(self.links.insert(link, sender)),
                Input::FetchOutput(agent, request, reply) => self.fetch_output(&agent, request, reply),
                Input::Said(link, attach_request::Message::OutputPiece(piece)) => {
                    drop(self.fetches.remove(&(link, piece.request)).map(|reply| reply.send(piece)));
                }
                Input::Said(link, message) => self.engine.hear(link, message),
                Input::HangUp(link) => {
                    self.links.remove(&link);
                    self.fetches.retain(|(asked, _), _| *asked != link);
                    self.engine.hang_up(link);
                }
                Input::Stop => return None,
            }
        }
        let Batch { changes, orders, events } = self.engine.settle();
        if !(changes.is_empty() && orders.is_empty() && replies.is_empty()) {
            self.commit(changes).ok()?;
            orders.into_iter().for_each(|order| self.deliver(order));
            // After the orders, which are in a hurry, and before the replies, so that a caller finds its effect counted.
            self.monitor.activity.note_events(&events, |task| self.engine.state().jitter_offset(task));
            replies.into_iter().for_each(|reply| reply());
        }
        Some(())
    }

    fn fetch_output(&mut self, agent: &str, request: OutputRequest, reply: oneshot::Sender<OutputPiece>) {
        let Some(link) = self.engine.link_of(agent) else { return };
        self.fetches.retain(|_, reply| !reply.is_closed());
        self.last_fetch += 1;
        self.fetches.insert((link, self.last_fetch), reply);
        let message = attach_response::Message::OutputRequest(OutputRequest { request: self.last_fetch, ..request });
        self.deliver(Order { link, message });
    }

    fn commit(&mut self, changes: Vec<quoron_proto::internal::Change>) -> Result<(), Deposed> {
        if changes.is_empty() {
            return self.runtime.block_on(self.core.consensus.confirm(self.last_proposal.term));
        }
        self.last_proposal.sequence += 1;
        self.core.replica.expect(self.last_proposal, self.engine.state().clone());
        let proposed = Instant::now();
        self.runtime.block_on(self.core.consensus.propose(self.last_proposal, changes))?;
        self.monitor.activity.note_commit(proposed.elapsed());
        Ok(())
    }

    fn deliver(&mut self, Order { link, message }: Order) {
        let closes = matches!(message, attach_response::Message::Rejection(_));
        if let Some(sender) = self.links.get(&link) {
            drop(sender.send(AttachResponse { message: Some(message) }));
        }
        if closes {
            self.links.remove(&link);
        }
    }
}
