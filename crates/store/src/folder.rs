//! The data folder: its layout, its lock, and the identity that was drawn with it.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use quoron_proto::internal::StoreIdentity;

use crate::error::{At, Error};
use crate::{FORMAT_VERSION, frame, replacement};

/// What makes up a server's share of the cluster.
pub const PARTS: [&str; 4] = ["identity", "raft", "state", "snapshots"];

#[derive(Clone)]
pub struct Folder {
    pub root: PathBuf,
    pub identity: PathBuf,
    pub log: PathBuf,
    pub state: PathBuf,
    pub snapshots: PathBuf,
}

impl Folder {
    /// The folder is ours for as long as the returned file is open.
    pub fn lock(path: &Path) -> Result<(Folder, File), Error> {
        let root = std::path::absolute(path).at(path)?;
        create(&root)?;
        let lock = File::options().create(true).append(true).open(root.join("lock")).at(path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(path.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(cause).at(path),
        }
        replacement::settle(&root).at(path)?;
        Ok((Folder::under(root), lock))
    }

    pub fn under(root: PathBuf) -> Folder {
        let [identity, log, state, snapshots] = PARTS.map(|name| root.join(name));
        Folder { root, identity, log, state, snapshots }
    }

    pub fn holds_state(&self) -> bool {
        PARTS.iter().any(|name| self.root.join(name).exists())
    }

    pub fn load_identity(&self) -> Result<Option<StoreIdentity>, Error> {
        let identity = frame::load::<StoreIdentity>(&self.identity).at(&self.identity)?;
        identity.iter().try_for_each(|identity| check_version(&self.identity, identity.format_version))?;
        Ok(identity)
    }

    pub fn save_identity(&self, identity: &StoreIdentity) -> Result<(), Error> {
        frame::save(&self.identity, identity).at(&self.identity)
    }
}

pub fn draw_identity() -> StoreIdentity {
    StoreIdentity { format_version: FORMAT_VERSION, server_id: fastrand::u64(1..), founding: None }
}

pub fn check_version(path: &Path, version: u32) -> Result<(), Error> {
    if version > FORMAT_VERSION { Err(Error::NewerFormat { path: path.to_owned(), version }) } else { Ok(()) }
}

/// Creates a folder for its owner alone, as tasks may hold passwords.
pub fn create(path: &Path) -> Result<(), Error> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| frame::sync_parent(path)).at(path)
}
