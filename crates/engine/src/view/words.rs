//! The `message` of a run that waits, executes or was dropped.

use quoron_proto::internal::{AgentRecord, LiveRun};
use quoron_proto::v1::{DropReason, DroppedFires, RunState, WaitReason};

use crate::state::{Live, Needs, RunKey, State};

pub(super) fn dropped(fires: &DroppedFires) -> String {
    let why = match fires.reason() {
        DropReason::Coalesced => "coalesced into a later run, as the task was still busy",
        DropReason::Missed | DropReason::Unspecified => "missed during an outage or a pause",
        DropReason::Inactive => "dropped when the task was deactivated",
        DropReason::Overlap => "skipped, as the task was still busy",
        DropReason::QueueFull => "dropped, as `max_queued` fires were waiting already",
        DropReason::Late => "dropped, not having started within `start_deadline`",
        DropReason::Held => "dropped while the task was held on failure",
        DropReason::Clock => "withdrawn when a clock that had run ahead was corrected",
    };
    format!("{} {} {why}", fires.count, if fires.count == 1 { "fire" } else { "fires" })
}

pub(super) fn executing(run: &LiveRun) -> String {
    match (&run.attempt, &run.cleanup, &run.stop) {
        (Some(attempt), ..) if run.run().state() == RunState::Unknown => {
            format!("agent {} is silent and may still be executing it; `cancel --force` gives it up", attempt.agent)
        }
        (_, Some(cleanup), _) => format!("cleaning up after {}", cleanup.message),
        (_, _, Some(stop)) => format!("stopping: {}", stop.message),
        _ => String::new(),
    }
}

pub(super) fn waiting(state: &State, key: RunKey, reason: WaitReason) -> String {
    let settings = state.resolved_settings();
    match reason {
        WaitReason::Unspecified => String::new(),
        WaitReason::Overlap => {
            let ahead = state.started_runs(key.0).chain(state.live_runs(key.0)).find(|(other, _)| *other != key);
            format!("waits for run {} to end", ahead.map_or(0, |(other, _)| other.1))
        }
        WaitReason::Concurrency => {
            format!("waits for one of the cluster's {} places (`scheduler.concurrent`)", settings.concurrent)
        }
        WaitReason::Agent => format!("waits for an agent{}", needed(state, &state.needs(key))),
        WaitReason::Retry => retrying(&state.runs[&key]),
        WaitReason::Held => {
            let failed = state.task_state(key.0).held_by_run;
            format!("waits because run {failed} failed and holds the task; `retry` or `activate` releases it")
        }
        WaitReason::Paused if settings.enabled => "waits because the task is paused".to_owned(),
        WaitReason::Paused => "waits because the cluster is paused".to_owned(),
        WaitReason::Predecessor => "waits until the run of a deleted task of the same name has stopped".to_owned(),
    }
}

fn retrying(run: &LiveRun) -> String {
    let error = run.run().steps.last().map_or("", |result| &result.error);
    match run.cleanup {
        Some(_) => format!("the clean-up after step {} failed and will be tried again: {error}", run.next_step),
        None => format!("waits for retry {} after step {}: {error}", run.failures, run.next_step),
    }
}

fn needed(state: &State, needs: &Needs) -> String {
    let limits_kinds =
        state.agents.values().any(|agent| agent.profile.as_ref().is_some_and(|own| !own.step_kinds.is_empty()));
    let parts: Vec<String> = (needs.labels.iter().map(|(key, value)| format!("label {key}={value}")))
        .chain(needs.datasources.iter().map(|name| format!("datasource {name}")))
        .chain(needs.secrets.iter().map(|name| format!("secret {name}")))
        .chain(needs.kinds.iter().filter(|_| limits_kinds).map(|kind| format!("{kind} steps")))
        .collect();
    let name = if needs.agent.is_empty() { String::new() } else { format!(" named {}", needs.agent) };
    let with = if parts.is_empty() { String::new() } else { format!(" with {}", parts.join(", ")) };
    let excuse = |agent: &AgentRecord| {
        let profile = agent.profile.as_ref()?;
        let forced = Needs { may_use_dedicated: true, ..needs.clone() };
        let why = match agent {
            _ if !forced.met_by(profile) => return None,
            AgentRecord { drained: true, .. } => "drained",
            AgentRecord { silent: true, .. } => "silent",
            AgentRecord { retiring: true, .. } => "stopping",
            _ => "dedicated to scheduled work that is addressed to it",
        };
        Some(format!("; {} is {why}", profile.name))
    };
    let is_near = state.able_agents(needs).next().is_some();
    let near_miss = if is_near { None } else { state.agents.values().find_map(|agent| excuse(agent)) };
    format!("{name}{with}{}", near_miss.unwrap_or_default())
}
