use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use openraft::SnapshotPolicy;
use quoron_proto::internal::RaftPeer;
use quoron_store::types::Membership;

use crate::{Error, is_wildcard, network};

/// Entries that stay in the log behind a snapshot, so that a follower slightly behind does not need the snapshot.
const ENTRIES_KEPT: u64 = 128;
/// Deep enough that a busy state machine never blocks openraft's core, which also sends the heartbeats.
const APPLY_QUEUE_COMMANDS: u64 = 1 << 20;
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3600);
const LONGEST_ELECTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Config {
    pub name: String,
    /// The `HOST:PORT` that it listens on.
    pub address: String,
    /// The name and `HOST:PORT` of every founding server, this one included. Empty founds a cluster of one.
    /// Once the cluster exists, it only says where to look first for the servers of these names.
    pub peers: Vec<(String, String)>,
    /// Servers through which an empty one joins their cluster. With any, it never founds one.
    pub join: Vec<String>,
    /// Where peers reach it. Default: its entry in `peers`, or else `address`.
    pub advertise: Option<String>,
    pub data_dir: PathBuf,
    /// Sent with every call to a peer. Checking it is left to whoever mounts the service.
    pub secret: String,
    /// What protects it on the way.
    pub security: quoron_tls::Security,
    pub heartbeat: Duration,
    /// The shortest election timeout. The longest is twice this.
    pub election_timeout: Duration,
    /// The log is compacted after this many entries, or more when the state is large.
    pub snapshot_after_entries: u64,
}

impl Config {
    /// A cluster of one, with the default timings.
    pub fn new(
        name: impl Into<String>,
        address: impl Into<String>,
        data_dir: impl Into<PathBuf>,
        secret: impl Into<String>,
    ) -> Config {
        Config {
            name: name.into(),
            address: address.into(),
            peers: Vec::new(),
            join: Vec::new(),
            advertise: None,
            data_dir: data_dir.into(),
            secret: secret.into(),
            security: quoron_tls::Security::default(),
            heartbeat: Duration::from_millis(50),
            election_timeout: Duration::from_millis(150),
            snapshot_after_entries: 50_000,
        }
    }

    /// This server, as the others are to know it.
    pub(crate) fn own(&self) -> RaftPeer {
        let listed = self.peers.iter().find(|(name, _)| *name == self.name).map(|(_, address)| address);
        let address = self.advertise.as_ref().or(listed).unwrap_or(&self.address);
        RaftPeer { name: self.name.clone(), address: address.clone() }
    }

    /// Every configured address of another server.
    pub(crate) fn contacts(&self) -> BTreeSet<String> {
        let others = self.peers.iter().filter(|(name, _)| *name != self.name).map(|(_, address)| address);
        others.chain(&self.join).cloned().collect()
    }

    /// The configured peers, by name.
    pub(crate) fn sorted_peers(&self) -> Vec<RaftPeer> {
        sorted(self.peers.iter().map(|(name, address)| RaftPeer { name: name.clone(), address: address.clone() }))
    }

    pub(crate) fn check_peers(&self) -> Result<(), Error> {
        let (mut names, mut addresses) = (HashSet::new(), HashSet::new());
        for (name, address) in &self.peers {
            let problem = if network::endpoint(address).is_none() {
                format!("the address {address:?} of {name} is not HOST:PORT")
            } else if !names.insert(name) {
                format!("the name {name} occurs twice")
            } else if !addresses.insert(address) {
                format!("the address {address} occurs twice")
            } else {
                continue;
            };
            return Err(Error::Config(format!("in --peers, {problem}")));
        }
        if !self.peers.is_empty() && !names.contains(&self.name) {
            let (name, peers) = (&self.name, describe(&self.sorted_peers()));
            return Err(Error::Config(format!("this server's name, {name}, is not among --peers {peers}")));
        }
        let own = self.own().address;
        if is_wildcard(&own) && (self.advertise.is_some() || !self.contacts().is_empty()) {
            return Err(Error::Config(format!(
                "other servers cannot call {own}; give --advertise HOST:PORT with an address at which they reach this one"
            )));
        }
        Ok(())
    }

    /// A server without peers is known to nobody, so its name and address are free to change.
    pub(crate) fn check_against(&self, members: &Membership, server_id: u64) -> Result<(), Error> {
        let folder = self.data_dir.display();
        match members.get_node(&server_id).filter(|_| members.nodes().count() > 1) {
            Some(owner) if owner.name != self.name => Err(Error::Config(format!(
                "the data folder {folder} belongs to the server {}, not to {}",
                owner.name, self.name
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn for_openraft(&self) -> Result<openraft::Config, Error> {
        let (heartbeat, election) = (self.heartbeat, self.election_timeout);
        if heartbeat.as_millis() == 0 || heartbeat >= election || election > LONGEST_ELECTION_TIMEOUT {
            return Err(Error::Config(format!(
                "the heartbeat ({heartbeat:?}) must be at least 1ms and shorter than the election timeout \
                 ({election:?}), which must be at most {LONGEST_ELECTION_TIMEOUT:?}"
            )));
        }
        let config = openraft::Config {
            cluster_name: "quoron".into(),
            heartbeat_interval: heartbeat.as_millis() as u64,
            election_timeout_min: election.as_millis() as u64,
            election_timeout_max: 2 * election.as_millis() as u64,
            enable_pre_vote: Some(true),
            // The store asks for snapshots, as it also counts bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: ENTRIES_KEPT.min(self.snapshot_after_entries / 4),
            install_snapshot_timeout: SNAPSHOT_TIMEOUT.as_millis() as u64,
            state_machine_channel_size: Some(APPLY_QUEUE_COMMANDS),
            // The leader's sync and the followers' then overlap.
            broadcast_submitted_on_append: Some(true),
            backoff: Some("10ms 20ms ...200ms".into()),
            // Damage to a follower's last record looks like a torn write and is cut. That must not stop the leader.
            allow_log_reversion: Some(true),
            ..openraft::Config::default()
        };
        config.validate().map_err(|error| Error::Config(error.to_string()))
    }
}

fn sorted(peers: impl Iterator<Item = RaftPeer>) -> Vec<RaftPeer> {
    let mut peers: Vec<_> = peers.collect();
    peers.sort_by(|left, right| left.name.cmp(&right.name));
    peers
}

/// In the form that `--peers` takes.
pub(crate) fn describe(peers: &[RaftPeer]) -> String {
    peers.iter().map(|peer| format!("{}={}", peer.name, peer.address)).collect::<Vec<_>>().join(",")
}
