//! Half an hour of fires and killed leaders, in which nothing may grow.
//!
//! A killed server starts afresh, which would hide a leak. So one server is never killed, and it leads for most of
//! each minute.

use std::path::Path;
use std::{fs, slice};

use anyhow::{Context, Result, ensure};
use chrono::{NaiveDateTime, TimeDelta};
use quoron_proto::v1::{Step, TransferLeadershipRequest};
use quoron_tests::{Cluster, Process};
use rusqlite::Connection;

use crate::clock::sleep_until;
use crate::jobs::greatest;
use crate::systems::SERVERS;
use crate::systems::handlers::Handlers;
use crate::ticking::{Account, Ticking};
use crate::usage::{disk_mebibytes, memory_mebibytes, peaks};

const TASKS: u32 = 1000;
/// One task in this many inserts a row on the separate agent. The others call a handler beside the survivor.
const TASKS_FOR_EACH_INSERT: u32 = 20;
const SURVIVOR: &str = "a";
const VICTIMS: [&str; 2] = ["b", "c"];
/// Seconds of each minute.
const HAND_OVER: u32 = 30;
const KILL: u32 = 40;
const SAMPLE_GAP: usize = 2;
const LEAST_SHARE_RUN: f64 = 0.9;
/// The journals and the events take a third of this to fill.
const SHORTEST_JUDGED_MINUTES: u32 = 24;

/// Small, so that the journals reach it again and again.
const JOURNAL_BUDGET_MEBIBYTES: f64 = 32.0;
/// The newest 200,000, which are kept outside that budget.
const EVENTS_MEBIBYTES: f64 = 32.0;
/// The log, a snapshot, the next snapshot while it is written, and three for sled, which rewrites in new places.
const COPIES: f64 = 6.0;
const SERVER_DISK_MEBIBYTES: f64 = COPIES * (JOURNAL_BUDGET_MEBIBYTES + EVENTS_MEBIBYTES);
const OUTPUT_BUDGET_MEBIBYTES: f64 = 16.0;
/// Its output, and as much again for undelivered results.
const AGENT_DISK_MEBIBYTES: f64 = 2.0 * OUTPUT_BUDGET_MEBIBYTES;

/// What is sampled of the survivor, of the larger of the other servers, and of the agent.
const HOLDERS: [&str; 3] = ["the survivor", "the others", "the agent"];
const KINDS: [&str; 3] = ["memory, MiB", "file handles", "disk, MiB"];
/// By holder, then by kind.
type Sample = [[f64; 3]; 3];

