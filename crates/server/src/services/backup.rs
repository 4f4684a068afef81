//! `BackupService`.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use quoron_engine::{Reason, Refusal};
use quoron_proto::v1::backup_service_server::BackupService;
use quoron_proto::v1::{CreateBackupRequest, CreateBackupResponse};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status};

use super::Reply;
use crate::core::{Core, off_thread};

const PIECE_BYTES: u64 = 256 << 10;

pub struct Backups {
    core: Arc<Core>,
    /// Copies are written one at a time, so that they do not crowd the log's syncs out.
    writing: Arc<Mutex<()>>,
}

impl Backups {
    pub fn new(core: Arc<Core>) -> Self {
        Self { core, writing: Arc::default() }
    }
}

#[tonic::async_trait]
impl BackupService for Backups {
    type CreateBackupStream = BoxStream<'static, Result<CreateBackupResponse, Status>>;

    async fn create_backup(&self, _: Request<CreateBackupRequest>) -> Reply<Self::CreateBackupStream> {
        self.core.read().await?;
        let (consensus, writing) = (self.core.consensus.clone(), self.writing.clone());
        // Inside the stream, as a large copy takes longer than a client waits for a call to open.
        let copy = stream::once(async move {
            let turn = writing.lock_owned().await;
            let write = move || {
                let _turn = turn;
                consensus.backup().map_err(failed)
            };
            off_thread(write)
                .await
                .map(|file| stream::try_unfold(file, |file| off_thread(|| piece(file).map_err(failed))))
        });
        Ok(Response::new(copy.try_flatten().boxed()))
    }
}

fn piece(file: File) -> io::Result<Option<(CreateBackupResponse, File)>> {
    let mut data = Vec::with_capacity(PIECE_BYTES as usize);
    let length = (&file).take(PIECE_BYTES).read_to_end(&mut data)?;
    let piece = CreateBackupResponse { data: data.into(), total_bytes: file.metadata()?.len() };
    Ok((length > 0).then_some((piece, file)))
}

fn failed(cause: io::Error) -> Refusal {
    Refusal::new(Reason::StorageFailed, format!("the leader cannot make a backup in its data folder: {cause}"))
}
