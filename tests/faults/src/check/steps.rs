//! Compares what the jobs say that they did with the journals, and with what befell their agents.

use std::collections::BTreeMap;

use quoron_proto::v1::{OnLost, Overlap, Run, RunState, StepResult, StepState, Task};

use super::fires::scheduled;
use super::{Promise, Verdict};
use crate::history::{Execution, History, Span, micros};

/// A run fails when it loses its agent more often.
const MOST_RESUMES: usize = 3;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    let (mut by_task, mut by_run) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for execution in &history.executions {
        by_task.entry(&execution.task).or_default().push(execution);
        by_run.entry((&execution.task, execution.life, execution.run)).or_default().push(execution);
    }
    for (name, executions) in by_task {
        let task = history.journals.get(name).map(|journal| &journal.task);
        let limit = task.filter(|task| task.overlap() == Overlap::Allow).map_or(1, |task| task.max_parallel as usize);
        check_overlap(&executions, limit, verdict);
    }
    by_run.values().for_each(|executions| check_order(executions, verdict));
    for (name, journal) in &history.journals {
        for run in journal.runs.iter().filter(|run| history.is_complete || run.end_time.is_some()) {
            let executions = by_run.remove(&(name, journal.life, run.number)).unwrap_or_default();
            compare(&journal.task, run, &executions, verdict);
            check_course(&journal.task, run, verdict);
            check_interruptions(history, &journal.task, run, verdict);
        }
    }
    // The journal of a deleted task has gone with it.
    for (name, life, run) in by_run.into_keys().filter(|_| history.is_complete) {
        let is_deleted = history.journals.get(name).is_none_or(|journal| journal.life != life);
        verdict.demand(is_deleted, Promise::FiresAreAccountedFor, || format!("{name}.{run} ran, and has no record"));
    }
}

fn label(Execution { task, run, step, attempt, began, .. }: &Execution) -> String {
    format!("{task}.{run}.{step} (attempt {attempt}, begun at {began})")
}

/// The results of steps, without those of clean-ups.
fn results(run: &Run) -> impl Iterator<Item = &StepResult> {
    run.steps.iter().filter(|result| !result.cleanup)
}

fn check_overlap(executions: &[&Execution], limit: usize, verdict: &mut Verdict) {
    let mut alive: Vec<&Execution> = Vec::new();
    for execution in executions {
        alive.retain(|earlier| earlier.last_seen > execution.began);
        let is_allowed = alive.len() < limit && alive.iter().all(|earlier| earlier.run != execution.run);
        verdict.demand(is_allowed, Promise::NoOverlap, || {
            format!("{} began beside {:?}", label(execution), alive.iter().map(|it| label(it)).collect::<Vec<_>>())
        });
        alive.push(execution);
    }
}

/// Needs no journal.
fn check_order(executions: &[&Execution], verdict: &mut Verdict) {
    for execution in executions {
        let is_early = execution.began < execution.scheduled;
        verdict.demand(!is_early, Promise::NeverEarlyOrTwice, || format!("{} is early", label(execution)));
    }
    for (earlier, later) in executions.iter().zip(&executions[1..]) {
        verdict.demand(
            (earlier.attempt, earlier.step) < (later.attempt, later.step),
            Promise::NeverEarlyOrTwice,
            || format!("{} was started after {}", label(later), label(earlier)),
        );
    }
}