pub fn run(minutes: u32) -> Result<()> {
    let budget = format!("{JOURNAL_BUDGET_MEBIBYTES}MiB");
    let builder = Cluster::builder(SERVERS).env("QUORON_SCHEDULER_LOG_BUDGET_BYTES", &budget);
    let mut cluster = builder.env("QUORON_SCHEDULER_CONCURRENT", "1000").prepare();
    // Steps that died with a server would be run again.
    for name in VICTIMS {
        cluster.server_mut(name).command().arg("--no-agent");
    }
    cluster.start();
    let history = Connection::open(cluster.sandbox.path("history.db"))?;
    history.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE starts (task, scheduled)")?;
    let budget = format!("{OUTPUT_BUDGET_MEBIBYTES}MiB");
    // SQLite has one writer at a time.
    let variables = [("QUORON_AGENT_OUTPUT_BUDGET", budget.as_str()), ("QUORON_AGENT_MAX_CONNECTIONS", "1")];
    let agent = cluster.start_agent("agent", &["--datasource", "default=sqlite:history.db"], &variables);

    let mut terms = Terms { last: cluster.status().term, ..Terms::default() };
    terms.transfer(&cluster, SURVIVOR)?;
    let ticking = Ticking::plan(TASKS, minutes * 60);
    let sql = "PRAGMA synchronous = OFF; INSERT INTO starts VALUES ({{task}}, {{scheduled_time}})".to_owned();
    let _handlers = ticking.serve(&cluster, slice::from_ref(cluster.server(SURVIVOR)));
    let insert = Step { sql, ..Step::default() };
    ticking.schedule(
        &cluster,
        |number| if number % TASKS_FOR_EACH_INSERT == 0 { insert.clone() } else { Handlers::step() },
    )?;

    println!("Each minute's highest {} of {}:", KINDS.join(" / "), HOLDERS.join(", "));
    let mut samples = Vec::new();
    for (minute, victim) in (0..minutes).zip(VICTIMS.into_iter().cycle()) {
        let earlier = samples.len();
        for second in (0..60).step_by(SAMPLE_GAP) {
            // At a random place among the second's runs.
            sleep_until(ticking.due(minute * 60 + second) + TimeDelta::milliseconds(fastrand::i64(0..500)));
            samples.push(sample(&cluster, &agent)?);
            match second {
                HAND_OVER => terms.transfer(&cluster, victim)?,
                KILL => terms.kill_leader(&mut cluster)?,
                _ => {}
            }
        }
        let highest = |holder| [0, 1, 2].map(|kind| greatest(series(&samples[earlier..], holder, kind)));
        let cells =
            [0, 1, 2].map(highest).map(|[memory, handles, disk]| format!("{memory:>7.1} /{handles:>4} /{disk:>6.1}"));
        println!("minute {:>3}: {}   term {}", minute + 1, cells.join("  "), terms.last);
    }

    ticking.wait_for_end(&cluster);
    read_history(&history, &ticking)?;
    let Account { succeeded, dropped } = ticking.finish(&cluster)?;
    terms.check(&cluster)?;
    println!("\nOf {} fires, {succeeded} ran once, and the journals have {dropped} as dropped.", succeeded + dropped);
    println!(
        "{} kills and {} transfers took {} terms, and there was no other.",
        terms.kills, terms.transfers, terms.caused
    );
    let mut failures = judge(&samples, minutes >= SHORTEST_JUDGED_MINUTES);
    if (succeeded as f64) < LEAST_SHARE_RUN * (succeeded + dropped) as f64 {
        failures.push("too few fires ran to show anything: is the machine busy?".to_owned());
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// Tells the elections that were caused from all others.
#[derive(Default)]
struct Terms {
    last: u64,
    caused: u64,
    kills: u32,
    transfers: u32,
}

impl Terms {
    fn check(&self, cluster: &Cluster) -> Result<()> {
        let term = cluster.status().term;
        ensure!(term == self.last, "an election that nothing caused: the term went from {} to {term}", self.last);
        Ok(())
    }

    /// A split vote takes more than one term.
    fn note_election(&mut self, cluster: &Cluster) {
        let term = cluster.status().term;
        self.caused += term - self.last;
        self.last = term;
    }

    fn transfer(&mut self, cluster: &Cluster, name: &str) -> Result<()> {
        self.check(cluster)?;
        if cluster.leader() != name {
            let request = TransferLeadershipRequest { name: name.to_owned(), ..Default::default() };
            cluster
                .call(|client| client.transfer_leadership(request))
                .with_context(|| format!("a transfer to {name}"))?;
            self.transfers += 1;
            self.note_election(cluster);
        }
        Ok(())
    }

    fn kill_leader(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.check(cluster)?;
        let leader = cluster.leader();
        ensure!(leader != SURVIVOR, "the lead was not handed over");
        cluster.server_mut(&leader).kill();
        self.kills += 1;
        self.note_election(cluster);
        cluster.start();
        self.transfer(cluster, SURVIVOR)
    }
}

fn sample(cluster: &Cluster, agent: &Process) -> Result<Sample> {
    let of = |process: &Process, folder: &Path| {
        let memory = memory_mebibytes(process.pid()).with_context(|| format!("{} has ended", process.name()))?;
        anyhow::Ok([
            memory,
            fs::read_dir(format!("/proc/{}/fd", process.pid()))?.count() as f64,
            disk_mebibytes(folder),
        ])
    };
    let server = |name| of(cluster.server(name), cluster.server(name).data_dir());
    let (one, other) = (server(VICTIMS[0])?, server(VICTIMS[1])?);
    let others = [0, 1, 2].map(|kind| one[kind].max(other[kind]));
    Ok([server(SURVIVOR)?, others, of(agent, &cluster.sandbox.path("agent-data"))?])
}

fn series(samples: &[Sample], holder: usize, kind: usize) -> Vec<f64> {
    samples.iter().map(|sample| sample[holder][kind]).collect()
}

fn read_history(history: &Connection, ticking: &Ticking) -> Result<()> {
    let mut query = history.prepare("SELECT task, scheduled FROM starts")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let scheduled = NaiveDateTime::parse_from_str(row.get_ref(1)?.as_str()?, "%F %T%.f")?;
        ticking.note_start(row.get_ref(0)?.as_str()?, Some(scheduled.and_utc()));
    }
    Ok(())
}

/// Prints the summary, and returns what is wrong.
fn judge(samples: &[Sample], is_long_enough: bool) -> Vec<String> {
    println!("\n{:<32}{:>10}{:>10}{:>10}{:>10}", "Highest in each third", "first", "middle", "last", "limit");
    let mut failures = Vec::new();
    for (holder, disk) in [SERVER_DISK_MEBIBYTES, SERVER_DISK_MEBIBYTES, AGENT_DISK_MEBIBYTES].into_iter().enumerate() {
        for (kind, name) in KINDS.into_iter().enumerate() {
            let title = format!("{}: {name}", HOLDERS[holder]);
            let [first, middle, last] = peaks(&series(samples, holder, kind));
            let (value, limit) = match kind {
                0 | 1 if !is_long_enough => (last, f64::INFINITY),
                0 => (last, 1.1 * middle),
                1 => (last, middle + 5.0),
                _ => (greatest([first, middle, last]), disk),
            };
            println!("{title:<32}{first:>10.1}{middle:>10.1}{last:>10.1}{limit:>10.1}");
            failures.extend((value > limit).then(|| format!("{title} reached {value:.1}, past {limit:.1}")));
        }
    }
    if !is_long_enough {
        println!("Memory and file handles were not judged: that takes {SHORTEST_JUDGED_MINUTES} minutes.");
    }
    failures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_after_the_warm_up_and_a_disk_past_its_budget_fail() {
        let failures = |last: [f64; 3]| judge(&[[[1.0; 3]; 3], [[20.0; 3]; 3], [[20.0; 3], [20.0; 3], last]], true);
        assert_eq!(failures([21.0, 22.0, 30.0]), [""; 0]);
        assert_eq!(failures([23.0, 20.0, 20.0]), ["the agent: memory, MiB reached 23.0, past 22.0"]);
        assert_eq!(failures([20.0, 26.0, 20.0]), ["the agent: file handles reached 26.0, past 25.0"]);
        assert_eq!(failures([20.0, 20.0, 33.0]), ["the agent: disk, MiB reached 33.0, past 32.0"]);
    }
}
