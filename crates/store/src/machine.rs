//! openraft's state machine: applies entries, and builds and installs snapshots.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use quoron_proto::internal::Change;
use quoron_proto::internal::change::Action;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::error::closed;
use crate::proposal::Staged;
use crate::snapshot::Snapshots;
use crate::state::State;
use crate::types::{Entry, LogId, Position, Snapshot, Types, entry_bytes};
use crate::view::View;
use crate::{FIRST_COLD_BYTE, Observer, ProposalId, RESERVED_BYTE, SnapshotFile};

/// Up to this much is applied on the calling task, which saves two thread hops. More could delay a heartbeat.
const INLINE_BYTES: usize = 64 << 10;
/// The log may always grow this far past the snapshot, and further when the snapshot itself is larger.
const LOG_BYTES: u64 = 32 << 20;

#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub position: Position,
    pub staged: Staged,
    pub entries_since_snapshot: u64,
    pub bytes_since_snapshot: u64,
}

impl Progress {
    /// Moves past an entry, and returns the proposal that it completes.
    pub fn advance(&mut self, entry: Entry) -> io::Result<Option<(ProposalId, Vec<Change>)>> {
        let term = entry.log_id.leader_id.term;
        if self.position.last_log_id.replace(entry.log_id).is_some_and(|previous| previous.leader_id.term != term) {
            // Their proposer no longer leads, so the rest will never come.
            self.staged = Staged::default();
        }
        self.entries_since_snapshot += 1;
        self.bytes_since_snapshot += entry_bytes(&entry) as u64;
        match entry.payload {
            EntryPayload::Blank => Ok(None),
            EntryPayload::Membership(membership) => {
                self.position.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                Ok(None)
            }
            EntryPayload::Normal(part) => {
                let id = ProposalId { term, sequence: part.0.sequence };
                Ok(self.staged.add(part.0)?.map(|changes| (id, changes)))
            }
        }
    }
}

pub(crate) struct Core {
    pub state: Arc<State>,
    pub snapshots: Arc<Snapshots>,
    pub observer: Arc<dyn Observer>,
    /// Held throughout a change to the state.
    pub progress: Mutex<Progress>,
    pub snapshot_after_entries: u64,
    pub snapshot_due: Notify,
}

impl Core {
    fn apply(&self, entries: Vec<EntryResponder<Types>>) -> io::Result<()> {
        let mut progress = self.progress.lock();
        for (entry, responder) in entries {
            self.state.guard(self.apply_entry(&mut progress, entry))?;
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        // A snapshot costs as much as the state is large, so both limits grow with it.
        let snapshot_bytes = self.snapshots.current_bytes();
        let entry_limit = self.snapshot_after_entries.saturating_mul(1 + snapshot_bytes / LOG_BYTES);
        if progress.entries_since_snapshot >= entry_limit
            || progress.bytes_since_snapshot >= snapshot_bytes.max(LOG_BYTES)
        {
            self.snapshot_due.notify_one();
        }
        Ok(())
    }

    pub fn apply_entry(&self, progress: &mut Progress, entry: Entry) -> io::Result<()> {
        let Some((id, changes)) = progress.advance(entry)? else { return Ok(()) };
        self.state.write(&changes)?;
        self.observer.apply(id, &changes)
    }

    /// Writes a view into a new file. `proceed` is asked before each frame.
    pub fn write_snapshot(
        &self,
        view: &View,
        position: &Position,
        staged: Staged,
        proceed: impl Fn() -> io::Result<()>,
    ) -> io::Result<SnapshotFile> {
        let mut snapshot = self.snapshots.create()?;
        let pairs = view.everything().map(|pair| self.state.guard(pair));
        snapshot.fill(position, staged, pairs, || if self.state.is_closing() { Err(closed()) } else { proceed() })?;
        Ok(snapshot)
    }

    /// Replaces the state by a snapshot's. After an error, part of it may be missing.
    pub fn restore(&self, snapshot: &SnapshotFile) -> io::Result<()> {
        let mut progress = self.progress.lock();
        let replacing = self.state.replacing.write();
        let everything = Action::DeleteUntil(Bytes::from_static(&[RESERVED_BYTE]));
        let loaded = self.state.write(&[Change { key: Bytes::new(), action: Some(everything) }]);
        let (position, staged) =
            self.state.guard(loaded.and_then(|()| snapshot.read(|puts| self.state.write(puts))))?;
        drop(replacing);
        *progress = Progress { position, staged, ..Progress::default() };
        self.reset_observer()
    }

    pub fn reset_observer(&self) -> io::Result<()> {
        let view = self.state.view()?;
        let pairs = view.pairs(&(&[][..]..&[FIRST_COLD_BYTE][..]), false);
        self.state.guard(self.observer.reset(&mut pairs.map(|pair| self.state.guard(pair))))
    }
}

/// The state machine of a [`Store`](crate::Store).
#[derive(Clone)]
pub struct Machine(pub(crate) Arc<Core>);

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let position = self.0.progress.lock().position.clone();
        Ok((position.last_log_id, position.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        let small = entries.iter().map(|(entry, _)| entry_bytes(entry)).sum::<usize>() <= INLINE_BYTES;
        let nothing_staged = self.0.progress.try_lock().is_some_and(|progress| progress.staged.0.is_empty());
        if small && nothing_staged && self.0.state.has_room() {
            return self.0.apply(entries);
        }
        let core = self.0.clone();
        spawn_blocking(move || core.apply(entries)).await?
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let mut progress = self.0.progress.lock();
        progress.entries_since_snapshot = 0;
        progress.bytes_since_snapshot = 0;
        let content = self.0.state.view().ok().map(|view| (view, progress.position.clone(), progress.staged.clone()));
        SnapshotBuilder { core: self.0.clone(), content }
    }

    async fn install_snapshot(&mut self, position: &Position, mut snapshot: SnapshotFile) -> io::Result<()> {
        let (core, position) = (self.0.clone(), position.clone());
        spawn_blocking(move || core.snapshots.publish(&position, &mut snapshot).and_then(|()| core.restore(&snapshot)))
            .await?
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.0.snapshots.current()
    }
}

/// Writes the state as it was when this was made, while later entries are applied.
pub struct SnapshotBuilder {
    core: Arc<Core>,
    content: Option<(View, Position, Staged)>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotFile;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (view, position, staged) = self.content.take().ok_or_else(closed)?;
        let core = self.core.clone();
        spawn_blocking(move || {
            let mut snapshot = core.write_snapshot(&view, &position, staged, || Ok(()))?;
            // The view lives until here, so that closing the store waits for the file.
            core.snapshots.publish(&position, &mut snapshot)?;
            Ok(Snapshot { meta: position, snapshot })
        })
        .await?
    }
}
