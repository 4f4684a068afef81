use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use quoron_proto::STEP_KINDS;
use quoron_proto::names::{MAX_LABEL_BYTES, MAX_LABELS, is_label_text, is_variable_name, is_word_char};
use quoron_proto::quantity::{CPU, MEMORY, ONE};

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
    /// What a task's `agent_labels` is matched with.
    pub labels: BTreeMap<String, String>,
    /// Values by name, in any case.
    pub secrets: BTreeMap<String, String>,
    /// Of `quoron_proto::STEP_KINDS`. Empty: all.
    pub step_kinds: Vec<String>,
    /// Whether it takes only scheduled work that is addressed to it.
    pub dedicated: bool,
    /// For the whole output of all steps together.
    pub output_budget_bytes: u64,
    /// What runs can claim, in thousandths.
    pub capacity: BTreeMap<String, u64>,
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
            capacity: own_capacity(),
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
        } else if let Some(name) = self.capacity.keys().find(|name| name.is_empty() || !name.chars().all(is_word_char))
        {
            format!("{name:?} cannot name a resource; use letters, digits, `_`, `-` and `/`")
        } else if let Some(kind) = self.step_kinds.iter().find(|kind| !STEP_KINDS.contains(&kind.as_str())) {
            format!("{kind:?} is not a kind of step; the kinds are {}", STEP_KINDS.join(", "))
        } else {
            return self.check_labels().and_then(|()| self.check_secrets()).map_err(Error::Config);
        };
        Err(Error::Config(problem))
    }

    /// For a program that cannot start a watchdog.
    pub(crate) fn leave_out_processes(&mut self) -> Result<(), Error> {
        if self.step_kinds.is_empty() {
            self.step_kinds = STEP_KINDS.map(String::from).to_vec();
        }
        self.step_kinds.retain(|kind| kind != "shell" && kind != "exec");
        if self.step_kinds.is_empty() {
            let problem = "for shell and exec steps, the program's main function must begin with `watchdog_hook()`";
            return Err(Error::Config(problem.to_owned()));
        }
        Ok(())
    }

    fn check_labels(&self) -> Result<(), String> {
        if self.labels.len() > MAX_LABELS {
            return Err(format!("an agent has at most {MAX_LABELS} labels, not {}", self.labels.len()));
        }
        for (key, value) in &self.labels {
            if key.len().max(value.len()) > MAX_LABEL_BYTES {
                return Err(format!("the agent's label {key:?} has a name or value of over {MAX_LABEL_BYTES} bytes"));
            }
            if key.is_empty() || !is_label_text(key) || !is_label_text(value) {
                let label = format!("{key}={value}");
                return Err(format!(
                    "no task could ask for the agent's label {label:?}; use letters, digits, inner spaces and _-/.:@+"
                ));
            }
        }
        Ok(())
    }

    fn check_secrets(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for (name, value) in &self.secrets {
            if !is_variable_name(name) {
                // The text is not repeated: it may be the secret itself.
                return Err("a secret's name takes ASCII letters, digits and `_`, and no digit first".to_owned());
            }
            if !seen.insert(name.to_ascii_lowercase()) {
                return Err(format!("the secret {name:?} is given twice: letter case does not tell names apart"));
            }
            if value.contains('\0') {
                return Err(format!("the secret {name:?} holds a NUL byte, which no variable can carry"));
            }
        }
        Ok(())
    }

    /// The values that no result may show, besides the datasources' passwords.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = &String> {
        self.hidden.iter().chain(self.secrets.values())
    }
}

/// What the machine has or, in a container, what that is limited to.
fn own_capacity() -> BTreeMap<String, u64> {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let system = rustix::system::sysinfo();
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    let bytes = limit.unwrap_or(u64::MAX).min(system.totalram * u64::from(system.mem_unit));
    [(CPU.to_owned(), cores * ONE), (MEMORY.to_owned(), (bytes >> 20 << 20) * ONE)].into()
}
