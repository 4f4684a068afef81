//! What a task waits for now, from cause to cause.

use std::collections::HashSet;

use quoron_proto::v1::{RunState, WaitReason};

use crate::refusal::listed;
use crate::state::{CLUSTER, Live, RunKey, State, TaskId};
use crate::time::{local_words, micros};
use crate::view::{executing_words, task_waiting, waiting_words};

/// Of a longer chain, the beginning and the root cause are told.
const SHOWN_LINKS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Task(TaskId),
    Run(RunKey),
}

impl State {
    pub(crate) fn explain_now(&self, id: TaskId) -> Vec<String> {
        self.explain_from(self.subject(id))
    }

    pub(super) fn explain_run(&self, key: RunKey) -> Vec<String> {
        self.explain_from(Subject::Run(key))
    }

    fn explain_from(&self, first: Subject) -> Vec<String> {
        let (mut sentences, mut seen, mut next) = (Vec::new(), HashSet::new(), Some(first));
        while let Some(subject @ (Subject::Task(id) | Subject::Run((id, _)))) =
            next.filter(|subject| seen.insert(*subject))
        {
            if !self.in_scope(self.tasks[&id].name()) {
                sentences.push("The cause lies with a task that this token may not see.".to_owned());
                break;
            }
            let (sentence, cause) = match subject {
                Subject::Task(id) => self.of_idle_task(id),
                Subject::Run(key) => self.of_run(key),
            };
            sentences.push(sentence);
            next = cause;
        }
        if sentences.len() > SHOWN_LINKS {
            let hidden = SHOWN_LINKS - 2..sentences.len() - 2;
            sentences.splice(hidden.clone(), [format!("({} more links of the chain follow.)", hidden.len())]);
        }
        sentences
    }

    /// A run that waits says more than one that runs.
    fn subject(&self, id: TaskId) -> Subject {
        let run = self.live_runs(id).find(|(_, run)| run.attempt.is_none()).or_else(|| self.live_runs(id).next());
        run.map_or(Subject::Task(id), |(key, _)| Subject::Run(key))
    }

    pub(super) fn run_name(&self, (id, number): RunKey) -> String {
        match self.tasks.get(&id).map(|task| task.name()).filter(|name| self.in_scope(name)) {
            Some(name) => format!("{name}.{number}"),
            None => "another task's run".to_owned(),
        }
    }

    fn of_run(&self, key: RunKey) -> (String, Option<Subject>) {
        let (id, run, name, zone) = (key.0, &self.runs[&key], self.run_name(key), self.zone(key.0));
        if let Some(attempt) = &run.attempt {
            let (since, steps) =
                (local_words(micros(run.run().start_time), &zone), self.definition_of(key).task().steps.len());
            let sentence = match (run.run().state(), executing_words(run)) {
                (RunState::Unknown, note) => format!("{name} is in an unknown state: {note}."),
                (_, note) => {
                    let (agent, step, note) =
                        (&attempt.agent, run.next_step, if note.is_empty() { note } else { format!("; {note}") });
                    format!(
                        "{name} has been running since {since} on agent {agent}, and is at step {step} of {steps}{note}."
                    )
                }
            };
            return (sentence, None);
        }
        let reason = self.wait_reason(key);
        let mut sentence = format!("{name} {}.", waiting_words(self, key, reason));
        let has_runs = |id: &TaskId| self.task_state(*id).live_runs > 0;
        let cause = match reason {
            WaitReason::Overlap => self.run_ahead(key).map(Subject::Run),
            WaitReason::Parents => {
                self.parents(id).map(|(parent, _)| parent).find(has_runs).map(|parent| self.subject(parent))
            }
            WaitReason::Descendants => {
                let below = self.with_descendants(&[id], |_| true).split_off(1);
                let is_busy = |id: &&TaskId| {
                    self.live_runs(**id).any(|(_, run)| run.awaited == 0) && !self.task_state(**id).paused
                };
                let gathers = |id: &&TaskId| self.graph_state(**id).newest_micros.is_some();
                below.iter().find(is_busy).or_else(|| below.iter().find(gathers)).map(|id| self.subject(*id))
            }
            WaitReason::Predecessor => self.leaving.get(self.tasks[&id].name()).map(|old| self.subject(*old)),
            WaitReason::Concurrency | WaitReason::Resources => {
                sentence += &self.holders(key, reason);
                None
            }
            WaitReason::Retry => {
                sentence += &format!(" That is due at {}.", local_words(run.retry_micros.unwrap_or_default(), &zone));
                None
            }
            WaitReason::Paused => {
                sentence += " `quoron resume` ends the pause.";
                None
            }
            WaitReason::Unspecified | WaitReason::Agent | WaitReason::Held | WaitReason::ClaimTooLarge => None,
        };
        (sentence, cause)
    }

