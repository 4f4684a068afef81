//! Snapshots, and proposals of several parts.

use futures::FutureExt;
use openraft::RaftSnapshotBuilder;
use openraft::storage::RaftStateMachine;
use quoron_store::{ENTRY_BYTES, Part, ProposalId};
use tempfile::tempdir;

use crate::harness::{Driver, SNAPSHOT_AFTER_ENTRIES, files, put};

fn three_parts() -> [Part; 3] {
    let changes = (0..3).map(|key| put(&[key], vec![key; ENTRY_BYTES * 2 / 3])).collect();
    Part::split(7, changes).collect::<Vec<_>>().try_into().unwrap()
}

#[tokio::test]
async fn staged_parts_survive_a_snapshot_and_a_restart_and_appear_together() {
    let folder = tempdir().unwrap();
    let [first, second, last] = three_parts();
    let driver = Driver::open(folder.path()).await.unwrap();
    driver.commit(Some(first)).await;
    driver.compact().await;
    driver.commit(Some(second)).await;
    driver.store.close().unwrap();

    let driver = Driver::open(folder.path()).await.unwrap();
    assert!(driver.content().is_empty() && driver.memory.proposals.lock().is_empty());
    driver.commit(Some(last)).await;
    assert_eq!(driver.content().len(), 3);
    assert_eq!(*driver.memory.proposals.lock(), [ProposalId { term: 1, sequence: 7 }]);
}

#[tokio::test]
async fn abandoned_parts_are_discarded() {
    let folder = tempdir().unwrap();
    let [first, ..] = three_parts();
    let mut driver = Driver::open(folder.path()).await.unwrap();
    driver.commit(Some(first.clone())).await;
    driver.propose(vec![put(b"small", "value")]).await;
    driver.commit(Some(first)).await;
    driver.term += 1;
    driver.commit(None).await;
    driver.compact().await;
    assert_eq!(driver.content(), [("small".into(), "value".into())]);
    assert!(files(&folder.path().join("snapshots")).values().map(Vec::len).sum::<usize>() < 1000);
}

#[tokio::test]
async fn a_snapshot_shows_one_moment_and_replaces_all_of_another_store() {
    let (folder, other_folder) = (tempdir().unwrap(), tempdir().unwrap());
    let driver = Driver::open(folder.path()).await.unwrap();
    driver.propose(vec![put(b"warm", "before"), put(b"\x90cold", "before")]).await;
    let before = driver.content();
    let mut builder = driver.store.machine().get_snapshot_builder().await;
    // Large enough that it would go to sled at once.
    driver.propose(vec![put(b"warm", "after"), put(b"later", vec![0; 9 << 20])]).await;
    assert_eq!(driver.store.reader().get(b"warm").unwrap().unwrap(), "after");
    let snapshot = builder.build_snapshot().await.unwrap();

    let other = Driver::open(other_folder.path()).await.unwrap();
    other.propose(vec![put(b"stale", "value"), put(b"\xFEstale", "value")]).await;
    other.store.machine().install_snapshot(&snapshot.meta, snapshot.snapshot).await.unwrap();
    assert_eq!(other.content(), before);
    assert_eq!(*other.memory.warm.lock(), [("warm".into(), "before".into())].into());
}

#[tokio::test]
async fn a_proposal_larger_than_the_buffer_does_not_stall_the_next() {
    let folder = tempdir().unwrap();
    let driver = Driver::open(folder.path()).await.unwrap();
    // Keeps everything out of sled for as long as it lives.
    let _builder = driver.store.machine().get_snapshot_builder().await;
    driver.propose((0..17).map(|key| put(&[key], vec![key; 4 << 20])).collect()).await;
    let next = driver.propose(vec![put(b"next", "value")]);
    tokio::time::timeout(std::time::Duration::from_secs(60), next).await.unwrap();
    assert_eq!(driver.store.reader().get(b"next").unwrap().unwrap(), "value");
}

#[tokio::test]
async fn compaction_is_due_by_entries_and_by_bytes() {
    let folder = tempdir().unwrap();
    let driver = Driver::open(folder.path()).await.unwrap();
    let is_due = || driver.store.snapshot_due().now_or_never().is_some();
    for _ in 0..SNAPSHOT_AFTER_ENTRIES {
        assert!(!is_due());
        driver.commit(None).await;
    }
    assert!(is_due());
    driver.compact().await;
    for _ in 0..8 {
        assert!(!is_due());
        driver.propose(vec![put(b"key", vec![1; 4 << 20])]).await;
    }
    assert!(is_due());
    driver.compact().await;
    driver.store.close().unwrap();
    assert!(files(&folder.path().join("raft")).values().map(Vec::len).sum::<usize>() < ENTRY_BYTES);
}
