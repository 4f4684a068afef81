//! `cluster`.

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use prost_reflect::DynamicMessage;
use prost_types::FieldMask;
use quoron_proto::reflect::{descriptor, dynamic};
use quoron_proto::v1::{
    Cluster, GetClusterRequest, GetSettingsRequest, RemoveServerRequest, Settings, TransferLeadershipRequest,
    UpdateSettingsRequest,
};
use quoron_taskfile::{scalar, suggestion};

use super::print::{self, Table};
use super::session::Session;
use super::targets::key_value;

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show the servers, the leader and the load
    Status,
    /// Take a server out of the cluster. If it is running, it stops
    Remove {
        name: String,
        /// Only check that it could be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Pass the lead to another server
    Transfer {
        /// [default: the one that is most up to date]
        name: Option<String>,
    },
    /// After a majority is lost for good: make a new cluster of one from a stopped survivor's data folder
    Recover,
    /// Show or change the settings that all servers share
    Settings {
        /// As in concurrent=50. An empty value restores the default
        #[arg(value_name = "KEY=VALUE", value_parser = key_value)]
        changes: Vec<(String, String)>,
    },
}

impl ClusterCommand {
    pub async fn execute(self, session: &Session) -> Result<()> {
        match self {
            Self::Recover => super::backup::recover(session),
            Self::Status => {
                let cluster = session.client()?.get_cluster(GetClusterRequest {}).await?;
                if session.json() { print::message(&cluster) } else { print::text(&status(&cluster)) }
            }
            Self::Remove { name, dry_run } => {
                let done = format!("{} {name}", if dry_run { "Would remove" } else { "Removed" });
                let request = RemoveServerRequest { name, validate_only: dry_run, ..Default::default() };
                let cluster = session.client()?.remove_server(request).await?;
                if session.json() { print::message(&cluster) } else { print::text(&done) }
            }
            Self::Transfer { name } => {
                let request = TransferLeadershipRequest { name: name.unwrap_or_default(), ..Default::default() };
                let cluster = session.client()?.transfer_leadership(request.clone()).await?;
                let (wanted, leader) = (&request.name, &cluster.leader);
                anyhow::ensure!(wanted.is_empty() || wanted == leader, "{leader} was elected in place of {wanted}");
                if session.json() { print::message(&cluster) } else { print::text(&format!("{leader} leads")) }
            }
            Self::Settings { changes } => {
                let settings = if changes.is_empty() {
                    session.client()?.get_settings(GetSettingsRequest {}).await?
                } else {
                    session.client()?.update_settings(update(&changes)?).await?
                };
                if session.json() {
                    return print::message(&settings);
                }
                let mut table = Table::default();
                print::fields(&dynamic(&settings)).iter().for_each(|(name, value)| table.fact(name, value));
                print::text(&table.to_string())
            }
        }
    }
}

fn status(cluster: &Cluster) -> String {
    let mut facts = Table::default();
    facts.fact("Cluster", &cluster.id);
    facts.fact("Leader", format!("{} (term {})", cluster.leader, cluster.term));
    facts.fact("Version", format!("{} (time zones {})", cluster.version, cluster.zone_data_version));
    facts.fact("Scheduler", if cluster.paused { "paused; `quoron resume` ends the pause" } else { "enabled" });
    facts.fact("Tasks", cluster.tasks.to_string());
    facts.fact("Runs", format!("{} running, {} queued", cluster.running, cluster.queued));
    let mut servers = Table::new(&["SERVER", "ADDRESS", "ROLE", "HEALTH", "LAG"]);
    for server in &cluster.servers {
        let role = match server.voter {
            true if server.name == cluster.leader => "leader",
            true => "follower",
            false => "learner",
        };
        let health = if server.reachable { "ok" } else { "unreachable" };
        servers.row(&[&server.name, &server.address, role, health, &server.lag.to_string()]);
    }
    format!("{facts}\n{servers}")
}

fn update(changes: &[(String, String)]) -> Result<UpdateSettingsRequest> {
    let descriptor = descriptor::<Settings>();
    let mut settings = DynamicMessage::new(descriptor.clone());
    let mut paths = Vec::new();
    for (key, text) in changes {
        let name = key.trim_prefix("scheduler.");
        let field =
            descriptor.fields().find(|field| field.name() == name || field.json_name() == name).with_context(|| {
                format!(
                    "unknown setting `{key}`; {}",
                    suggestion(name, descriptor.fields().map(|field| field.name().to_owned()))
                )
            })?;
        if !text.is_empty() {
            settings
                .try_set_field(&field, scalar::parse(&field, text).map_err(|problem| anyhow!("{key}: {problem}"))?)?;
        }
        paths.push(field.name().to_owned());
    }
    Ok(UpdateSettingsRequest {
        settings: Some(settings.transcode_to()?),
        update_mask: Some(FieldMask { paths }),
        ..Default::default()
    })
}
