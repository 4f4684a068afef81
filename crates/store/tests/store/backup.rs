//! Backups, and new clusters made from them and from survivors.

use std::assert_matches;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use quoron_proto::internal::{RaftFounding, RaftPeer, SnapshotFrame, SnapshotHeader, snapshot_frame};
use quoron_store::{ENTRY_BYTES, Error, FORMAT_VERSION, Part, Refounded, recover, verify_backup};
use tempfile::TempDir;

use crate::harness::{Driver, Memory, files, put};

fn mark() -> (Bytes, Bytes) {
    ("mark".into(), "".into())
}

fn peer() -> RaftPeer {
    RaftPeer { name: "a".into(), address: "a:1".into() }
}

fn restore(root: &Path, force: bool) -> Result<Refounded, Error> {
    quoron_store::restore(&root.join("backup"), &root.join("data"), peer(), mark(), force)
}

async fn keys(folder: &Path) -> Vec<Bytes> {
    Driver::open(folder).await.unwrap().content().into_iter().map(|(key, _)| key).collect()
}

/// `backup` holds the key `early`. The store in `data` holds `late` too.
async fn backed_up() -> (TempDir, Driver) {
    let root = TempDir::new().unwrap();
    let driver = Driver::open(&root.path().join("data")).await.unwrap();
    let servers = BTreeMap::from([(driver.store.server_id(), peer())]);
    driver.store.save_founding(RaftFounding { cluster_id: "old".into(), servers }).unwrap();
    driver.propose(vec![put(b"early", "1")]).await;
    let mut backup = driver.store.backup().unwrap();
    driver.propose(vec![put(b"late", "2")]).await;
    io::copy(&mut backup, &mut fs::File::create(root.path().join("backup")).unwrap()).unwrap();
    (root, driver)
}

#[tokio::test]
async fn a_restore_needs_a_free_folder_and_keeps_what_it_replaces() {
    let (root, old) = backed_up().await;
    let old_id = old.store.server_id();
    assert_matches!(restore(root.path(), true), Err(Error::InUse(_)));
    drop(old);
    assert_matches!(restore(root.path(), false), Err(Error::Occupied(_)));

    let restored = restore(root.path(), true).unwrap();
    assert_eq!(keys(&restored.replaced.unwrap()).await, ["early", "late"]);
    assert_eq!(keys(&root.path().join("data")).await, ["early", "mark"]);
    let store = Driver::open(&root.path().join("data")).await.unwrap().store;
    assert_ne!(store.server_id(), old_id);
    assert_eq!(store.founding().unwrap().cluster_id, restored.cluster_id);
    let (_, membership) = store.machine().applied_state().await.unwrap();
    assert_eq!(Vec::from_iter(membership.voter_ids()), [store.server_id()]);
    drop(store);
    assert!(restore(root.path(), true).unwrap().replaced.unwrap().ends_with("replaced-2"));
}

#[tokio::test]
async fn every_cut_every_changed_byte_and_an_addition_is_refused() {
    let (root, _) = backed_up().await;
    let whole = fs::read(root.path().join("backup")).unwrap();
    let verify = |bytes: &[u8]| verify_backup(bytes, Path::new("file"));
    verify(&whole).unwrap();
    let mut damaged = vec![[&whole[..], b"\n"].concat(), vec![0xFF; 100], vec![0; 100]];
    for place in 0..whole.len() {
        let mut changed = whole.clone();
        changed[place] ^= 1;
        damaged.extend([changed, whole[..place].to_vec()]);
    }
    for bytes in damaged {
        assert!(matches!(verify(&bytes), Err(Error::BadBackup { .. })), "{bytes:?}");
    }
}

