//! Each kind of damage to a data folder, and what comes of it.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use openraft::storage::RaftLogStorage;
use prost::Message;
use quoron_proto::internal::StoreIdentity;
use quoron_store::types::{LogId, leader_of};
use quoron_store::{FORMAT_VERSION, Part};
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

fn last_log_file(folder: &TempDir) -> PathBuf {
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

/// Where each record of a log file lies.
fn records(content: &[u8]) -> Vec<Range<usize>> {
    let record_at = |start: usize| {
        let length = u32::from_be_bytes(*content[start..].first_chunk()?) as usize;
        (length > 0).then_some(start..start + length + 12)
    };
    std::iter::successors(record_at(0), |record| record_at(record.end)).collect()
}

/// As a crash leaves it: no seal, and a log that ends in one write of three entries.
async fn crashed() -> TempDir {
    let folder = filled().await;
    let driver = Driver::open(folder.path()).await.unwrap();
    driver
        .commit_at_once([b"xx", b"yy", b"zz"].into_iter().flat_map(|key| Part::split(0, vec![put(key, "value")])))
        .await;
    drop(driver);
    edit(&last_log_file(&folder), |bytes| bytes.truncate(records(bytes).pop().unwrap().start));
    folder
}

#[tokio::test]
async fn a_torn_tail_is_cut() {
    let tears: [(Damage, u8); 7] = [
        (|bytes| bytes.truncate(bytes.len() - 5), 2),
        (|bytes| bytes.iter_mut().rev().take(30).for_each(|byte| *byte = 0), 2),
        (|bytes| *bytes.last_mut().unwrap() ^= 1, 2),
        (|bytes| bytes.extend([0; 4096]), 3),
        (|bytes| bytes.extend([0xA5; 100]), 3),
        (|bytes| bytes.extend(vec![0xFF; 1 << 20]), 3),
        // The end of the write reached the disk, and its start did not.
        (
            |bytes| {
                let first = records(bytes).into_iter().nth_back(2).unwrap();
                bytes[first].fill(0);
            },
            0,
        ),
    ];
    for (tear, kept) in tears {
        let folder = crashed().await;
        edit(&last_log_file(&folder), tear);
        let driver = Driver::open(folder.path()).await.unwrap();
        driver.propose(vec![put(b"next", "value")]).await;
        drop(driver);
        assert_eq!(Driver::open(folder.path()).await.unwrap().content().len(), usize::from(KEYS + kept) + 1);
    }
}

#[tokio::test]
async fn a_truncation_is_on_the_disk_when_it_returns() {
    let (folder, copy) = (filled().await, tempdir().unwrap());
    let driver = Driver::open(folder.path()).await.unwrap();
    let kept = LogId::new(leader_of(1), u64::from(KEYS) - 3);
    driver.store.log().truncate_after(Some(kept)).await.unwrap();
    for (path, content) in files(folder.path()) {
        let path = copy.path().join(path.strip_prefix(folder.path()).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
    }
    let crashed = Driver::open(copy.path()).await.unwrap();
    assert_eq!(crashed.store.log().get_log_state().await.unwrap().last_log_id, Some(kept));
}

#[tokio::test]
async fn a_file_that_was_only_begun_is_removed() {
    let folder = crashed().await;
    let end = fs::metadata(last_log_file(&folder)).unwrap().len();
    fs::write(folder.path().join(format!("raft/{end:020}.log")), [0, 0, 0, 9, 1]).unwrap();
    assert_eq!(Driver::open(folder.path()).await.unwrap().content().len(), usize::from(KEYS) + 3);
    assert_eq!(files(&folder.path().join("raft")).len(), 1);
}

#[tokio::test]
async fn a_missing_file_of_the_log_is_refused() {
    for (missing, words) in [(0, "the oldest file of the Raft log is missing"), (1, "the file before it is missing")] {
        let folder = tempdir().unwrap();
        let driver = Driver::open(folder.path()).await.unwrap();
        driver.propose((0..17).map(|key| put(&[key], vec![key; 1 << 20])).collect()).await;
        drop(driver);
        fs::remove_file(files(&folder.path().join("raft")).into_keys().nth(missing).unwrap()).unwrap();
        assert!(refusal(folder.path()).await.contains(words));
    }
}

#[tokio::test]
async fn after_a_clean_stop_damage_to_any_entry_is_refused_and_left_alone() {
    let folder = filled().await;
    let chunk = last_log_file(&folder);
    let intact = fs::read(&chunk).unwrap();
    // More than a whole record, so that each length and checksum gets its turn.
    let end = records(&intact).pop().unwrap().start;
    for offset in (0..20).chain(end - 150..end) {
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
