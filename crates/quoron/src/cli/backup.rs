//! `backup`, `restore` and `cluster recover`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use prost::bytes::{Buf, Bytes};
use quoron_engine::recovery_mark;
use quoron_proto::DEFAULT_PORT;
use quoron_proto::internal::RaftPeer;
use quoron_proto::v1::backup_service_client::BackupServiceClient;
use quoron_proto::v1::{CreateBackupRequest, CreateBackupResponse};
use quoron_store::Refounded;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tonic::Streaming;

use super::print;
use super::session::Session;
use crate::config::{self, Environment, ServeArgs};

#[derive(Args)]
pub struct Backup {
    /// Where to write it, or - for standard output
    file: PathBuf,
}

impl Backup {
    pub async fn execute(self, session: &Session) -> Result<()> {
        if self.file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "a backup is binary: name a file, or redirect the output");
            return download(session, print::bytes).await.map(drop);
        }
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // Leaving by this way removes the temporary file.
        let bytes = tokio::select! {
            saved = save(session, &self.file) => saved?,
            _ = terminate.recv() => bail!("terminated; no backup was written"),
            _ = interrupt.recv() => bail!("interrupted; no backup was written"),
        };
        if session.json() {
            print::json(&json!({"file": self.file.to_string_lossy(), "bytes": bytes}))
        } else {
            print::text(&format!("Wrote and verified {} ({})", self.file.display(), print::count(bytes, "byte")))
        }
    }
}

async fn save(session: &Session, given: &Path) -> Result<u64> {
    let failure = format!("cannot write {}", given.display());
    // A rename would replace a link or a device, and not write to it.
    let path = fs::canonicalize(given).or_else(|_| std::path::absolute(given)).context(failure.clone())?;
    ensure!(path.is_file() || !path.exists(), "{} is not a regular file; - means standard output", given.display());
    let folder = path.parent().unwrap_or(&path);
    // A temporary file has mode 0600 from the start.
    let partial = NamedTempFile::with_prefix_in(".quoron-backup-", folder).context(failure.clone())?;
    let (mut file, write_failure) = (partial.as_file().try_clone()?, failure.clone());
    let bytes = download(session, move |data| file.write_all(data).with_context(|| write_failure.clone())).await?;
    let keep = || {
        partial.as_file().sync_all()?;
        partial.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    keep().context(failure)?;
    Ok(bytes)
}

/// Hands a backup to `write`, checks it on the way, and returns its size.
async fn download(session: &Session, write: impl FnMut(&[u8]) -> Result<()> + Send + 'static) -> Result<u64> {
    let open = |connection| async { BackupServiceClient::new(connection).create_backup(CreateBackupRequest {}).await };
    let stream = session.client()?.open(open).await?;
    let mut download = Download { stream, write, unread: Bytes::new(), received: 0, progress: print::Progress::new() };
    // On a thread of its own, so that a slow disk or pipe does not keep the connection from answering pings.
    let verify = move || {
        let verified = quoron_store::verify_backup(&mut download, Path::new("what the server sent"));
        match verified {
            Err(quoron_store::Error::Io { cause, .. }) => Err(cause.downcast::<Failure>()?.0),
            verified => Ok(verified.map(|()| download.received)?),
        }
    };
    tokio::task::spawn_blocking(verify).await?
}

/// Carries an error through [`Read`] unchanged.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failure(anyhow::Error);

struct Download<W> {
    stream: Streaming<CreateBackupResponse>,
    write: W,
    unread: Bytes,
    received: u64,
    progress: print::Progress,
}

impl<W: FnMut(&[u8]) -> Result<()>> Download<W> {
    fn fetch(&mut self) -> Result<()> {
        while self.unread.is_empty() {
            let piece = Handle::current().block_on(self.stream.message());
            let Some(piece) = piece.map_err(quoron_client::Error::Refused).context("the backup failed")? else { break };
            (self.write)(&piece.data)?;
            self.received += piece.data.len() as u64;
            self.progress.show(format_args!("{} of {} MiB", self.received >> 20, piece.total_bytes >> 20));
            self.unread = piece.data;
        }
        Ok(())
    }
}

impl<W: FnMut(&[u8]) -> Result<()>> Read for Download<W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fetch().map_err(|error| io::Error::other(Failure(error)))?;
        (&mut self.unread).reader().read(buffer)
    }
}

#[derive(Args)]
pub struct Restore {
    /// What `quoron backup` wrote
    file: PathBuf,
    /// The server's name in the new cluster [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// If the data folder holds a cluster, move that state aside
    #[arg(long)]
    force: bool,
}

impl Restore {
    pub fn execute(self, session: &Session) -> Result<()> {
        ensure!(self.file != Path::new("-"), "a backup is read twice, so it must be a file: save it first");
        let (name, data_dir) = place(self.name, session)?;
        // The server puts its real address here when it starts.
        let server = RaftPeer { name, address: format!("127.0.0.1:{DEFAULT_PORT}") };
        report(&quoron_store::restore(&self.file, &data_dir, server, recovery_mark(), self.force)?, &data_dir, session)
    }
}

pub fn recover(session: &Session) -> Result<()> {
    let (_, data_dir) = place(None, session)?;
    report(&quoron_store::recover(&data_dir, recovery_mark())?, &data_dir, session)
}

fn place(name: Option<String>, session: &Session) -> Result<(String, PathBuf)> {
    let args = ServeArgs { name, locations: session.locations.clone(), ..ServeArgs::default() };
    config::name_and_data_dir(&args, &Environment::current())
}

fn report(Refounded { cluster_id, name, replaced }: &Refounded, data_dir: &Path, session: &Session) -> Result<()> {
    let (folder, replaced) = (data_dir.to_string_lossy(), replaced.as_deref().map(Path::to_string_lossy));
    if session.json() {
        return print::json(&json!({"clusterId": cluster_id, "name": name, "dataDir": folder, "replaced": replaced}));
    }
    let kept = replaced.map_or_default(|path| format!("Its former state is kept in {path}.\n"));
    print::text(&format!(
        "{folder} now holds the new cluster {cluster_id}, with {name} as its only server.\n{kept}\n\
         Next:\n\
         1. Make sure that the old cluster's servers stay stopped.\n\
         2. Start this one with its usual secret and address, but without --peers or --join: \
         quoron serve --name {name} --data-dir {folder} ...\n\
         3. Start the others on empty data folders, with --join and this server's address.\n\
         4. The cluster is paused. Look at the uncertain runs with `quoron runs TASK`, then `quoron resume`."
    ))
}
