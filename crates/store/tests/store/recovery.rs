//! Each kind of damage to a data folder, and what comes of it.

use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use quoron_proto::internal::StoreIdentity;
use quoron_store::FORMAT_VERSION;
use tempfile::{TempDir, tempdir};

use crate::harness::{Driver, edit, files, put};

const KEYS: u8 = 20;

type Damage = fn(&mut Vec<u8>);

fn flip_middle(content: &mut [u8]) {
    content[content.len() / 2] ^= 1;
}

/// A cleanly closed folder, with half of its keys in the snapshot and half in the log.
async fn filled() -> TempDir {
    let folder = tempdir().unwrap();
    let driver = Driver::open(folder.path()).await.unwrap();
    for key in 0..KEYS {
        if key == KEYS / 2 {
            driver.compact().await;
        }
        driver.propose(vec![put(&[key * 12], vec![key; 20])]).await;
    }
    driver.store.close().unwrap();
    folder
}

fn last_chunk(folder: &TempDir) -> PathBuf {
    files(&folder.path().join("raft")).into_keys().rfind(|path| path.extension().is_some()).unwrap()
}

async fn refusal(folder: &Path) -> String {
    Driver::open(folder).await.err().expect("the folder must be refused").to_string()
}

async fn assert_whole(folder: &TempDir, rebuilt: bool) {
    let driver = Driver::open(folder.path()).await.unwrap();
    assert_eq!((driver.content().len(), driver.store.was_rebuilt()), (KEYS.into(), rebuilt));
    assert_eq!(driver.memory.warm.lock().len(), 11);
}

#[tokio::test]
async fn sled_is_used_after_a_clean_stop_and_rebuilt_after_a_crash() {
    let folder = filled().await;
    assert_whole(&folder, false).await;
    assert_whole(&folder, true).await;
}

#[tokio::test]
async fn a_deleted_or_corrupted_sled_is_rebuilt() {
    let folder = filled().await;
    fs::remove_dir_all(folder.path().join("state")).unwrap();
    assert_whole(&folder, true).await;
    let damages: [Damage; 3] = [|bytes| flip_middle(bytes), |bytes| bytes.fill(0x5A), Vec::clear];
    for (file, damage) in ["db", "conf", "seal"].into_iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        let folder = filled().await;
        edit(&folder.path().join("state").join(file), damage);
        assert_whole(&folder, true).await;
    }
}

#[tokio::test]
async fn corruption_that_shows_on_a_read_fails_the_store_and_leads_to_a_rebuild() {
    let folder = tempdir().unwrap();
    let driver = Driver::open(folder.path()).await.unwrap();
    driver
        .propose((0..2000u16).map(|key| put(&[&[0x90], &key.to_be_bytes()[..]].concat(), vec![7; 200])).collect())
        .await;
    driver.store.close().unwrap();

    let driver = Driver::open(folder.path()).await.unwrap();
    edit(&folder.path().join("state/db"), |bytes| {
        bytes.iter_mut().filter(|byte| **byte == 7).for_each(|byte| *byte = 8)
    });
    assert!(driver.store.reader().scan(&[0x90]..&[0x91], false, usize::MAX).is_err());
    assert!(!driver.store.failed().await.is_empty());
    assert!(driver.store.close().is_err());

    let driver = Driver::open(folder.path()).await.unwrap();
    assert!(driver.store.was_rebuilt());
    assert_eq!(driver.content().iter().filter(|(_, value)| *value == vec![7; 200]).count(), 2000);
}

#[tokio::test]
async fn a_failed_write_to_sled_fails_the_store_which_still_closes() {
    let folder = filled().await;
    let driver = Driver::open(folder.path()).await.unwrap();
    fs::remove_dir_all(folder.path().join("state")).unwrap();
    // sled gives a value this large a file of its own.
    driver.propose(vec![put(b"large", vec![1; 9 << 20])]).await;
    assert!(driver.store.failed().await.contains("No such file"));
    assert!(driver.store.close().is_err());
    assert_eq!(Driver::open(folder.path()).await.unwrap().content().len(), usize::from(KEYS) + 1);
}

