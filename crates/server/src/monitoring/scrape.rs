//! One scrape: the counters so far, and gauges read at this moment.

use std::fmt::{self, Debug};

use prometheus_client::encoding::{EncodeGaugeValue, text};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use quoron_consensus::Status;
use quoron_engine::State;

use super::{Label, Monitor, label};

struct Page(Registry);

pub fn text(monitor: &Monitor, ready: bool) -> Result<String, fmt::Error> {
    let mut page = Page(Registry::with_prefix("quoron"));
    page.gauges("build_info", "The server's version", [([("version", env!("CARGO_PKG_VERSION").to_owned())], 1)]);
    page.gauge("ready", "Whether /readyz passes", u32::from(ready));
    monitor.activity.register(&mut page.0);
    page.scheduler(&monitor.core.replica.state());
    page.raft(&monitor.core.consensus.status(), &monitor.core.announcement.server);
    page.gauge("data_bytes", "The disk space that the data folder takes", monitor.disk.folder_bytes());
    if let Some(space) = monitor.disk.space() {
        // As floats, because some file systems claim more than the encoder takes as an integer.
        page.gauge("disk_free_bytes", "Free space on the data folder's file system", space.free_bytes as f64);
        page.gauge("disk_size_bytes", "The size of the data folder's file system", space.total_bytes as f64);
    }
    let mut body = String::new();
    text::encode(&mut body, &page.0).map(|()| body)
}

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue + Debug + Send + Sync + 'static) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Label, i64)>) {
        let family = Family::<Label, Gauge>::default();
        for (label, value) in values {
            family.get_or_create(&label).set(value);
        }
        self.0.register(name, help, family);
    }

    fn scheduler(&mut self, state: &State) {
        let (cluster, gauges, settings) = (state.cluster(), state.gauges(), state.settings());
        self.gauge("paused", "Whether the cluster is paused", u32::from(cluster.paused));
        self.gauge("tasks", "Tasks that are defined", cluster.tasks);
        self.gauge("tasks_held", "Tasks that are held on failure", gauges.held_tasks);
        self.gauge("runs_running", "Runs that an agent has", cluster.running);
        self.gauge("runs_queued", "Runs that wait", cluster.queued);
        self.gauge("runs_limit", "The setting concurrent", f64::from(settings.concurrent()));
        self.gauge("pools", "Pools that are defined", gauges.pools);
        self.gauge("pool_fullest_ratio", "The claimed share of the fullest pool", gauges.fullest_pool);
        let agents = gauges.agents.iter();
        let agents = agents.map(|(state, count)| (label("state", state), *count as i64));
        self.gauges("agents", "Agents that the cluster knows", agents);
        self.gauge("agents_drained", "Agents that are drained, in any state", gauges.drained_agents);
        self.gauge("journal_bytes", "The estimated size of all journals", gauges.journal_bytes);
        self.gauge("journal_budget_bytes", "The setting log_budget_bytes", settings.log_budget_bytes() as f64);
    }

    fn raft(&mut self, raft: &Status, own_name: &str) {
        let leads = raft.leader.as_deref() == Some(own_name);
        self.gauge("raft_is_leader", "Whether this server leads", u32::from(leads));
        self.gauge("raft_has_leader", "Whether this server knows of a leader", u32::from(raft.leader.is_some()));
        self.gauge("raft_term", "The current term", raft.term);
        self.gauge("raft_applied_index", "The last log entry that this server has applied", raft.applied_index);
        self.gauge("raft_voters", "Servers that vote", raft.servers.iter().filter(|server| server.voter).count());
        // Only the leader hears from every server.
        let peers = raft.servers.iter().filter(|server| leads && server.name != own_name);
        let peers = peers.map(|peer| ([("peer", peer.name.clone())], peer));
        let lags = peers.clone().map(|(label, peer)| (label, peer.lag as i64));
        self.gauges("raft_peer_lag_entries", "Log entries that a peer lacks", lags);
        let answers = peers.map(|(label, peer)| (label, peer.reachable.into()));
        self.gauges("raft_peer_reachable", "Whether a peer answers the leader", answers);
    }
}
