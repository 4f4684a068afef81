use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::type_config::alias::EntryPayloadOf;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder};
use parking_lot::Mutex;
use quoron_proto::internal::Change;
use quoron_proto::internal::change::Action;
use quoron_store::types::{Entry, LogId, Types, leader_of};
use quoron_store::{Error, FIRST_COLD_BYTE, Observer, Part, ProposalId, Store};

pub const SNAPSHOT_AFTER_ENTRIES: u64 = 100;

#[derive(Default)]
pub struct Memory {
    pub warm: Mutex<BTreeMap<Bytes, Bytes>>,
    pub proposals: Mutex<Vec<ProposalId>>,
}

impl Observer for Memory {
    fn reset(&self, pairs: &mut dyn Iterator<Item = io::Result<(Bytes, Bytes)>>) -> io::Result<()> {
        *self.warm.lock() = pairs.collect::<io::Result<_>>()?;
        Ok(())
    }

    fn apply(&self, id: ProposalId, changes: &[Change]) -> io::Result<()> {
        self.proposals.lock().push(id);
        let warm = changes.iter().filter(|change| change.key[0] < FIRST_COLD_BYTE);
        warm.for_each(|change| apply_to_map(&mut self.warm.lock(), change));
        Ok(())
    }
}

pub fn apply_to_map(map: &mut BTreeMap<Bytes, Bytes>, change: &Change) {
    match change.action.as_ref().unwrap() {
        Action::Put(value) => drop(map.insert(change.key.clone(), value.clone())),
        Action::Delete(_) => drop(map.remove(&change.key)),
        Action::DeleteUntil(end) => map.retain(|key, _| !(&change.key..end).contains(&key)),
    }
}

pub fn put(key: &[u8], value: impl Into<Bytes>) -> Change {
    Change { key: Bytes::copy_from_slice(key), action: Some(Action::Put(value.into())) }
}

/// Drives a store as Raft would.
pub struct Driver {
    pub store: Store,
    pub memory: Arc<Memory>,
    pub term: u64,
}

impl Driver {
    /// Opens the store and applies the rest of its log.
    pub async fn open(folder: &Path) -> Result<Driver, Error> {
        let memory = Arc::new(Memory::default());
        let driver = Driver { store: Store::open(folder, memory.clone(), SNAPSHOT_AFTER_ENTRIES)?, memory, term: 1 };
        let (applied, _) = driver.store.machine().applied_state().await.unwrap();
        driver.apply(driver.store.log().try_get_log_entries(applied.next_index()..).await.unwrap()).await;
        Ok(driver)
    }

    async fn apply(&self, entries: Vec<Entry>) {
        let entries = futures::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))));
        self.store.machine().apply(entries).await.unwrap();
    }

    pub async fn commit(&self, part: Option<Part>) {
        self.commit_payloads([part.map_or(EntryPayload::Blank, EntryPayload::Normal)]).await;
    }

    pub async fn commit_at_once(&self, parts: impl Iterator<Item = Part>) {
        self.commit_payloads(parts.map(EntryPayload::Normal)).await;
    }

    async fn commit_payloads(&self, payloads: impl IntoIterator<Item = EntryPayloadOf<Types>>) {
        let mut log = self.store.log();
        let first = log.get_log_state().await.unwrap().last_log_id.next_index();
        let entry = |(index, payload)| Entry { log_id: LogId::new(leader_of(self.term), index), payload };
        let entries: Vec<_> = (first..).zip(payloads).map(entry).collect();
        log.blocking_append(entries.clone()).await.unwrap();
        self.apply(entries).await;
    }

    pub async fn propose(&self, changes: Vec<Change>) {
        for part in Part::split(0, changes) {
            self.commit(Some(part)).await;
        }
    }

    pub async fn compact(&self) {
        let snapshot = self.store.machine().get_snapshot_builder().await.build_snapshot().await.unwrap();
        if let Some(last) = snapshot.meta.last_log_id {
            self.store.log().purge(last).await.unwrap();
        }
    }

    pub fn content(&self) -> Vec<(Bytes, Bytes)> {
        self.store.reader().scan(&[]..&[0xFF], false, usize::MAX).unwrap()
    }
}

/// Every file under `folder`, sorted by path.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

/// Changes a file in place.
pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut content = fs::read(path).unwrap();
    change(&mut content);
    fs::write(path, content).unwrap();
}