    fn holders(&self, key: RunKey, reason: WaitReason) -> String {
        let needs = self.needs(key);
        let pool = self.short_of(CLUSTER, &needs.claim.pools);
        let is_in_the_way = |key: &&RunKey| {
            self.runs[*key].attempt.as_ref().is_some_and(|attempt| match (reason, pool) {
                (WaitReason::Concurrency, _) => !attempt.exempt,
                (_, Some(pool)) => attempt.pool_claim.contains_key(pool),
                _ => {
                    let shares = needs.claim.agent.keys().any(|name| attempt.agent_claim.contains_key(name));
                    shares && self.able_agents(&needs).any(|agent| agent.name == attempt.agent)
                }
            })
        };
        let names: Vec<String> = self.attempts.values().filter(is_in_the_way).map(|key| self.run_name(*key)).collect();
        if names.is_empty() {
            String::new()
        } else {
            format!(" That is held by {}.", listed(names.iter().map(String::as_str), ", "))
        }
    }

    fn of_idle_task(&self, id: TaskId) -> (String, Option<Subject>) {
        let (task, state, graph) = (&self.tasks[&id], self.task_state(id), self.graph_state(id));
        let (name, zone) = (task.name(), self.zone(id));
        let root = |words: &str| (format!("{name} {words}."), None);
        if state.inactive {
            return root("is deactivated; `quoron activate` schedules it again");
        } else if state.held_by_run != 0 {
            return root(&format!(
                "is held, as run {} failed; `quoron retry` or `quoron activate` releases it",
                state.held_by_run
            ));
        } else if state.paused {
            return root("is paused; `quoron resume` with its name ends that");
        } else if !self.resolved_settings().enabled {
            return root("does not start, because the cluster is paused; `quoron resume` ends that");
        }
        if let Some(time) = graph.paired_micros {
            let is_due = |id: &TaskId| {
                self.next_result(*id).is_some_and(|run| run.scheduled() <= time)
                    || self.task_state(*id).due_micros.is_some_and(|due| due - self.tasks[id].offset() <= time)
            };
            let ancestor = self.with_ancestors(id).into_iter().filter(|other| *other != id).find(is_due);
            return (format!("{name} {}.", task_waiting(self, id)), ancestor.map(|id| self.subject(id)));
        }
        let lacking: Vec<TaskId> =
            self.parents(id).map(|(parent, _)| parent).filter(|parent| self.lacks(id, *parent)).collect();
        // The parent that will be last is the one to ask about: one that cannot run, else one that has yet to.
        let lateness = |id: &&TaskId| {
            let state = self.task_state(**id);
            (state.paused || state.held_by_run != 0, state.live_runs == 0, state.due_micros.unwrap_or(i64::MAX))
        };
        if let Some(parent) = lacking.iter().max_by_key(lateness) {
            let names = listed(lacking.iter().map(|id| self.tasks[id].name()), ", ");
            return (format!("{name} waits for a new result of {names}."), Some(self.subject(*parent)));
        }
        match (state.due_micros, self.parents(id).next()) {
            (Some(due), _) => root(&format!("waits for its next fire, at {}", local_words(due, &zone))),
            _ if task.schedule().is_some() => root("has no fire left in its schedule"),
            (None, Some((parent, _))) => {
                (format!("{name} waits for a new result of any of its parents."), Some(self.subject(parent)))
            }
            (None, None) => root("has no schedule and no parents, so only `quoron run` starts it"),
        }
    }
}
