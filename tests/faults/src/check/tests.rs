//! Each test spoils a sound history in one way.

use chrono::DateTime;
use prost_types::Timestamp;
use quoron_proto::time::timestamp;
use quoron_proto::v1::{
    DropReason, DroppedFires, OnLost, Overlap, Parent, Run, RunState, Step, StepResult, StepState, Task,
};

use super::Promise::{self, *};
use crate::history::{Absences, Action, Answer, Call, Execution, Fires, History, Journal, Micros};

fn at(time: Micros) -> Option<Timestamp> {
    DateTime::from_timestamp_micros(time).map(timestamp)
}

fn result(step: u32, attempt: u32, state: StepState, end: Micros) -> StepResult {
    let agent = if attempt == 1 { "x" } else { "y" }.to_owned();
    StepResult { step, attempt, state: state.into(), agent, end_time: at(end), ..StepResult::default() }
}

fn success(number: u64, scheduled: Micros, start: Micros, steps: Vec<StepResult>) -> Run {
    let (scheduled_time, start_time, end_time) = (at(scheduled), at(start), steps.last().unwrap().end_time);
    Run { number, state: RunState::Succeeded.into(), scheduled_time, start_time, end_time, steps, ..Run::default() }
}

fn execution(task: &str, run: u64, step: u32, scheduled: Micros, began: Micros) -> Execution {
    let (task, last_seen) = (task.to_owned(), began + 5);
    Execution { task, life: 0, run, step, attempt: 1, scheduled, began, last_seen, finished: true }
}

/// `job` fires at 100, 200, 300 and 400. Its first run loses its agent just after the `once` step has committed, and
/// so two fires are dropped. `child` follows both runs. A caller makes, changes and deletes a task.
fn sound() -> History {
    use StepState::{Lost, Succeeded};
    let shell = Step { shell: "work".into(), ..Step::default() };
    let once = Step { sql: "CALL work()".into(), once: true, ..Step::default() };
    let fires = DroppedFires { reason: DropReason::Overlap.into(), count: 2, first_time: at(200), last_time: at(300) };
    let job = Journal {
        task: Task { name: "job".into(), portable: true, steps: vec![shell.clone(), once], ..Task::default() },
        life: 0,
        runs: vec![
            success(
                1,
                100,
                101,
                vec![result(1, 1, Succeeded, 110), result(2, 1, Lost, 300), result(2, 2, Succeeded, 310)],
            ),
            Run { number: 2, state: RunState::Dropped.into(), dropped: Some(fires), ..Run::default() },
            success(3, 400, 401, vec![result(1, 1, Succeeded, 410), result(2, 1, Succeeded, 420)]),
        ],
    };
    let after = vec![Parent { task: "job".into(), ..Parent::default() }];
    let child = Journal {
        task: Task { name: "child".into(), after, steps: vec![shell], ..Task::default() },
        life: 0,
        runs: vec![
            success(1, 100, 311, vec![result(1, 1, Succeeded, 320)]),
            success(2, 400, 421, vec![result(1, 1, Succeeded, 430)]),
        ],
    };
    let calls = [
        (1, Action::Create, Answer::Version(1)),
        (2, Action::Run, Answer::Number(1)),
        (3, Action::Edit, Answer::Version(3)),
        (2, Action::Run, Answer::Number(1)),
        (4, Action::Read, Answer::Version(3)),
        (5, Action::CountRuns, Answer::Number(1)),
        (6, Action::Delete, Answer::Deleted),
        (7, Action::Read, Answer::NotFound),
    ];
    History {
        calls: calls.map(|(id, action, answer)| Call { id, task: "called".into(), action, answer }).into(),
        executions: vec![
            Execution { life: 1, ..execution("called", 1, 1, 50, 51) },
            execution("job", 1, 1, 100, 102),
            execution("job", 1, 2, 100, 111),
            execution("child", 1, 1, 100, 312),
            execution("job", 3, 1, 400, 402),
            execution("job", 3, 2, 400, 411),
            execution("child", 2, 1, 400, 422),
        ],
        journals: [("job".into(), job), ("child".into(), child)].into(),
        applied: [("job".into(), Some(Fires { first: 100, period: 100 })), ("child".into(), None)].into(),
        agents: [("x".into(), Absences { lapsed: vec![200..=350], killed: Vec::new() })].into(),
        healed: 450,
        is_complete: true,
        ..History::default()
    }
}

