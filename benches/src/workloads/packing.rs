//! W10: how near to the floor random pipelines finish under a resource budget.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use quoron_proto::v1::{ApplyTasksRequest, Step, Task};
use quoron_tests::Cluster;

use super::Scale;
use crate::budget::Budgeted;
use crate::clock::milliseconds;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::graph::{Graph, Span};
use crate::jobs::{MICROSECONDS, Start, greatest};
use crate::systems::SERVERS;
use crate::systems::applied_graph::{AppliedGraph, Watch};

const FINISH: Metric =
    Metric { title: "finish time, mean of the graphs", unit: "× the floor", goal: Goal::AtMost(Bound::Fixed(1.1)) };
const FIRST_COME: Subject = Subject::Peer("first come, first served (computed)");
/// A graph for each, seeded with its index. As the pool grows, the critical path matters more and the work less.
const CAPACITIES: [u32; 5] = [16, 20, 24, 28, 32];
const SOURCES: usize = 50;
const PARSERS: usize = 200;
const CLAIMS: [u32; 6] = [1, 1, 1, 2, 2, 4];
/// The mean duration of a job of the smallest source. The largest source is ten times that.
const SMALLEST_SECONDS: f64 = 0.03;
const POOL: &str = "budget";

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    let graphs = scale.pick(5, 2);
    let (mut ours, mut first_come) = (0.0, 0.0);
    for (seed, capacity) in (0..graphs).zip(CAPACITIES) {
        let (budgeted, sleeps) = pipeline(seed, capacity);
        let (finish, durations) = measure(scale, &budgeted, &sleeps).with_context(|| format!("seed {seed}"))?;
        let floor = budgeted.floor(&durations);
        ours += finish / floor;
        first_come += budgeted.first_come_first_served(&durations) / floor;
    }
    figures.record(FINISH, Subject::Quoron, ours / f64::from(graphs));
    figures.record(FINISH, FIRST_COME, first_come / f64::from(graphs));
    Ok(())
}

/// A graph, and the seconds that each job sleeps.
pub fn pipeline(seed: u32, capacity: u32) -> (Budgeted, Vec<f64>) {
    let mut random = Rng::with_seed(seed.into());
    let sizes: Vec<_> = (0..SOURCES).map(|_| 10_f64.powf(random.f64())).collect();
    // First come the fetches. A parser follows its source's fetch, or an earlier parser of that source.
    let mut parents = vec![Vec::new(); SOURCES];
    let mut sources: Vec<_> = (0..SOURCES).collect();
    let mut jobs_of: Vec<_> = (0..SOURCES).map(|fetch| vec![fetch]).collect();
    for parser in SOURCES..SOURCES + PARSERS {
        let source = random.usize(..SOURCES);
        parents.push(vec![jobs_of[source][random.usize(..jobs_of[source].len())]]);
        jobs_of[source].push(parser);
        sources.push(source);
    }
    // A cache follows all of its source, and every second one also the last parser of another.
    for (source, jobs) in jobs_of.iter().enumerate() {
        let other = &jobs_of[(source + random.usize(1..SOURCES)) % SOURCES];
        parents.push(jobs.iter().chain(other.last().filter(|_| source % 2 == 0)).copied().collect());
        sources.push(source);
    }
    let sleeps = sources.iter().map(|&source| SMALLEST_SECONDS * sizes[source] * (0.5 + random.f64())).collect();
    let claims = sources.iter().map(|_| CLAIMS[random.usize(..CLAIMS.len())]).collect();
    (Budgeted { graph: Graph { parents }, claims, capacity }, sleeps)
}

/// The milliseconds from the second fire to the last end, and those that each job took.
fn measure(scale: Scale, budgeted: &Budgeted, sleeps: &[f64]) -> Result<(f64, Vec<f64>)> {
    // The pool is to be the only limit.
    let cluster = Cluster::builder(SERVERS).env("QUORON_SCHEDULER_CONCURRENT", &sleeps.len().to_string()).start();
    let pools = [(POOL.to_owned(), budgeted.capacity.to_string())].into();
    cluster.call(|client| client.apply_tasks(ApplyTasksRequest { pools, ..Default::default() }))?;
    let task = |job: usize| {
        let record = format!("echo {job} $start {MICROSECONDS} >>spans-$QUORON_RUN");
        let shell = format!("start={MICROSECONDS}; sleep {:.3}; {record}", sleeps[job]);
        let resources = [(POOL.to_owned(), budgeted.claims[job].to_string())].into();
        Task { resources, steps: vec![Step { shell, ..Step::default() }], ..Task::default() }
    };
    let mut applied = AppliedGraph::new(&cluster, scale, &budgeted.graph, task)?;
    let mut pass = |number: u32| {
        let due = applied.pass(Watch::Quietly)?.due;
        applied.check_journals(|_| 0)?;
        let spans = spans(&cluster.sandbox.read(&format!("spans-{number}")))?;
        budgeted.graph.check_order(due, &spans)?;
        budgeted.check_budget(&spans)?;
        let finish = greatest(spans.iter().map(|span| milliseconds(span.end - due)));
        anyhow::Ok((finish, spans.iter().map(|span| milliseconds(span.end - span.start)).collect()))
    };
    pass(1).context("while it learned the durations")?;
    pass(2)
}

/// What the jobs recorded, in their order, provided that none is doubled or left out.
fn spans(text: &str) -> Result<Vec<Span>> {
    let parse = |line: &str| {
        let fields = line.split(' ').collect::<Vec<_>>().try_into().ok();
        let [job, start, end]: [&str; 3] = fields.with_context(|| format!("a job recorded {line:?}"))?;
        let job = job.parse()?;
        Ok((job, Span { start: Start::new(job, start.parse()?)?.time, end: Start::new(job, end.parse()?)?.time }))
    };
    let mut spans = text.lines().map(parse).collect::<Result<Vec<_>>>()?;
    spans.sort_by_key(|&(job, _)| job);
    let check = |(expected, (job, span))| {
        ensure!(job == expected, "job {} did not run exactly once", u32::min(job, expected));
        Ok(span)
    };
    (0..).zip(spans).map(check).collect()
}
