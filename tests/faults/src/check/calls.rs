//! Each task has one caller, who waits for every answer. So each answer follows from the calls before it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Promise, Verdict};
use crate::history::{Action, Answer, Call, History};

struct Model {
    version: u64,
    runs: u64,
}

pub(super) fn replay(calls: &[Call], verdict: &mut Verdict) {
    let (mut tasks, mut answered, mut spoilt) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for Call { id, task, action, answer } in calls {
        let expected = answered.entry(id).or_insert_with(|| apply(tasks.entry(task).or_default(), *id, *action));
        // What follows a wrong answer would only repeat the news.
        verdict.demand(answer == expected || !spoilt.insert(task), Promise::ChangesSurvive, || {
            format!("call {id}, {action:?} of {task}, was answered {answer:?} in place of {expected:?}")
        });
    }
}

fn apply(state: &mut Option<Model>, id: u64, action: Action) -> Answer {
    match (action, state.as_mut()) {
        (Action::Create, _) => Answer::Version(state.insert(Model { version: id, runs: 0 }).version),
        (_, None) => Answer::NotFound,
        (Action::Read, Some(task)) => Answer::Version(task.version),
        (Action::CountRuns, Some(task)) => Answer::Number(task.runs),
        (Action::Edit, Some(task)) => {
            task.version = id;
            Answer::Version(id)
        }
        (Action::Run, Some(task)) => {
            task.runs += 1;
            Answer::Number(task.runs)
        }
        (Action::Delete, Some(_)) => {
            *state = None;
            Answer::Deleted
        }
    }
}

pub(super) fn compare_tasks(history: &History, verdict: &mut Verdict) {
    for name in history.applied.keys() {
        verdict.demand(history.journals.contains_key(name), Promise::ChangesSurvive, || format!("{name} is gone"));
    }
    for name in history.journals.keys().filter(|name| !history.applied.contains_key(*name)) {
        let is_known = history.calls.iter().any(|call| call.task == *name);
        verdict.demand(is_known, Promise::ClosedToStrangers, || format!("no caller with a token created {name}"));
    }
}
