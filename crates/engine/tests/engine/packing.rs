//! How well the order of waiting runs uses a budget, with no cost of dispatch in the way.

use fastrand::Rng;
use quoron_engine::simulation::{Scenario, simulate};
use quoron_engine::time::{MINUTE, Micros, micros};

use crate::world::{START, file, profile, time};

/// The finish time over the floor, for 50 sources with 250 tasks below them.
fn ratio(seed: u64, capacity: i64) -> f64 {
    let mut random = Rng::with_seed(seed);
    let sizes: Vec<f64> = (0..50).map(|_| 10_f64.powf(random.f64())).collect();
    let mut jobs: Vec<(usize, Vec<usize>)> = (0..50).map(|source| (source, Vec::new())).collect();
    let of_source = |jobs: &[(usize, Vec<usize>)], source| {
        (0..jobs.len().min(250)).filter(|job| jobs[*job].0 == source).collect::<Vec<_>>()
    };
    for _ in 0..200 {
        let source = random.usize(..50);
        jobs.push((source, Vec::from_iter(random.choice(of_source(&jobs, source)))));
    }
    for source in 0..50 {
        let other = of_source(&jobs, (source + random.usize(1..50)) % 50).pop().filter(|_| source % 2 == 0);
        jobs.push((source, of_source(&jobs, source).into_iter().chain(other).collect()));
    }

    let (mut text, mut scenario, mut paths, mut work) = (String::new(), Scenario::default(), Vec::<Micros>::new(), 0);
    for (job, (source, parents)) in jobs.iter().enumerate() {
        let length = (MINUTE as f64 * sizes[*source] * (0.5 + random.f64())) as Micros;
        let claim = [1, 1, 1, 2, 2, 4][random.usize(..6)];
        let after: Vec<String> = parents.iter().map(|parent| format!("t{parent}")).collect();
        let starts = if parents.is_empty() {
            "schedule: '0 1 * * *'".to_owned()
        } else {
            format!("after: [{}]", after.join(", "))
        };
        text += &format!("- {{name: t{job}, {starts}, resources: {{budget: {claim}}}, steps: [shell: x]}}\n  ");
        scenario.lengths.insert(format!("t{job}"), vec![length]);
        paths.push(length + parents.iter().map(|parent| paths[*parent]).max().unwrap_or(0));
        work += length * claim;
    }
    let (start, end) = (time(START), time("2027-01-04T01:00:00Z"));
    let tasks = file(&format!("{text}\npools: {{budget: {capacity}}}"));
    let scenario = Scenario {
        tasks,
        agents: vec![profile("one")],
        concurrent: Some(300),
        start,
        end,
        is_learned: true,
        ..scenario
    };
    let finish = micros(simulate(&scenario, &mut drop).unwrap().cost(None).last_end_time) - end;
    finish as f64 / (work / capacity).max(*paths.iter().max().unwrap()) as f64
}

#[test]
fn pipelines_finish_within_a_tenth_of_the_floor() {
    let ratios: Vec<f64> = (0..).zip([8, 16, 24, 32, 48]).map(|(seed, capacity)| ratio(seed, capacity)).collect();
    assert!(ratios.iter().all(|ratio| *ratio >= 1.0) && ratios.iter().sum::<f64>() / 5.0 < 1.1, "{ratios:?}");
}