fn compare(task: &Task, run: &Run, executions: &[&Execution], verdict: &mut Verdict) {
    for execution in executions {
        verdict.demand(execution.scheduled == scheduled(run), Promise::NeverEarlyOrTwice, || {
            format!(
                "{} ran for the fire {}, which its record does not stand for",
                label(execution),
                execution.scheduled
            )
        });
        let is_recorded = results(run).any(|it| (it.step, it.attempt) == (execution.step, execution.attempt));
        verdict.demand(is_recorded, Promise::FiresAreAccountedFor, || format!("{} has no result", label(execution)));
    }
    for (number, step) in (1..).zip(&task.steps) {
        let of_step: Vec<_> = executions.iter().filter(|execution| execution.step == number).collect();
        let id = || format!("{}.{}.{number}", task.name, run.number);
        verdict.demand(!step.once || of_step.len() <= 1, Promise::RunsResume, || format!("{} took effect twice", id()));
        for result in results(run).filter(|result| result.step == number && result.state() == StepState::Succeeded) {
            let ran = of_step.iter().any(|it| it.finished && (step.once || it.attempt == result.attempt));
            verdict.demand(ran, Promise::FiresAreAccountedFor, || format!("{} succeeded without finishing", id()));
        }
    }
}

/// Each result must be of the step at which the results before it left the run.
fn check_course(task: &Task, run: &Run, verdict: &mut Verdict) {
    let id = format!("{}.{}", task.name, run.number);
    let (mut next, mut losses, mut failures) = (1, 0, 0);
    // The first step that may have left local files, and its agent.
    let mut files: Option<(u32, &str)> = None;
    for result in results(run) {
        if let Some((step, _)) = files.take_if(|(_, agent)| *agent != result.agent) {
            next = step;
        }
        let is_over = losses > if task.on_lost() == OnLost::Fail { 0 } else { MOST_RESUMES };
        verdict.demand(result.step == next && !is_over, Promise::RunsResume, || {
            format!("{id} went on at step {} in attempt {}, after {losses} losses", result.step, result.attempt)
        });
        next = result.step;
        match result.state() {
            StepState::Succeeded => {
                if !task.portable && !task.steps[next as usize - 1].shell.is_empty() {
                    files.get_or_insert((next, &result.agent));
                }
                next += 1;
            }
            StepState::Lost if task.on_lost() == OnLost::Restart => (next, losses, files) = (1, losses + 1, None),
            StepState::Lost => losses += 1,
            _ => failures += 1,
        }
    }
    let is_justified = match run.state() {
        RunState::Succeeded => next as usize > task.steps.len(),
        RunState::Failed => {
            failures > task.retries || losses > MOST_RESUMES || task.on_lost() == OnLost::Fail && losses > 0
        }
        RunState::Replaced => task.overlap() == Overlap::Replace,
        RunState::Dropped | RunState::UpstreamFailed => run.steps.is_empty(),
        _ => false,
    };
    verdict.demand(is_justified, Promise::RunsResume, || format!("{id} is {:?} before step {next}", run.state()));
}

/// The jobs never fail by themselves, so each step that does not succeed needs a cause other than a change of leader.
fn check_interruptions(history: &History, task: &Task, run: &Run, verdict: &mut Verdict) {
    let mut attempt_start = micros(run.start_time).unwrap_or_default();
    for result in results(run).filter(|result| result.state() != StepState::Succeeded) {
        let end = micros(result.end_time).unwrap_or(i64::MAX);
        let meets = |spans: &[Span]| spans.iter().any(|span| *span.start() <= end && *span.end() >= attempt_start);
        let has_cause = match result.state() {
            StepState::Lost => history.agents.get(&result.agent).is_some_and(|agent| {
                // Where a task has `failover_after`, that is longer than any fault.
                meets(&agent.killed) || task.failover_after.is_none() && meets(&agent.lapsed)
            }),
            StepState::Failed => {
                !task.steps[result.step as usize - 1].sql.is_empty() && meets(&history.database_outages)
            }
            StepState::Cancelled => run.state() == RunState::Replaced,
            _ => false,
        };
        verdict.demand(has_cause, Promise::FailoverDisturbsNothing, || {
            let StepResult { step, attempt, agent, error, .. } = result;
            format!(
                "{}.{}.{step} (attempt {attempt}, on {agent}) was stopped without cause: {error}",
                task.name, run.number
            )
        });
        attempt_start = micros(result.end_time).unwrap_or(attempt_start);
    }
}