fn job(history: &mut History) -> &mut Journal {
    history.journals.get_mut("job").unwrap()
}

fn child(history: &mut History) -> &mut Journal {
    history.journals.get_mut("child").unwrap()
}

fn dropped(history: &mut History) -> &mut DroppedFires {
    job(history).runs[1].dropped.as_mut().unwrap()
}

#[track_caller]
fn breaks<T>(promises: &[Promise], spoil: impl FnOnce(&mut History) -> T) {
    let mut history = sound();
    spoil(&mut history);
    history.executions.sort_by_key(|execution| execution.began);
    let breaches = super::everything(&history);
    let mut broken: Vec<_> = breaches.iter().map(|breach| breach.promise).collect();
    broken.dedup();
    assert_eq!(broken, promises, "{breaches:#?}");
}

#[test]
fn a_sound_history_breaks_nothing() {
    breaks(&[], |_| ());
}

#[test]
fn of_a_trial_that_was_cut_short_only_the_ended_runs_are_judged() {
    let cut_short = |history: &mut History| {
        history.is_complete = false;
        child(history).runs.pop();
        job(history).runs[2] = Run { number: 3, state: RunState::Running.into(), ..Run::default() };
    };
    breaks(&[], cut_short);
    breaks(&[FiresAreAccountedFor], |it| (cut_short(it), it.executions.remove(2)));
}

#[test]
fn a_change_that_is_lost_or_made_twice_is_found() {
    breaks(&[ChangesSurvive], |it| it.calls[1].answer = Answer::NotFound);
    breaks(&[ChangesSurvive], |it| it.calls[2].answer = Answer::Refused("etag".into()));
    breaks(&[ChangesSurvive], |it| it.calls[3].answer = Answer::Number(2));
    breaks(&[ChangesSurvive], |it| it.calls[4].answer = Answer::Version(1));
    breaks(&[ChangesSurvive], |it| it.calls[5].answer = Answer::Number(0));
    breaks(&[ChangesSurvive], |it| it.calls[7].answer = Answer::Version(3));
    breaks(&[ChangesSurvive], |it| it.journals.remove("child"));
}

#[test]
fn an_early_start_is_found() {
    breaks(&[NeverEarlyOrTwice], |it| it.executions[1].began = 99);
    breaks(&[NeverEarlyOrTwice], |it| job(it).runs[0].start_time = at(99));
    breaks(&[NeverEarlyOrTwice], |it| child(it).runs[0].start_time = at(309));
}

#[test]
fn a_fire_that_is_taken_twice_is_found() {
    breaks(&[NeverEarlyOrTwice], |it| (dropped(it).first_time, dropped(it).count) = (at(100), 3));
    breaks(&[NeverEarlyOrTwice], |it| it.executions.push(execution("child", 2, 1, 400, 440)));
    breaks(&[NeverEarlyOrTwice], |it| it.executions[4].scheduled = 300);
}

#[test]
fn a_fire_without_a_record_is_found() {
    breaks(&[FiresAreAccountedFor], |it| (dropped(it).last_time, dropped(it).count) = (at(200), 1));
    breaks(&[FiresAreAccountedFor], |it| dropped(it).count = 1);
    breaks(&[FiresAreAccountedFor], |it| dropped(it).set_reason(DropReason::Unspecified));
    breaks(&[FiresAreAccountedFor], |it| it.healed = 500);
    breaks(&[FiresAreAccountedFor], |it| job(it).runs[1].number = 9);
    breaks(&[FiresAreAccountedFor], |it| (child(it).runs.pop(), it.executions.pop()));
}

