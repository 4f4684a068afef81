//! Every call, command and page at several sizes, and how long bulk operations hold up due fires.

mod bulk;
mod calls;
mod commands;
mod probes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::TimeDelta;
use quoron_proto::v1::{BackfillTaskRequest, RunState, StartSessionRequest, Task};
use quoron_tests::Cluster;

use super::Scale;
use super::console::fetch;
use crate::clock::Time;
use crate::figures::{Bound, Figures, Goal, Metric, Subject};
use crate::report::COLUMN_MARK;
use crate::systems::quoron::{APPLY_LIMIT, fill};
use crate::systems::{Replicated, SERVERS, idle_task};
use calls::Caller;
use probes::Probes;

/// The task with the journal, which all that reads one task reads.
const SUBJECT: &str = "subject";
/// The label of the tasks that make up the size. Its value numbers the parts that one request may change.
const STORED: &str = "stored";
const PASSES: usize = 3;
const SHORT_JOURNAL: u32 = 20;
const RUNS_AT_ONCE: usize = 10_000;
const JOURNAL_START: Time = Time::from_timestamp_secs(1_700_000_040).expect("a whole minute in 2023");

const FIXTURE: &str = "
tasks:
  - {name: subject, schedule: '* * * * *', active: false, overlap: allow, steps: [{handler: nothing}]}
  - {name: parent, labels: {rare: one}, steps: [{shell: echo hello}]}
  - {name: child, after: [parent], steps: [{handler: nothing}]}
  - {name: loose, schedule: '@yearly', steps: [{handler: nothing}]}
  - {name: stuck, agent: absent, steps: [{handler: nothing}]}
";

#[derive(Clone, Copy)]
enum Kind {
    /// Reads one thing.
    One,
    /// Reads a page of a list.
    Page,
    /// Changes something, or computes. It has no goal.
    Other,
}

/// Each path, and a text that its page must show.
const PAGES: [(&str, &str); 14] = [
    ("", "idle-"),
    ("/tasks", "idle-0"),
    ("/tasks?search=subj", SUBJECT),
    ("/tasks?labels=rare", "parent"),
    ("/tasks?state=inactive", SUBJECT),
    ("/task?name=subject", SUBJECT),
    ("/task?name=parent&run=1", "parent"),
    ("/output?name=parent&run=1", "hello"),
    ("/edit", "form"),
    ("/edit?name=subject", SUBJECT),
    ("/graph", "child"),
    ("/history", "child"),
    ("/history?labels=rare", "parent"),
    ("/sign-in", "form"),
];

/// One cluster, and where its figures go.
struct Stage<'a> {
    cluster: Cluster,
    caller: Caller,
    probes: Probes,
    column: String,
    figures: &'a mut Figures,
}

pub fn round(scale: Scale, figures: &mut Figures) -> Result<()> {
    calls::check_coverage()?;
    commands::check_coverage()?;
    let largest = scale.tasks.unwrap_or(scale.pick(1_000_000, 1000));
    let long_journal = (largest / 10).max(SHORT_JOURNAL + 1);
    let sizes = [100, 10_000].into_iter().filter(|&size| size < largest).chain([largest]);
    let stages = sizes.map(|tasks| (format!("{tasks} tasks"), tasks, SHORT_JOURNAL));
    for (column, tasks, records) in stages.chain([(format!("{long_journal} runs"), 100, long_journal)]) {
        eprintln!("wide: {column}");
        let cluster = Cluster::builder(SERVERS).env("QUORON_SCHEDULER_CONCURRENT", "1024").start();
        let (caller, probes) = (Caller::new(&cluster)?, Probes::start(&cluster)?);
        let outcome = Stage { cluster, caller, probes, column: column.clone(), figures }.measure(tasks, records);
        figures.go_on_after(outcome.context(column));
    }
    Ok(())
}

impl Stage<'_> {
    fn measure(&mut self, tasks: u32, records: u32) -> Result<()> {
        self.cluster.apply(FIXTURE);
        self.cluster.complete_run("parent");
        let labels = |number: u32| [(STORED.to_owned(), (number / APPLY_LIMIT).to_string())].into();
        let stored = |number| Task { labels: labels(number), ..idle_task(number) };
        self.bulk("apply all", |cluster| fill(cluster, tasks, stored));
        self.write_journal(records)?;
        self.cluster.wait_until_healthy();

        let term = self.cluster.term()?;
        let session = self.cluster.call(|client| client.start_session(StartSessionRequest::default()))?.text;
        let follower = self.cluster.server(&self.cluster.follower()).address();
        for _ in 0..PASSES {
            calls::time_all(self);
            commands::time_all(self);
            for (path, expected) in PAGES {
                self.time(&format!("/console{path}"), Kind::Page, |_| {
                    let page = fetch(&follower, &session, path)?;
                    ensure!(page.starts_with("HTTP/1.1 200") && page.contains(expected), "it lacks {expected}");
                    Ok(())
                });
            }
        }
        let election = (self.cluster.term()? != term).then(|| anyhow!("they caused an election"));
        self.go_on_after("small requests", election.map_or(Ok(()), Err));
        bulk::time_all(self, tasks, records)
    }

    fn write_journal(&self, records: u32) -> Result<()> {
        let minutes: Vec<_> = (0..records).map(|number| JOURNAL_START + TimeDelta::minutes(number.into())).collect();
        for part in minutes.chunks(RUNS_AT_ONCE) {
            let [from, to] = [part[0], part[part.len() - 1]].map(|time| time.to_rfc3339());
            let request = BackfillTaskRequest { task: SUBJECT.to_owned(), from, to, ..Default::default() };
            let queued = self.cluster.call(|client| client.backfill_task(request))?.runs;
            ensure!(queued.len() == part.len(), "a backfill of {} fires queued {}", part.len(), queued.len());
            self.cluster.wait_for_state(SUBJECT, queued[part.len() - 1].number, RunState::Succeeded);
        }
        Ok(())
    }

    fn time(&mut self, title: &str, kind: Kind, work: impl FnOnce(&mut Cluster) -> Result<()>) {
        let start = Instant::now();
        match work(&mut self.cluster) {
            Ok(()) => self.record(title, kind, start.elapsed()),
            failure => self.go_on_after(title, failure),
        }
    }

    fn record(&mut self, title: &str, kind: Kind, took: Duration) {
        let goal = match kind {
            Kind::One => Goal::AtMost(Bound::Fixed(10.0)),
            Kind::Page => Goal::AtMost(Bound::Fixed(50.0)),
            Kind::Other => Goal::None,
        };
        self.record_against(title, goal, took);
    }

    fn record_against(&mut self, title: &str, goal: Goal, took: Duration) {
        let metric = Metric::titled(format!("{title}{COLUMN_MARK}{}", self.column), "ms", goal);
        self.figures.record(metric, Subject::Quoron, 1000.0 * took.as_secs_f64());
    }

    fn go_on_after(&mut self, title: &str, outcome: Result<()>) {
        self.figures.go_on_after(outcome.with_context(|| format!("{}: {title}", self.column)));
    }
}