#[test]
fn another_kind_of_file_is_refused_as_such() {
    for bytes in [&b"\x1f\x8b\x08\0\0\0\0\0\0\x03"[..], b"tasks: [{name: a}]"] {
        let message = verify_backup(bytes, Path::new("file")).unwrap_err().to_string();
        assert!(message.contains("another kind of file") && message.contains("unpack"), "{message}");
    }
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let header = SnapshotHeader { format_version: FORMAT_VERSION + 1, position: None };
    let body = prost::Message::encode_to_vec(&SnapshotFrame { content: Some(snapshot_frame::Content::Header(header)) });
    let pieces = [&(body.len() as u32).to_be_bytes()[..], &body];
    let file = pieces.map(|piece| [piece, &crc32fast::hash(piece).to_be_bytes()].concat()).concat();
    assert_matches!(verify_backup(&file[..], Path::new("file")), Err(Error::NewerFormat { .. }));
}

#[tokio::test]
async fn a_crash_at_any_point_of_a_replacement_leaves_one_whole_state() {
    let moves = |data: &Path| -> Vec<(PathBuf, PathBuf)> {
        let (incoming, outgoing) = (data.join("incoming"), data.join("incoming/outgoing"));
        let mut moves = vec![(data.join("incoming-partial"), incoming.clone())];
        for part in ["identity", "raft", "state", "snapshots"] {
            moves.extend([(data.join(part), outgoing.join(part)), (incoming.join(part), data.join(part))]);
        }
        moves.push((outgoing, data.join("replaced-1")));
        moves
    };
    for done in 0..=moves(Path::new("")).len() {
        let (root, _) = backed_up().await;
        let data = root.path().join("data");
        restore(root.path(), true).unwrap();
        fs::create_dir(data.join("incoming")).unwrap();
        for (from, to) in moves(&data)[done..].iter().rev() {
            fs::rename(to, from).unwrap();
        }
        assert_eq!(keys(&data).await, ["early", if done == 0 { "late" } else { "mark" }], "after {done} moves");
        assert!(!data.join("incoming").exists() && !data.join("incoming-partial").exists());
        if done > 0 {
            assert_eq!(keys(&data.join("replaced-1")).await, ["early", "late"]);
        }
    }
}

#[tokio::test]
async fn recovery_counts_the_whole_log_but_no_unfinished_proposal() {
    let (root, driver) = backed_up().await;
    driver.compact().await;
    driver.propose(vec![put(b"committed", "3")]).await;
    let mut log = driver.store.log();
    let committed = log.get_log_state().await.unwrap().last_log_id;
    log.save_committed(committed).await.unwrap();
    let large = |keys: [&[u8]; 2]| Part::split(0, keys.map(|key| put(key, vec![0; ENTRY_BYTES])).into());
    for part in large([b"whole-1", b"whole-2"]).chain(large([b"half-1", b"half-2"]).take(1)) {
        driver.commit(Some(part)).await;
    }
    drop(driver);

    let data = root.path().join("data");
    let recovered = recover(&data, mark()).unwrap();
    assert_eq!(keys(&data).await, ["committed", "early", "late", "mark", "whole-1", "whole-2"]);
    assert_eq!(recovered.name, "a");
    let old = quoron_store::Store::open(&recovered.replaced.unwrap(), Arc::new(Memory::default()), 100).unwrap();
    assert_eq!(old.machine().applied_state().await.unwrap().0, committed);
}

#[test]
fn recovery_makes_nothing_out_of_nothing() {
    let root = TempDir::new().unwrap();
    assert_matches!(recover(&root.path().join("absent"), mark()), Err(Error::Vacant(_)));
    assert!(files(root.path()).is_empty());
    assert_matches!(recover(root.path(), mark()), Err(Error::Vacant(_)));
}

#[test]
fn a_full_disk_is_named_in_either_form_that_libraries_print() {
    let full = io::Error::from(rustix::io::Errno::NOSPC);
    for text in [format!("when writing: {full}"), format!("Io({full:?})")] {
        assert!(quoron_store::explain(text).starts_with("the disk is full"));
    }
    assert_eq!(quoron_store::explain("another cause"), "another cause");
}
