//! Turns a planned fault into troubles for a victim.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use quoron_client::Client;
use quoron_proto::v1::{RemoveServerRequest, TransferLeadershipRequest};
use quoron_tests::block_on;
use tonic::Code;

use crate::history::now;
use crate::node::State;
use crate::outside::Outside;
use crate::plan::{Fault, Kind};
use crate::rig::{AGENTS, NAMES, Rig, SERVERS, Trouble};

const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

/// A change that the cluster refuses for as long as other faults are in its way.
pub enum Errand {
    Transfer,
    Remove(usize),
}

impl Errand {
    pub fn insist(&self, client: &Client, outside: &Outside) {
        while !outside.is_abandoned() {
            let outcome = match *self {
                Self::Transfer => block_on(client.transfer_leadership(TransferLeadershipRequest::default())),
                Self::Remove(index) => {
                    let request = RemoveServerRequest { name: NAMES[index].to_owned(), ..Default::default() };
                    block_on(client.remove_server(request))
                }
            };
            // An earlier try may have removed it.
            if outcome.err().is_none_or(|error| error.code() == Code::NotFound) {
                return;
            }
            thread::sleep(REFUSAL_PAUSE);
        }
    }
}

/// Returns the victim's name, and what is left to do.
pub fn inject(rig: &mut Rig, fault: &Fault, leader: &str) -> Result<(&'static str, Option<Errand>)> {
    let mut random = Rng::with_seed(fault.seed);
    let Some(victim) = choose_victim(rig, fault.kind, leader, &mut random)? else {
        return Ok(("the cluster", strike_all(rig, fault, &mut random)?));
    };
    let peers: Vec<_> = rig.members.iter().copied().filter(|peer| *peer != victim).collect();
    let troubles = match fault.kind {
        Kind::FreezeServer | Kind::FreezeAgent => vec![Trouble::Frozen(victim)],
        Kind::Partition | Kind::OneWayPartition => {
            let others = match random.u8(..4) {
                0 => random.choice(peers).into_iter().collect(),
                1 => peers.into_iter().chain(AGENTS).collect(),
                _ => peers,
            };
            links(victim, &others, (fault.kind == Kind::OneWayPartition).then(|| random.bool()), None)
        }
        Kind::AgentPartition => links(victim, &peers, random.bool().then(|| random.bool()), None),
        Kind::Delay => {
            let others: Vec<_> = peers.into_iter().chain(AGENTS).collect();
            links(victim, &others, None, Some(Duration::from_millis(random.u64(5..150))))
        }
        Kind::SlowDisk => vec![Trouble::SlowDisk(victim, Duration::from_millis(random.u64(10..500)))],
        Kind::FullDisk => vec![Trouble::FullDisk(victim)],
        Kind::AddServer => {
            rig.members.insert(victim);
            Vec::new()
        }
        Kind::RemoveServer => {
            rig.leaving = Some(victim);
            return Ok((NAMES[victim], Some(Errand::Remove(victim))));
        }
        _ => vec![Trouble::Down(victim)],
    };
    afflict(rig, troubles, fault.length)?;
    match fault.kind {
        Kind::PowerCut => rig.cut_power(victim, random.u64(..)),
        Kind::ReplaceServer => rig.wipe(victim)?,
        _ => {}
    }
    Ok((NAMES[victim], None))
}

/// Waits until there is one that the fault would really hit.
fn choose_victim(rig: &mut Rig, kind: Kind, leader: &str, random: &mut Rng) -> Result<Option<usize>> {
    let places = match kind {
        Kind::Transfer | Kind::DatabaseRestart | Kind::PowerCutOfAll => return Ok(None),
        Kind::AddServer => return SERVERS.clone().find(|it| !rig.members.contains(it)).context("no room").map(Some),
        Kind::KillAgent | Kind::FreezeAgent | Kind::AgentPartition => AGENTS,
        _ => SERVERS,
    };
    let running = |rig: &Rig| places.clone().filter(|index| rig.state(*index) == State::Running).collect::<Vec<_>>();
    rig.until("a victim", |rig| !running(rig).is_empty())?;
    let (running, prefers_leader) = (running(rig), random.u8(..3) == 0);
    let leader = running.iter().copied().find(|index| prefers_leader && NAMES[*index] == leader);
    Ok(leader.or(random.choice(running)))
}

fn strike_all(rig: &mut Rig, fault: &Fault, random: &mut Rng) -> Result<Option<Errand>> {
    match fault.kind {
        Kind::Transfer => return Ok(Some(Errand::Transfer)),
        Kind::DatabaseRestart => {
            rig.until("the database to be started", |rig| rig.database.is_started())?;
            rig.await_database();
            rig.database_outages.push(now()..=i64::MAX);
            if random.bool() {
                rig.database.stop()
            } else {
                rig.database.crash()
            }
            afflict(rig, vec![Trouble::DatabaseDown], fault.length)?;
        }
        _ => {
            // Killing takes a moment for each, in which the others must not sync.
            afflict(rig, SERVERS.map(Trouble::Frozen).collect(), fault.length)?;
            afflict(rig, SERVERS.map(Trouble::Down).collect(), fault.length)?;
            SERVERS.for_each(|index| rig.cut_power(index, random.u64(..)));
        }
    }
    Ok(None)
}

/// `outward` picks one direction.
fn links(victim: usize, others: &[usize], outward: Option<bool>, delay: Option<Duration>) -> Vec<Trouble> {
    let both = others.iter().flat_map(|other| [(victim, *other), (*other, victim)]);
    let chosen = both.filter(|(from, _)| outward.is_none_or(|outward| outward == (*from == victim)));
    chosen.map(|(from, to)| Trouble::Link { from, to, delay }).collect()
}

/// However short the troubles are, they are in force when this returns.
fn afflict(rig: &mut Rig, troubles: Vec<Trouble>, length: Duration) -> Result<()> {
    let end = Instant::now() + length;
    rig.troubles.extend(troubles.into_iter().map(|trouble| (trouble, end)));
    rig.enforce()
}
