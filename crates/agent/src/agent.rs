use std::sync::Arc;

use quoron_proto::agent::Profile;
use quoron_proto::time::proto_duration;
use tokio_util::sync::CancellationToken;

use crate::archive::Archive;
use crate::folder::{Folder, random_id};
use crate::outbox::Outbox;
use crate::session::Session;
use crate::step::{Executor, changes};
use crate::watchdog::Keepers;
use crate::{Config, Connector, Error};

/// Executes steps for a cluster. The program's `main` must begin with [`watchdog_hook`](crate::watchdog_hook).
pub struct Agent {
    config: Config,
    profile: Profile,
    executor: Arc<Executor>,
    outbox: Outbox,
}

impl Agent {
    /// Checks the settings, locks the data folder and starts the watchdog. No database is dialled yet.
    pub async fn open(config: Config) -> Result<Agent, Error> {
        config.check()?;
        let datasources = quoron_sql::Datasources::new(&config.datasources, config.max_connections)
            .map_err(|error| Error::Config(error.to_string()))?;
        let Folder { lock, instance } = Folder::open(&config.data_dir).await?;
        let outbox = Outbox::open(config.data_dir.join("reports"))?;
        let output_folder = config.data_dir.join("output");
        let archive =
            Archive::open(output_folder.clone(), config.output_budget_bytes).map_err(Error::file(&output_folder))?;
        let changes = changes::Folder::open(&config.data_dir).map_err(Error::file(&config.data_dir))?;
        let keepers = Keepers::start(lock, config.cgroups).await.map_err(Error::Watchdog)?;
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
        let executor = Arc::new(Executor::new(&config, keepers, datasources, archive, changes));
        Ok(Agent { config, profile, executor, outbox })
    }

    /// Works until `shutdown`. When it returns, no step is left and the data folder is free.
    pub async fn run(self, connector: impl Connector, shutdown: CancellationToken) -> Result<(), Error> {
        let session = Session::new(&self.config, self.profile, self.executor.clone(), self.outbox, Arc::new(connector));
        let outcome = session.run(shutdown).await;
        self.executor.close().await;
        outcome
    }
}
