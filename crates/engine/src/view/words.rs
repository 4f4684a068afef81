//! The `message` of a run that waits, executes or was dropped.

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{DropReason, DroppedFires, RunState, WaitReason};

use crate::state::{Live, Needs, RunKey, State};

pub(super) fn dropped(fires: &DroppedFires) -> String {
    let why = match fires.reason() {
        DropReason::Coalesced => "coalesced into a later run, as the task was still busy",
        DropReason::Missed | DropReason::Unspecified => "missed during an outage or a pause",
        DropReason::Inactive => "dropped when the task was deactivated",
        DropReason::Clock => "withdrawn when a clock that had run ahead was corrected",
    };
    format!("{} {} {why}", fires.count, if fires.count == 1 { "fire" } else { "fires" })
}

pub(super) fn executing(run: &LiveRun) -> String {
    if run.run().state() == RunState::Unknown {
        format!("agent {} is silent and may still be executing it; `cancel --force` gives it up", run.run().agent)
    } else if run.stop_message.is_empty() {
        String::new()
    } else {
        format!("stopping: {}", run.stop_message)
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
        WaitReason::Agent => format!("waits for an agent{}", needed(&state.needs(key))),
        WaitReason::Paused if settings.enabled => "waits because the task is paused".to_owned(),
        WaitReason::Paused => "waits because the cluster is paused".to_owned(),
        WaitReason::Predecessor => "waits until the run of a deleted task of the same name has stopped".to_owned(),
    }
}

fn needed(needs: &Needs) -> String {
    let parts: Vec<String> = needs.datasources.iter().map(|name| format!("datasource {name}")).collect();
    if parts.is_empty() { String::new() } else { format!(" with {}", parts.join(", ")) }
}
