//! The `message` of a run that waits, executes or was dropped.

use quoron_proto::internal::{AgentRecord, LiveRun};
use quoron_proto::quantity;
use quoron_proto::v1::{DropReason, DroppedFires, RunState, WaitReason};

use crate::refusal::listed;
use crate::state::{Amounts, CLUSTER, Live, Needs, RunKey, State, TaskId};

pub(crate) fn drop_reason_words(reason: DropReason) -> &'static str {
    match reason {
        DropReason::Coalesced => "coalesced into a later run, as the task was still busy",
        DropReason::Missed | DropReason::Unspecified => "missed during an outage or a pause",
        DropReason::Inactive => "dropped when the task was deactivated",
        DropReason::Overlap => "skipped, as the task was still busy",
        DropReason::QueueFull => "dropped, as `max_queued` fires were waiting already",
        DropReason::Late => "dropped, not having started within `start_deadline`",
        DropReason::Held => "dropped while the task was held on failure",
        DropReason::Unpaired => "dropped, as the parents had no results for that cycle",
        DropReason::Uncertain => "uncertain: the cluster was restored from an earlier state, and may have run them",
        DropReason::Clock => "withdrawn when a clock that had run ahead was corrected",
    }
}

pub(crate) fn dropped_words(fires: &DroppedFires) -> String {
    let why = drop_reason_words(fires.reason());
    format!("{} {} {why}", fires.count, if fires.count == 1 { "fire" } else { "fires" })
}

pub(crate) fn executing_words(run: &LiveRun) -> String {
    match (&run.attempt, &run.cleanup, &run.stop) {
        (Some(attempt), ..) if run.run().state() == RunState::Unknown => {
            format!("agent {} is silent and may still be executing it; `cancel --force` gives it up", attempt.agent)
        }
        (_, Some(cleanup), _) => format!("cleaning up after {}", cleanup.message),
        (_, _, Some(stop)) => format!("stopping: {}", stop.message),
        _ => String::new(),
    }
}

pub(crate) fn waiting_words(state: &State, key: RunKey, reason: WaitReason) -> String {
    let settings = state.resolved_settings();
    match reason {
        WaitReason::Unspecified => String::new(),
        WaitReason::Overlap => format!("waits for run {} to end", state.run_ahead(key).map_or(0, |ahead| ahead.1)),
        WaitReason::Concurrency => {
            format!("waits for one of the cluster's {} places (`scheduler.concurrent`)", settings.concurrent)
        }
        WaitReason::Agent | WaitReason::ClaimTooLarge => hopeless_words(state, &state.needs(key), reason),
        WaitReason::Parents => {
            let is_busy = |parent: &TaskId| state.task_state(*parent).live_runs > 0;
            format!("waits for {}", names(state, state.parents(key.0).map(|(parent, _)| parent).filter(is_busy)))
        }
        WaitReason::Descendants => "waits until its descendants are through with its last result".to_owned(),
        WaitReason::Resources => short_of_room(state, &state.needs(key)),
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

/// What a task's next run waits for or, before there is one, what its results wait for.
pub(crate) fn task_waiting(state: &State, id: TaskId) -> String {
    if let Some((key, _)) = state.live_runs(id).find(|(_, run)| run.attempt.is_none()) {
        return waiting_words(state, key, state.wait_reason(key));
    }
    let graph = state.graph_state(id);
    if graph.paired_micros.is_some() {
        return "has its parents' results, and waits for an ancestor's run of the same cycle".to_owned();
    }
    let mut lacking = state.parents(id).map(|(parent, _)| parent).filter(|parent| state.lacks(id, *parent)).peekable();
    match (graph.newest_micros, lacking.peek()) {
        (None, _) => String::new(),
        (Some(_), Some(_)) => format!("waits for {}", names(state, lacking)),
        (Some(_), None) => "has its parents' results, and waits for its own schedule".to_owned(),
    }
}

pub(crate) fn hopeless_words(state: &State, needs: &Needs, reason: WaitReason) -> String {
    if reason == WaitReason::Agent {
        format!("waits for an agent{}", needed(state, needs))
    } else {
        too_large(state, needs)
    }
}

fn names(state: &State, ids: impl Iterator<Item = TaskId>) -> String {
    listed(ids.map(|id| state.tasks[&id].name()), ", ")
}

fn amounts(amounts: &Amounts) -> String {
    let parts: Vec<String> =
        amounts.iter().map(|(name, amount)| format!("{name}={}", quantity::format(*amount))).collect();
    parts.join(", ")
}

fn short_of_room(state: &State, needs: &Needs) -> String {
    if let Some(pool) = state.short_of(CLUSTER, &needs.claim.pools) {
        let [wanted, free] = [needs.claim.pools[pool], state.free(CLUSTER, pool)].map(quantity::format);
        format!("waits for {wanted} of pool {pool}, which has {free} free")
    } else if state.able_agents(needs).all(|agent| state.short_of(&agent.name, &needs.claim.agent).is_some()) {
        format!("waits for an agent with {} free", amounts(&needs.claim.agent))
    } else {
        "waits behind a run for which the free resources are being kept".to_owned()
    }
}

fn too_large(state: &State, needs: &Needs) -> String {
    match state.too_small_pool(&needs.claim) {
        Some(pool) => {
            let [wanted, size] = [needs.claim.pools[pool], state.resources.pools[pool]].map(quantity::format);
            format!("cannot start: it claims {wanted} of pool {pool}, which has only {size}")
        }
        None => format!(
            "cannot start: it claims {}, and no agent that could run it has that much",
            amounts(&needs.claim.agent)
        ),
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
        .chain(needs.handlers.iter().map(|name| format!("handler {name}")))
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