#[tokio::test]
async fn a_torn_tail_is_cut() {
    let tears: [(Damage, u8); 5] = [
        (|bytes| bytes.truncate(bytes.len() - 5), KEYS - 1),
        (|bytes| bytes.iter_mut().rev().take(30).for_each(|byte| *byte = 0), KEYS - 1),
        (|bytes| *bytes.last_mut().unwrap() ^= 1, KEYS - 1),
        (|bytes| bytes.extend([0; 4096]), KEYS),
        (|bytes| bytes.extend([0xA5; 100]), KEYS),
    ];
    for ((tear, kept), began_next_chunk) in tears.into_iter().flat_map(|tear| [(tear, false), (tear, true)]) {
        let folder = filled().await;
        fs::remove_dir_all(folder.path().join("state")).unwrap();
        edit(&last_chunk(&folder), tear);
        if began_next_chunk {
            fs::write(folder.path().join("raft/r-00_000_000_000_001_000_000.wal"), []).unwrap();
        }
        let driver = Driver::open(folder.path()).await.unwrap();
        driver.propose(vec![put(b"next", "value")]).await;
        drop(driver);
        assert_eq!(Driver::open(folder.path()).await.unwrap().content().len(), usize::from(kept) + 1);
    }
}

#[tokio::test]
async fn damage_before_a_valid_record_is_refused_and_left_alone() {
    let folder = filled().await;
    let chunk = last_chunk(&folder);
    let intact = fs::read(&chunk).unwrap();
    // More than a whole record, so that each type, length and checksum gets its turn.
    for offset in (0..20).chain(intact.len() - 300..intact.len() - 150) {
        let mut damaged = intact.clone();
        damaged[offset] ^= 0x41;
        fs::write(&chunk, &damaged).unwrap();
        let message = refusal(folder.path()).await;
        assert!(message.contains(chunk.to_str().unwrap()) && message.contains("valid ones follow"), "{message}");
        assert_eq!(fs::read(&chunk).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_damaged_snapshot_matters_only_when_sled_is_in_doubt_too() {
    let folder = filled().await;
    edit(&folder.path().join("snapshots/current"), |bytes| flip_middle(bytes));
    assert_whole(&folder, false).await;
    assert!(refusal(folder.path()).await.contains("snapshots/current is damaged"));
    fs::remove_file(folder.path().join("snapshots/current")).unwrap();
    assert!(refusal(folder.path()).await.contains("missing or too old"));
}

#[tokio::test]
async fn a_folder_without_its_log_or_identity_is_refused() {
    let folder = filled().await;
    fs::remove_dir_all(folder.path().join("raft")).unwrap();
    assert!(refusal(folder.path()).await.contains("the Raft log is missing"));
    let folder = filled().await;
    fs::remove_file(folder.path().join("identity")).unwrap();
    assert!(refusal(folder.path()).await.contains("identity is damaged: it is missing"));
}

#[tokio::test]
async fn a_newer_format_is_refused_and_nothing_changes() {
    let folder = filled().await;
    let body = StoreIdentity { format_version: FORMAT_VERSION + 1, ..StoreIdentity::default() }.encode_to_vec();
    let pieces = [&(body.len() as u32).to_be_bytes()[..], &body];
    let frame = pieces.map(|piece| [piece, &crc32fast::hash(piece).to_be_bytes()].concat()).concat();
    fs::write(folder.path().join("identity"), frame).unwrap();
    let before = files(folder.path());
    assert!(refusal(folder.path()).await.contains(&format!("has format version {}", FORMAT_VERSION + 1)));
    assert!(files(folder.path()) == before);
}

#[tokio::test]
async fn a_folder_in_use_is_refused() {
    let folder = filled().await;
    let first = Driver::open(folder.path()).await.unwrap();
    let expected = format!("the data folder {} is in use by another server", folder.path().display());
    assert_eq!(refusal(folder.path()).await, expected);
    first.store.close().unwrap();
    assert_whole(&folder, false).await;
}
