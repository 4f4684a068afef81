//! `import`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use chrono::Utc;
use clap::{Args, Subcommand};
use nix::unistd::{User, getuid};
use quoron_import::crontab::{self, Machine, Owner};
use quoron_import::{Options, dkron, kubernetes, pg_cron};
use quoron_proto::names::is_word_char;
use quoron_schedule::Zone;
use quoron_taskfile::Source;

use super::session::Session;
use super::{apply, print};

#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    scheduler: Scheduler,
    /// The zone of jobs that name none [default: this machine's; pg_cron's own; UTC for Kubernetes]
    #[arg(long, alias = "tz", global = true, value_name = "ZONE")]
    timezone: Option<String>,
    /// Run the tasks only on this agent
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// Put this before each task's name, as in web1/
    #[arg(long, global = true)]
    prefix: Option<String>,
}

#[derive(Subcommand)]
enum Scheduler {
    /// User and system crontabs
    Crontab {
        #[command(flatten)]
        files: Files,
        /// Each line names its user [default: for /etc/crontab and files in cron.d]
        #[arg(long, conflicts_with = "user")]
        system: bool,
        /// Whose crontab it is [default: the file's name in cron's spool, else you]
        #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        user: Option<String>,
    },
    /// The jobs of pg_cron in a live database
    #[command(alias = "pg_cron")]
    PgCron {
        /// The database that holds cron.job, as postgres://USER:PASSWORD@HOST/DATABASE
        #[arg(env = "QUORON_IMPORT_URL", hide_env_values = true)]
        url: String,
    },
    /// CronJob manifests, in YAML or JSON
    Kubernetes(Files),
    /// Dkron's JSON of one job or a list of them
    Dkron(Files),
}

#[derive(Args)]
struct Files {
    /// `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
}

impl Files {
    fn read(&self) -> Result<Vec<Source>> {
        self.files.iter().map(|path| apply::read(path)).collect()
    }

    /// A crontab's folder tells what kind it is, also when that is the working folder.
    fn read_with_folders(&self) -> Result<Vec<Source>> {
        let whole = |path: &PathBuf| if path == Path::new("-") { Ok(path.clone()) } else { std::path::absolute(path) };
        Files { files: self.files.iter().map(whole).collect::<Result<_, _>>()? }.read()
    }
}

impl Import {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (prefix, agent) = (self.prefix.unwrap_or_default(), self.agent.unwrap_or_default());
        ensure!(prefix.chars().all(is_word_char), "--prefix takes letters, digits, `_`, `-` and `/`");
        let options = &Options { prefix, agent, now: Utc::now() };
        let zone = self.timezone.as_deref().map(Zone::named).transpose()?.map(|zone| zone.name().to_owned());
        let import = match self.scheduler {
            Scheduler::Crontab { files, system, user } => {
                let owner = match user {
                    Some(user) => Owner::User(user),
                    None if system => Owner::System,
                    None => Owner::Unstated(User::from_uid(getuid())?.context("you have no name; give --user")?.name),
                };
                let timezone = &zone.map_or_else(machine_zone, Ok)?;
                let machine = Machine { timezone, is_user: &|name| account(name).is_some(), home: &home };
                crontab::import(&files.read_with_folders()?, &owner, &machine, options)
            }
            Scheduler::PgCron { url } => {
                let jobs = quoron_sql::read_cron_jobs(&url).await.map_err(Error::from_boxed)?;
                let zone = zone.map_or(jobs.timezone, Ok).and_then(|zone| match Zone::named(&zone) {
                    Ok(_) => Ok(zone),
                    Err(error) => Err(error.to_string()),
                });
                let zone = zone.map_err(|problem| anyhow!("cannot tell pg_cron's zone: {problem}; give --timezone"))?;
                Ok(pg_cron::import(&jobs.rows, &zone, jobs.is_partial, options))
            }
            Scheduler::Kubernetes(files) => kubernetes::import(&files.read()?, zone.as_deref(), options),
            Scheduler::Dkron(files) => dkron::import(&files.read()?, &zone.map_or_else(machine_zone, Ok)?, options),
        };
        let import = import.map_err(|problems| anyhow!("nothing was imported:\n{problems}"))?;
        import.report().iter().for_each(|line| print::note(line));
        let imported = import.tasks().count();
        // An empty list, applied with pruning, would delete the tasks of an earlier import.
        ensure!(imported > 0, "found no job that can be imported");
        print::note(&format!("Imported {imported} of {}.", print::count(import.jobs.len() as u64, "job")));
        if session.json() {
            print::list("tasks", &import.request().tasks)
        } else {
            print::bytes(import.file().as_bytes())
        }
    }
}

fn account(name: &str) -> Option<User> {
    User::from_name(name).ok().flatten()
}

fn home(user: &str) -> Option<String> {
    account(user).filter(|user| user.dir.is_dir())?.dir.into_os_string().into_string().ok()
}

fn machine_zone() -> Result<String> {
    let system = jiff::tz::TimeZone::try_system().ok();
    let name = system.as_ref().and_then(|zone| zone.iana_name());
    let zone = name.and_then(|name| Zone::named(name).ok());
    Ok(zone.context("cannot tell this machine's time zone; give --timezone")?.name().to_owned())
}
