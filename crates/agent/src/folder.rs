//! The agent's data folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Error;

/// The time that an earlier agent's watchdog gets to end that agent's steps.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_millis(5);

pub struct Folder {
    /// Locked for as long as any process has a copy of it.
    pub lock: File,
    pub instance: String,
}

impl Folder {
    pub async fn open(path: &Path) -> Result<Self, Error> {
        create_private(path)?;
        let lock = lock(path).await?;
        let instance_path = path.join("instance");
        let instance = match fs::read_to_string(&instance_path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let instance = random_id();
                write_durably(&instance_path, instance.as_bytes())?;
                instance
            }
            read => read.map_err(Error::file(&instance_path))?.trim().to_owned(),
        };
        Ok(Self { lock, instance })
    }
}

async fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join("agent.lock");
    let file = File::create(&path).map_err(Error::file(&path))?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_WAIT => tokio::time::sleep(LOCK_RETRY).await,
            Err(TryLockError::WouldBlock) => return Err(Error::FolderInUse(folder.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(Error::File { path, cause }),
        }
    }
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn create_private(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file(path))
}

/// After a power cut the file is whole or absent.
pub fn write_durably(path: &Path, content: &[u8]) -> Result<(), Error> {
    let write = || {
        let unfinished = path.with_file_name("unfinished");
        let mut file = File::create(&unfinished)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(unfinished, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().map_err(Error::file(path))
}
