//! Collects the journals, the jobs' own marks, and what the agents' logs say of their leases.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::DateTime;

use crate::history::{Absences, Execution, History, Journal, Micros, Span};
use crate::load::LIFE;
use crate::node::State;
use crate::rig::{AGENTS, NAMES, Rig};

const RENEWAL: &str = "the lease is renewed waited_micros=";

struct Renewal {
    asked: Micros,
    granted: Micros,
}

pub fn gather(rig: &Rig, lease: Duration, history: &mut History) -> Result<()> {
    history.journals.clear();
    for task in rig.cluster.tasks() {
        // Until the callers have ended, one of them may delete its task.
        if history.healed == 0 && !history.applied.contains_key(&task.name) {
            continue;
        }
        let life = task.params.get(LIFE).and_then(|life| life.parse().ok()).unwrap_or_default();
        let runs = rig.cluster.runs(&task.name).into_iter().rev().collect();
        history.journals.insert(task.name.clone(), Journal { task, life, runs });
    }
    let (file, table) = (rig.cluster.sandbox.read("marks"), rig.database.query("TABLE marks"));
    // A job may be in the middle of the last line.
    let lines = file.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    history.executions = executions(lines.chain(table.iter().map(String::as_str)))?;
    for index in AGENTS {
        let blows =
            rig.blows.iter().filter(|(agent, ..)| *agent == index).map(|(_, state, span)| (*state, span.clone()));
        let absences = absences(&rig.process(index).log(), blows, lease.as_micros().try_into()?);
        history
            .agents
            .insert(NAMES[index].to_owned(), absences.with_context(|| format!("the log of {}", NAMES[index]))?);
    }
    history.database_outages.clone_from(&rig.database_outages);
    history.bytes_lost = rig.bytes_lost;
    Ok(())
}

fn executions<'a>(marks: impl Iterator<Item = &'a str>) -> Result<Vec<Execution>> {
    let mut all = BTreeMap::new();
    for line in marks {
        let mark = mark(line).with_context(|| format!("a job wrote {line:?}"))?;
        let key = (mark.began, mark.task.clone(), mark.run, mark.step, mark.attempt);
        let execution = all.entry(key).or_insert_with(|| mark.clone());
        execution.last_seen = execution.last_seen.max(mark.last_seen);
        execution.finished |= mark.finished;
    }
    Ok(all.into_values().collect())
}

fn mark(line: &str) -> Result<Execution> {
    let [task, life, run, step, attempt, scheduled, began, time, beats_left] = line.split('\t').collect::<Vec<_>>()[..]
    else {
        bail!("a mark has nine fields")
    };
    Ok(Execution {
        task: task.to_owned(),
        life: life.parse()?,
        run: run.parse()?,
        step: step.parse()?,
        attempt: attempt.parse()?,
        scheduled: time_in(scheduled)?,
        began: began.parse()?,
        last_seen: time.parse()?,
        finished: beats_left == "0",
    })
}

fn time_in(text: &str) -> Result<Micros> {
    Ok(DateTime::parse_from_rfc3339(text)?.timestamp_micros())
}

fn absences(log: &str, blows: impl Iterator<Item = (State, Span)>, lease: Micros) -> Result<Absences> {
    let renewal = |(start, waited): (&str, &str)| {
        let granted = time_in(start.split(' ').next().unwrap_or_default())?;
        Ok(Renewal { asked: granted - waited.parse::<Micros>()?, granted })
    };
    let renewals: Vec<_> =
        log.lines().filter_map(|line| line.split_once(RENEWAL)).map(renewal).collect::<Result<_>>()?;
    // The watchdog strikes at nine tenths of the lease, and on a loaded machine hears of a grant some time after the log.
    let in_time = lease * 2 / 3;
    let next_grants = renewals.iter().skip(1).map(|next| next.granted).chain([Micros::MAX]);
    let lapses = renewals.iter().zip(next_grants).map(|(last, next)| last.asked + in_time..=next);
    let mut absences = Absences { lapsed: lapses.filter(|lapse| !lapse.is_empty()).collect(), killed: Vec::new() };
    for (state, span) in blows {
        if state == State::Frozen {
            absences.lapsed.push(span);
        } else {
            // Until the leader has heard of the new life, it may give runs to the old one.
            let back = renewals.iter().map(|renewal| renewal.granted).find(|granted| granted > span.end());
            absences.killed.push(*span.start()..=back.unwrap_or(Micros::MAX));
        }
    }
    ensure!(!renewals.is_empty(), "it shows no renewal");
    Ok(absences)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_become_executions() {
        let marks = [("30", "31", 1), ("10", "20", 0), ("10", "11", 1)].map(|(began, time, left)| {
            format!("job\t0\t7\t1\t1\t1970-01-01T00:00:00.000005Z\t{began}\t{time}\t{left}")
        });
        let found = executions(marks.iter().map(String::as_str)).unwrap();
        let found: Vec<_> = found.iter().map(|it| (it.scheduled, it.began, it.last_seen, it.finished)).collect();
        assert_eq!(found, [(5, 10, 20, true), (5, 30, 31, false)]);
    }

    #[test]
    fn an_agent_is_absent_only_between_a_late_renewal_or_a_kill_and_its_next_grant() {
        let log = [100, 200, 900].map(|time| format!("1970-01-01T00:00:00.000{time}Z DEBUG {RENEWAL}10\n")).concat();
        let absences = absences(&log, [(State::Down, 110..=150)].into_iter(), 300).unwrap();
        assert_eq!((absences.killed, absences.lapsed), (vec![110..=200], vec![390..=900, 1090..=Micros::MAX]));
    }
}
