//! Whatever is in the buffer, in sled or in a snapshot, the store reads like an ordered map.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quoron_proto::internal::change::Action;
use quoron_proto::internal::{Change, Delete};
use quoron_store::FIRST_COLD_BYTE;

use crate::harness::{Driver, apply_to_map, put};

const KEYS: std::ops::Range<u8> = FIRST_COLD_BYTE - 4..FIRST_COLD_BYTE + 12;

#[derive(Clone, Debug)]
enum Step {
    Propose(Vec<Change>),
    Compact,
    Restart { cleanly: bool },
}

fn change() -> impl Strategy<Value = Change> {
    let on = |key: u8, action| Change { key: vec![key].into(), action: Some(action) };
    prop_oneof![
        5 => (KEYS, any::<u8>()).prop_map(|(key, value)| put(&[key], vec![value])),
        1 => KEYS.prop_map(move |key| on(key, Action::Delete(Delete {}))),
        2 => (FIRST_COLD_BYTE..KEYS.end, 0..6u8)
            .prop_map(move |(key, width)| on(key, Action::DeleteUntil(vec![key + width - 1].into()))),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => prop::collection::vec(change(), 0..8).prop_map(Step::Propose),
        2 => Just(Step::Compact),
        1 => any::<bool>().prop_map(|cleanly| Step::Restart { cleanly }),
    ]
}

fn compare(driver: &Driver, model: &BTreeMap<Bytes, Bytes>, (start, end, limit): (u8, u8, usize)) {
    let reader = driver.store.reader();
    for key in KEYS {
        assert_eq!(reader.get(&[key]).unwrap().as_ref(), model.get(&[key][..]));
    }
    let mut expected: Vec<_> = model.clone().into_iter().collect();
    assert_eq!(driver.content(), expected);
    assert!(driver.memory.warm.lock().iter().eq(model.iter().filter(|(key, _)| key[0] < FIRST_COLD_BYTE)));
    expected.retain(|(key, _)| (start..end).contains(&key[0]));
    for reverse in [false, true] {
        assert_eq!(reader.scan(&[start]..&[end], reverse, limit).unwrap(), expected[..limit.min(expected.len())]);
        expected.reverse();
    }
}

async fn run(steps: Vec<(Step, (u8, u8, usize))>) {
    let folder = tempfile::tempdir().unwrap();
    let (mut driver, mut model) = (Driver::open(folder.path()).await.unwrap(), BTreeMap::new());
    for (step, scan) in steps {
        match step {
            Step::Propose(changes) => {
                changes.iter().for_each(|change| apply_to_map(&mut model, change));
                driver.propose(changes).await;
            }
            Step::Compact => driver.compact().await,
            Step::Restart { cleanly } => {
                if cleanly {
                    driver.store.close().unwrap();
                }
                drop(driver);
                driver = Driver::open(folder.path()).await.unwrap();
                assert_eq!(driver.store.was_rebuilt(), !cleanly);
            }
        }
        compare(&driver, &model, scan);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_match_a_map(steps in prop::collection::vec((step(), (KEYS, KEYS, 0..6usize)), 1..50)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(run(steps));
    }
}
