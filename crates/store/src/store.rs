//! Opens a data folder, recovering what it must, and closes it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use quoron_proto::internal::{RaftFounding, StoreIdentity, StoreSeal};
use tokio::sync::Notify;

use crate::error::{At, Error, closed, if_present};
use crate::folder::{self, Folder};
use crate::machine::{Core, Progress};
use crate::snapshot::Snapshots;
use crate::state::State;
use crate::types::{Position, Proto};
use crate::{Log, Machine, Observer, Reader, SnapshotFile, seal};

/// One server's data folder. Dropped without [`Store::close`], it is left as after a crash.
pub struct Store {
    folder: Folder,
    identity: Mutex<StoreIdentity>,
    log: Log,
    pub(crate) core: Arc<Core>,
    rebuilt: bool,
    /// `None` once closed.
    lock: Mutex<Option<File>>,
}

impl Store {
    /// Blocks until `observer` has been reset to the stored state. openraft replays the log from there.
    pub fn open(path: &Path, observer: Arc<dyn Observer>, snapshot_after_entries: u64) -> Result<Store, Error> {
        let (folder, lock) = Folder::lock(path)?;
        Store::open_locked(folder, lock, observer, snapshot_after_entries)
    }

    pub(crate) fn open_locked(
        folder: Folder,
        lock: File,
        observer: Arc<dyn Observer>,
        snapshot_after_entries: u64,
    ) -> Result<Store, Error> {
        let known = folder.load_identity()?;
        let is_new = known.is_none();
        // A server that lost its log has forgotten its votes, and must never run under the same id again.
        let log = Log::open(&folder.log, !is_new)?;
        let snapshots = Arc::new(Snapshots::open(&folder.snapshots)?);
        let identity = known.map_or_else(|| draw_identity(&folder, &log, &snapshots), Ok)?;
        let snapshot_check = snapshots.adopt().at(&snapshots.path);
        if let Err(error) = &snapshot_check {
            tracing::warn!(%error, "ignoring the snapshot");
        }

        let open_state = |progress| {
            let core = Core {
                state: State::open(&folder.state)?,
                snapshots: snapshots.clone(),
                observer: observer.clone(),
                progress: Mutex::new(progress),
                snapshot_after_entries,
                snapshot_due: Notify::new(),
            };
            io::Result::Ok(core)
        };
        let reopened = seal::take(&folder.state, identity.server_id)
            .and_then(sealed_progress)
            .and_then(open_state)
            .and_then(|core| load(core, None));
        let rebuilt = reopened.is_err();
        let core = reopened.or_else(|reason| {
            let snapshot = snapshots.current().at(&snapshots.path)?;
            let reaches = snapshot.as_ref().and_then(|snapshot| snapshot.meta.last_log_id);
            if reaches < log.purged().at(&folder.log)? {
                snapshot_check?;
                return Err(Error::damaged(&snapshots.path, "it is missing or too old, and the log starts after it"));
            }
            if !is_new {
                tracing::info!(folder = %folder.state.display(), %reason, "rebuilding the state from snapshot and log");
            }
            if_present(fs::remove_dir_all(&folder.state)).at(&folder.state)?;
            folder::create(&folder.state)?;
            let snapshot = snapshot.map(|snapshot| snapshot.snapshot);
            open_state(Progress::default()).and_then(|core| load(core, snapshot)).at(&folder.state)
        })?;
        let (identity, lock) = (Mutex::new(identity), Mutex::new(Some(lock)));
        Ok(Store { folder, identity, log, core: Arc::new(core), rebuilt, lock })
    }

    pub fn log(&self) -> Log {
        self.log.clone()
    }

    pub fn machine(&self) -> Machine {
        Machine(self.core.clone())
    }

    pub fn reader(&self) -> Reader {
        Reader(self.core.state.clone())
    }

    /// Whether sled was started afresh when the store was opened.
    pub fn was_rebuilt(&self) -> bool {
        self.rebuilt
    }

    /// Drawn at random with the data folder.
    pub fn server_id(&self) -> u64 {
        self.identity.lock().server_id
    }

    pub fn founding(&self) -> Option<RaftFounding> {
        self.identity.lock().founding.clone()
    }

    /// Binds the folder to a cluster, durably. It blocks.
    pub fn save_founding(&self, founding: RaftFounding) -> Result<(), Error> {
        let lock = self.lock.lock();
        lock.as_ref().ok_or_else(closed).at(&self.folder.identity)?;
        let identity = StoreIdentity { founding: Some(founding), ..self.identity.lock().clone() };
        self.folder.save_identity(&identity)?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// An empty file for a snapshot from the leader. It is removed unless it gets installed.
    pub fn create_snapshot_file(&self) -> io::Result<SnapshotFile> {
        self.core.snapshots.create()
    }

    /// Resolves when the log has grown enough to be compacted.
    pub async fn snapshot_due(&self) {
        self.core.snapshot_due.notified().await;
    }

    /// Resolves, with the cause, when the state can no longer be trusted. The next start rebuilds it.
    pub async fn failed(&self) -> String {
        let mut failure = self.core.state.failure.subscribe();
        failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }

    /// Closes everything and releases the folder, so that the next start can use sled as it is. It blocks.
    pub fn close(&self) -> Result<(), Error> {
        let mut open = self.lock.lock();
        let Some(_lock) = open.take() else { return Ok(()) };
        let progress = self.core.progress.lock();
        let (log, state) = (self.log.close(), self.core.state.close());
        log.at(&self.folder.log)?;
        state.at(&self.folder.state)?;
        if !progress.staged.0.is_empty() {
            // sled lacks the staged parts. A rebuild finds them in the snapshot and the log.
            return Ok(());
        }
        let seal = StoreSeal {
            server_id: self.server_id(),
            position: Some(progress.position.to_proto()),
            entries_since_snapshot: progress.entries_since_snapshot,
            bytes_since_snapshot: progress.bytes_since_snapshot,
            ..StoreSeal::default()
        };
        seal::write(&self.folder.state, seal).at(&self.folder.state)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Their threads must end before the lock goes. Without a seal, their errors no longer matter.
        let _ = (self.log.close(), self.core.state.close());
    }
}

fn draw_identity(folder: &Folder, log: &Log, snapshots: &Snapshots) -> Result<StoreIdentity, Error> {
    if !log.is_untouched().at(&folder.log)? || snapshots.path.exists() || seal::exists(&folder.state) {
        return Err(Error::damaged(&folder.identity, "it is missing, although the folder holds data"));
    }
    let identity = folder::draw_identity();
    folder.save_identity(&identity)?;
    Ok(identity)
}

fn sealed_progress(seal: StoreSeal) -> io::Result<Progress> {
    Ok(Progress {
        position: Position::required(seal.position)?,
        entries_since_snapshot: seal.entries_since_snapshot,
        bytes_since_snapshot: seal.bytes_since_snapshot,
        ..Progress::default()
    })
}

/// Shows the observer the state, after filling it from `snapshot` if there is one.
fn load(core: Core, snapshot: Option<SnapshotFile>) -> io::Result<Core> {
    let loaded = snapshot.map_or_else(|| core.reset_observer(), |snapshot| core.restore(&snapshot));
    loaded.inspect_err(|_| drop(core.state.close()))?;
    Ok(core)
}
