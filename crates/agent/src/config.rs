use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::Error;

const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

/// An agent's settings. They hold credentials, and so are not `Debug`.
#[derive(Clone)]
pub struct Config {
    /// Unique in the cluster.
    pub name: String,
    /// Holds the agent's identity, and reports that the leader has yet to acknowledge.
    pub data_dir: PathBuf,
    /// How long the leader waits for a silent agent before it hands the agent's runs on.
    pub lease: Duration,
    /// URLs by name.
    pub datasources: BTreeMap<String, String>,
    /// For each datasource.
    pub max_connections: usize,
    /// The time between TERM and KILL when a step is stopped.
    pub kill_grace: Duration,
    /// How long running steps may go on when the agent shuts down.
    pub stop_wait: Duration,
    /// Quoron's own secrets, which are masked in output.
    pub hidden: Vec<String>,
    /// Whether steps are put in cgroups, where the system allows it.
    pub cgroups: bool,
    /// Agents with the same host are taken to see the same local files.
    pub host: String,
    pub labels: BTreeMap<String, String>,
    /// Values by name, in any case.
    pub secrets: BTreeMap<String, String>,
    /// Of `quoron_proto::STEP_KINDS`. Empty: all.
    pub step_kinds: Vec<String>,
    pub dedicated: bool,
    /// For the whole output of all steps together.
    pub output_budget_bytes: u64,
}

impl Config {
    /// The defaults.
    pub fn new(name: impl Into<String>, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            data_dir: data_dir.into(),
            lease: Duration::from_secs(10),
            datasources: BTreeMap::new(),
            max_connections: 32,
            kill_grace: Duration::from_secs(5),
            stop_wait: Duration::from_secs(3),
            hidden: Vec::new(),
            cgroups: true,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            labels: BTreeMap::new(),
            secrets: BTreeMap::new(),
            step_kinds: Vec::new(),
            dedicated: false,
            output_budget_bytes: 2 << 30,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = if self.name.is_empty() {
            "the agent's name is empty".to_owned()
        } else if !(MIN_LEASE..=MAX_DURATION).contains(&self.lease) {
            format!("the agent's lease must be between 1s and 24h, not {:?}", self.lease)
        } else if self.kill_grace.max(self.stop_wait) > MAX_DURATION {
            "the agent's kill_grace and stop_wait must be at most 24h".to_owned()
        } else if self.max_connections == 0 {
            "the agent's max_connections must be at least 1".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }
}