#[test]
fn a_journal_that_differs_from_what_ran_is_found() {
    breaks(&[FiresAreAccountedFor], |it| it.executions[4].finished = false);
    breaks(&[FiresAreAccountedFor], |it| it.executions.remove(2));
    breaks(&[FiresAreAccountedFor], |it| it.executions.push(execution("job", 4, 1, 500, 501)));
    breaks(&[FiresAreAccountedFor], |it| {
        it.executions.push(Execution { attempt: 2, ..execution("child", 2, 1, 400, 440) })
    });
}

#[test]
fn an_overlap_is_found_unless_the_task_allows_it() {
    let overlap = |history: &mut History, earlier: usize, max_parallel| {
        history.executions[earlier].last_seen = 403;
        job(history).task.set_overlap(Overlap::Allow);
        job(history).task.max_parallel = max_parallel;
    };
    breaks(&[NoOverlap], |it| it.executions[2].last_seen = 403);
    breaks(&[NoOverlap], |it| it.executions.push(Execution { life: 2, ..execution("called", 1, 1, 50, 53) }));
    breaks(&[], |it| overlap(it, 2, 2));
    breaks(&[NoOverlap], |it| overlap(it, 2, 1));
    breaks(&[NoOverlap], |it| overlap(it, 1, 3));
}

#[test]
fn a_step_that_is_stopped_without_cause_is_found() {
    let absent = |history: &mut History, lapsed, killed| history.agents.insert("x".into(), Absences { lapsed, killed });
    breaks(&[FailoverDisturbsNothing], |it| absent(it, vec![0..=100, 301..=400], Vec::new()));
    breaks(&[], |it| absent(it, Vec::new(), vec![120..=130]));
    breaks(&[FailoverDisturbsNothing], |it| job(it).task.failover_after = Some(Default::default()));
    breaks(&[FailoverDisturbsNothing], |it| job(it).runs[0].steps[1].set_state(StepState::Cancelled));
    breaks(&[FailoverDisturbsNothing], |it| job(it).runs[0].steps[1].set_state(StepState::Failed));
    breaks(&[], |it| (job(it).runs[0].steps[1].set_state(StepState::Failed), it.database_outages.push(120..=130)));
}

#[test]
fn a_second_effect_of_a_once_step_is_found() {
    breaks(&[RunsResume], |it| it.executions.push(Execution { attempt: 2, ..execution("job", 1, 2, 100, 302) }));
}

#[test]
fn a_run_that_goes_on_at_the_wrong_step_or_not_at_all_is_found() {
    let go_back = |history: &mut History| {
        job(history).runs[0].steps.insert(2, result(1, 2, StepState::Succeeded, 308));
        history.executions.push(Execution { attempt: 2, ..execution("job", 1, 1, 100, 302) });
    };
    breaks(&[RunsResume], go_back);
    breaks(&[], |it| (go_back(it), job(it).task.set_on_lost(OnLost::Restart)));
    breaks(&[], |it| (go_back(it), job(it).task.portable = false));
    breaks(&[RunsResume], |it| job(it).task.portable = false);
    breaks(&[RunsResume], |it| job(it).task.set_on_lost(OnLost::Fail));
    breaks(&[RunsResume], |it| job(it).runs[0].steps.pop());
    breaks(&[RunsResume], |it| child(it).runs[1].set_state(RunState::Failed));
}

#[test]
fn an_answer_to_a_stranger_is_found() {
    breaks(&[ClosedToStrangers], |it| it.probes.answered.push("ListTasks gave Ok(())".into()));
    breaks(&[ClosedToStrangers], |it| it.journals.insert("strange".into(), Journal::default()));
}
