//! Makes a new cluster of one server out of a backup, or out of what a survivor holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, StoredMembership};
use quoron_proto::internal::change::Action;
use quoron_proto::internal::{Change, RaftFounding, RaftPeer, RaftVote, StoreIdentity};

use crate::error::{At, Error, invalid};
use crate::folder::{self, Folder};
use crate::layer::Layer;
use crate::proposal::Staged;
use crate::snapshot::Snapshots;
use crate::types::{Entry, LogId, Membership, Position, Proto, Vote, leader_of};
use crate::view::View;
use crate::{Log, Observer, Part, ProposalId, Store, backup, replacement, verify_backup};

type Pair = (Bytes, Bytes);

/// The outcome of [`restore`] and [`recover`].
#[derive(Debug)]
pub struct Refounded {
    pub cluster_id: String,
    /// The name of the only server.
    pub name: String,
    /// Where the folder's former state now lies. That is a data folder in its own right.
    pub replaced: Option<PathBuf>,
}

/// Fills a data folder from a backup, plus the pair `mark`. Only with `force` may the folder hold a state already.
pub fn restore(file: &Path, data_dir: &Path, server: RaftPeer, mark: Pair, force: bool) -> Result<Refounded, Error> {
    let mut input = BufReader::new(File::open(file).at(file)?);
    verify_backup(&mut input, file)?;
    input.rewind().at(file)?;
    let (folder, _lock) = Folder::lock(data_dir)?;
    if folder.holds_state() && !force {
        return Err(Error::Occupied(data_dir.to_owned()));
    }
    let (last, pairs) = backup::read(input, file)?;
    refound(&folder, server, last, mark, |snapshots, position| publish(snapshots, position, pairs))
}

/// Replaces a survivor's state by all that its snapshot and log hold, plus the pair `mark`.
pub fn recover(data_dir: &Path, mark: Pair) -> Result<Refounded, Error> {
    let vacant = || Error::Vacant(data_dir.to_owned());
    if !data_dir.is_dir() {
        return Err(vacant());
    }
    let (folder, lock) = Folder::lock(data_dir)?;
    if !folder.holds_state() {
        return Err(vacant());
    }
    // The lock lasts as long as either handle.
    let store = Store::open_locked(folder.clone(), lock.try_clone().at(data_dir)?, Arc::new(Unobserved), u64::MAX)?;
    let surviving = whole_state(&store).at(&folder.log).and_then(|(view, position)| {
        let server = position.last_membership.get_node(&store.server_id()).cloned();
        let server = server.or_else(|| store.founding()?.servers.remove(&store.server_id()));
        let vote = futures::executor::block_on(store.log().read_vote()).at(&folder.log)?;
        let (server, last) = server.zip(position.last_log_id).ok_or_else(vacant)?;
        let term = vote.map_or(0, |vote| vote.leader_id.term).max(last.leader_id.term);
        Ok((view, server, LogId::new(leader_of(term), last.index)))
    });
    let refounded = surviving.and_then(|(view, server, last)| {
        refound(&folder, server, last, mark, |snapshots, position| {
            publish(snapshots, position, view.everything())?;
            drop(view);
            // Its files are about to move.
            store.close().map_err(io::Error::other)
        })
    });
    let closed = store.close();
    refounded.and_then(|refounded| closed.map(|()| refounded))
}

/// The state after the log's last entry. One that is not known to be committed may still have been acknowledged, so
/// it counts. It stays out of sled, which leaves the old state fit to rejoin its cluster.
fn whole_state(store: &Store) -> io::Result<(View, Position)> {
    let (core, log) = (&store.core, store.log());
    let (committed, mut applied) = (log.committed()?, core.progress.lock());
    let (mut reached, mut uncommitted) = (applied.clone(), Layer::default());
    loop {
        let entries = log.read_some(reached.position.last_log_id.next_index(), u64::MAX)?;
        if entries.is_empty() {
            break;
        }
        for entry in entries {
            let previous = reached.position.last_log_id;
            if entry.log_id.index != previous.next_index() || Some(entry.log_id) < previous {
                return Err(invalid(format!("entry {} does not follow the state", entry.log_id.index)));
            }
            if Some(entry.log_id) <= committed {
                core.state.guard(core.apply_entry(&mut applied, entry))?;
                reached = applied.clone();
            } else if let Some((_, changes)) = reached.advance(entry)? {
                changes.iter().for_each(|change| uncommitted.apply(change));
            }
        }
    }
    let mut view = core.state.view()?;
    view.layers.push(Arc::new(uncommitted));
    Ok((view, reached.position))
}

fn publish(
    snapshots: &Snapshots,
    position: &Position,
    pairs: impl Iterator<Item = io::Result<Pair>>,
) -> io::Result<()> {
    let mut snapshot = snapshots.create()?;
    snapshot.fill(position, Staged::default(), pairs, || Ok(()))?;
    snapshots.publish(position, &mut snapshot)
}

/// The new state is a snapshot in which `server` is the only member, and a log that holds the mark.
fn refound(
    folder: &Folder,
    server: RaftPeer,
    last: LogId,
    (key, value): Pair,
    write_snapshot: impl FnOnce(&Snapshots, &Position) -> io::Result<()>,
) -> Result<Refounded, Error> {
    let (identity, cluster_id) = (folder::draw_identity(), format!("{:016x}", fastrand::u64(..)));
    let (server_id, name) = (identity.server_id, server.name.clone());
    let servers = BTreeMap::from([(server_id, server)]);
    let replaced = replacement::replace(&folder.root, |new| {
        let membership = Membership::new(vec![BTreeSet::from([server_id])], servers.clone());
        let last_membership = StoredMembership::new(Some(last), membership.map_err(invalid).at(&new.root)?);
        let position = Position { last_log_id: Some(last), last_membership };
        write_snapshot(&Snapshots::open(&new.snapshots)?, &position).at(&new.snapshots)?;

        let term = last.leader_id.term.saturating_add(1);
        let vote = Vote::from_proto(RaftVote { term, server_id, committed: false }).at(&new.log)?;
        let part = Part::split(0, vec![Change { key, action: Some(Action::Put(value)) }]).next();
        let payload = part.map_or(EntryPayload::Blank, EntryPayload::Normal);
        let first = Entry { log_id: LogId::new(last.leader_id, last.index.saturating_add(1)), payload };
        let log = Log::open(&new.log, false)?;
        log.begin_after(last, first, vote).and_then(|()| log.close()).at(&new.log)?;
        File::open(&new.log).and_then(|folder| folder.sync_all()).at(&new.log)?;

        let founding = Some(RaftFounding { cluster_id: cluster_id.clone(), servers });
        new.save_identity(&StoreIdentity { founding, ..identity })
    })?;
    Ok(Refounded { cluster_id, name, replaced })
}

struct Unobserved;

impl Observer for Unobserved {
    fn reset(&self, _: &mut dyn Iterator<Item = io::Result<Pair>>) -> io::Result<()> {
        Ok(())
    }

    fn apply(&self, _: ProposalId, _: &[Change]) -> io::Result<()> {
        Ok(())
    }
}
