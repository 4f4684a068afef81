use std::fs::File;
use std::sync::Arc;

use quoron_proto::agent::Profile;
use quoron_proto::time::proto_duration;
use tokio_util::sync::CancellationToken;

use crate::archive::Archive;
use crate::folder::{Folder, random_id};
use crate::outbox::Outbox;
use crate::session::Session;
use crate::step::{Executor, changes};
use crate::watchdog::{Keepers, hook_was_called};
use crate::{Config, Connector, Error, Handlers};

/// Executes steps for a cluster. It offers `shell` and `exec` only if the program's `main` begins with
/// [`watchdog_hook`](crate::watchdog_hook).
pub struct Agent {
    config: Config,
    profile: Profile,
    executor: Arc<Executor>,
    outbox: Outbox,
    handlers: Handlers,
    _lock: File,
}

impl Agent {
    /// Checks the settings, locks the data folder and starts the watchdog. No database is dialled yet.
    pub async fn open(mut config: Config) -> Result<Agent, Error> {
        config.check()?;
        if !hook_was_called() {
            config.leave_out_processes()?;
        }
        let datasources = quoron_sql::Datasources::new(&config.datasources, config.max_connections)
            .map_err(|error| Error::Config(error.to_string()))?;
        let Folder { lock, instance } = Folder::open(&config.data_dir).await?;
        let outbox = Outbox::open(config.data_dir.join("reports"))?;
        let output_folder = config.data_dir.join("output");
        let archive =
            Archive::open(output_folder.clone(), config.output_budget_bytes).map_err(Error::file(&output_folder))?;
        let changes = changes::Folder::open(&config.data_dir).map_err(Error::file(&config.data_dir))?;
        let keepers = match hook_was_called() {
            true => {
                let lock = lock.try_clone().map_err(Error::Watchdog)?;
                Some(Keepers::start(lock, config.cgroups).await.map_err(Error::Watchdog)?)
            }
            false => None,
        };
        let handlers = Handlers::open(&config.data_dir, &config.step_kinds);
        let profile = Profile {
            name: config.name.clone(),
            instance,
            session: random_id(),
            host: config.host.clone(),
            lease: Some(proto_duration(config.lease)),
            datasources: config.datasources.keys().cloned().collect(),
            labels: config.labels.clone(),
            secrets: config.secrets.keys().map(|name| name.to_lowercase()).collect(),
            step_kinds: config.step_kinds.clone(),
            dedicated: config.dedicated,
            capacity: config.capacity.clone(),
            handlers: Vec::new(),
        };
        let executor = Arc::new(Executor::new(&config, keepers, handlers.clone(), datasources, archive, changes));
        Ok(Agent { config, profile, executor, outbox, handlers, _lock: lock })
    }

    /// For [`handler_service`](crate::handler_service).
    pub fn handlers(&self) -> Handlers {
        self.handlers.clone()
    }

    /// Works until `shutdown`. When it returns, no step is left and the data folder is free.
    pub async fn run(self, connector: impl Connector, shutdown: CancellationToken) -> Result<(), Error> {
        self.handlers.outwait_inherited_leases().await;
        let session = Session::new(
            self.profile,
            self.config.stop_wait,
            self.handlers.offered(),
            self.executor.clone(),
            self.outbox,
            Arc::new(connector),
        );
        let outcome = session.run(shutdown).await;
        self.executor.close().await;
        outcome
    }
}
