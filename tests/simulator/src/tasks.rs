//! Random tasks.

use std::time::Duration;

use fastrand::Rng;
use quoron_engine::time::{Micros, SECOND};
use quoron_proto::quantity::CPU;
use quoron_proto::time::proto_duration;
use quoron_proto::v1::{CatchUp, OnLost, Overlap, Parent, Step, Task};

use crate::faults::{Climate, pick};
use crate::host;

pub const POOL: &str = "warehouse";
pub const FAILOVER_AFTER: Duration = Duration::from_secs(7);
/// With their periods. Each fires at the multiples of its period since the epoch.
const SCHEDULES: [(&str, Micros); 4] = [
    ("@every 2s", 2 * SECOND),
    ("*/3 * * * * *", 3 * SECOND),
    ("@every 4s", 4 * SECOND),
    ("*/6 * * * * *", 6 * SECOND),
];

pub fn name(index: usize) -> String {
    format!("task-{index}")
}

pub fn period(task: &Task) -> Option<Micros> {
    SCHEDULES.iter().find(|(schedule, _)| *schedule == task.schedule).map(|(_, period)| *period)
}

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

fn seconds(count: u64) -> prost_types::Duration {
    proto_duration(Duration::from_secs(count))
}

/// Its parents have lower indexes. Its description is the number of the request that brings it.
pub fn draw(index: usize, request: usize, climate: &Climate, random: &mut Rng) -> Task {
    let mut after = Vec::new();
    for parent in 0..index {
        if one_in(random, index as u32 + 1) {
            after.push(Parent { task: name(parent), ignore_failure: one_in(random, 4), data: None });
        }
    }
    let is_scheduled = after.is_empty() || one_in(random, 4);
    let overlap = pick(random, &[Overlap::Coalesce, Overlap::Skip, Overlap::Queue, Overlap::Replace, Overlap::Allow]);
    let exempt = one_in(random, 10);
    let mut claim = |name: &str| (!exempt && one_in(random, 3)).then(|| (name.into(), random.u8(1..=2).to_string()));
    let resources = [claim(CPU), claim(POOL)].into_iter().flatten().collect();
    Task {
        name: name(index),
        description: request.to_string(),
        schedule: if is_scheduled { pick(random, &SCHEDULES).0.to_owned() } else { String::new() },
        keep: Some(0),
        overlap: overlap.into(),
        max_queued: Some(random.u32(1..=3)),
        max_parallel: if overlap == Overlap::Allow { random.u32(..=3) } else { 0 },
        catch_up: pick(random, &[CatchUp::Unspecified, CatchUp::Latest, CatchUp::All]).into(),
        start_deadline: (after.is_empty() && one_in(random, 6)).then(|| seconds(3)),
        retries: pick(random, &[0, 0, 1, 2]),
        retry_delay: Some(seconds(random.u64(..=1))),
        hold_on_failure: one_in(random, 8),
        agent: if one_in(random, 6) { host::name(random.usize(..climate.agents)) } else { String::new() },
        on_lost: pick(random, &[OnLost::Resume, OnLost::Resume, OnLost::Restart, OnLost::Fail]).into(),
        portable: random.bool(),
        failover_after: one_in(random, 6).then(|| proto_duration(FAILOVER_AFTER)),
        if_changed: !after.is_empty() && one_in(random, 4),
        repeat: (is_scheduled && one_in(random, 10)).into(),
        priority: random.i32(..).rem_euclid(3),
        steps: (0..random.u8(1..=3)).map(|_| draw_step(random)).collect(),
        after,
        resources,
        exempt,
        ..Task::default()
    }
}

fn draw_step(random: &mut Rng) -> Step {
    let step = Step { timeout: one_in(random, 6).then(|| seconds(2)), ..Step::default() };
    match random.u8(..6) {
        0..3 => Step { shell: "work".into(), ..step },
        3 => Step { shell: "work".into(), on_stop: "stop".into(), ..step },
        kind => Step { sql: "DELETE FROM work".into(), once: kind == 4, ..step },
    }
}
