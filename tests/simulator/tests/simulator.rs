use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use quoron_simulator::{Tally, simulate};

const SAMPLE: u64 = 150;

#[test]
fn a_sample_of_seeds_keeps_every_promise() {
    let mut total = Tally::default();
    for seed in 0..SAMPLE {
        let outcome = simulate(seed, None);
        assert_eq!(outcome.verdict, Ok(()));
        total.merge(&outcome.tally);
    }
    assert_eq!(total.check_enough(), Ok(()));
}

#[test]
fn seeds_that_once_failed_keep_every_promise() {
    let lines = include_str!("seeds.txt").lines().filter(|line| !line.starts_with('#'));
    for line in lines {
        let (seed, _fault) = line.split_once(' ').unwrap();
        assert_eq!(simulate(seed.parse().unwrap(), None).verdict, Ok(()), "{line}");
    }
}

#[test]
fn one_seed_is_too_little_to_pass_as_a_batch() {
    assert!(simulate(0, None).tally.check_enough().is_err_and(|problem| problem.contains("too little happened")));
}

fn hash_of_trace(seed: u64) -> u64 {
    let hasher = Rc::new(RefCell::new(DefaultHasher::new()));
    let shared = hasher.clone();
    simulate(seed, Some(Box::new(move |line| line.hash(&mut *shared.borrow_mut()))));
    hasher.take().finish()
}

#[test]
fn a_seed_replays_exactly() {
    let hashes = || (0..8).map(hash_of_trace).collect::<Vec<_>>();
    let first = hashes();
    assert_eq!(hashes(), first);
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
