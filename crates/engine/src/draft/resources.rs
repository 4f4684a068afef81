//! Pools, and the names that tasks may claim.

use std::collections::BTreeMap;
use std::sync::Arc;

use quoron_proto::internal::{LiveRun, Resources, Usage};
use quoron_proto::quantity::{self, CPU, MEMORY};
use quoron_proto::v1::{FieldChange, StepResult, Task};

use super::Draft;
use crate::limits::{MAX_AGENT_RESOURCES, MAX_POOLS};
use crate::refusal::{Problem, Reason, Refusal, listed, quoted, suggestion};
use crate::state::{Amounts, Key, Live, TaskId};
use crate::time::{micros, proto_length, span};

impl Draft {
    pub fn delete_pool(&mut self, name: &str) -> Result<(), Refusal> {
        let pools = &self.state.resources.pools;
        if !pools.contains_key(name) {
            let hint = suggestion(name, pools.keys().map(String::as_str));
            return Err(Refusal::new(Reason::PoolNotFound, format!("there is no pool {}{hint}", quoted(name))));
        }
        let definitions = self.state.tasks.values().chain(self.state.revisions.values());
        let claimants = definitions.filter(|task| task.may_mention(name) && task.peek().resources.contains_key(name));
        let users = listed(claimants.map(|task| task.name()), ", ");
        if !users.is_empty() {
            return Err(Refusal::new(Reason::NotPossibleNow, format!("pool {} is claimed by {users}", quoted(name))));
        }
        self.edit_resources().pools.remove(name);
        Ok(())
    }

    fn edit_resources(&mut self) -> &mut Resources {
        self.dirty.insert(Key::Resources);
        self.capacity_changed = true;
        Arc::make_mut(&mut self.state.resources)
    }

    fn is_agent_resource(&self, name: &str) -> bool {
        [CPU, MEMORY].contains(&name) || self.state.resources.of_agents.iter().any(|known| known == name)
    }

    /// Remembered, so that a task file still applies while the agent is away.
    pub(crate) fn note_agent_resources<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            if !self.is_agent_resource(name) && self.state.resources.of_agents.len() < MAX_AGENT_RESOURCES {
                self.edit_resources().of_agents.push(name.clone());
            }
        }
    }

    pub(super) fn pool_problems(&self, pools: &Amounts) -> Vec<Problem> {
        let new: Vec<&String> = pools.keys().filter(|name| !self.state.resources.pools.contains_key(*name)).collect();
        let taken = new.iter().filter(|name| self.is_agent_resource(name));
        let mut problems: Vec<Problem> =
            taken.map(|name| Problem::new(format!("pools.{name}"), "is the name of a resource of agents")).collect();
        if self.state.resources.pools.len() + new.len() > MAX_POOLS {
            problems.push(Problem::new("pools", format!("a cluster has at most {MAX_POOLS} pools")));
        }
        problems
    }

    pub(super) fn unknown_resources(
        &self,
        task: &Task,
        new_pools: &Amounts,
        path: &dyn Fn() -> String,
        with_hints: bool,
    ) -> Vec<Problem> {
        let Resources { pools, of_agents } = &*self.state.resources;
        let is_known =
            |name: &String| pools.contains_key(name) || new_pools.contains_key(name) || self.is_agent_resource(name);
        let problem = |name: &String| {
            let known = pools.keys().chain(new_pools.keys()).chain(of_agents).map(String::as_str).chain([CPU, MEMORY]);
            let (hint, unknown) = (suggestion(name, known.take_while(|_| with_hints)), quoted(name));
            let message = format!("there is no pool {unknown}, and no agent has offered such a resource{hint}");
            Problem::new(format!("{}.resources.{name}", path()), message)
        };
        task.resources.keys().filter(|name| !is_known(name)).map(problem).collect()
    }

    pub(super) fn store_pools(&mut self, pools: BTreeMap<String, u64>) -> Vec<FieldChange> {
        let mut changes = Vec::new();
        for (name, capacity) in pools {
            let before = self.state.resources.pools.get(&name).copied();
            if before != Some(capacity) {
                self.edit_resources().pools.insert(name.clone(), capacity);
                let before = before.map_or_default(quantity::format);
                changes.push(FieldChange { field: name, before, after: quantity::format(capacity) });
            }
        }
        changes
    }

    /// Durations follow the recent average. Claims follow a rise at once, and a fall slowly.
    pub(crate) fn learn(&mut self, id: TaskId, used: Usage) {
        self.edit_task_state(id, |state| {
            let old = state.learned.unwrap_or(used);
            let eased = |old: u64, new: u64| new.max(old - old / 8);
            state.learned = Some(Usage {
                length_micros: (old.length_micros + used.length_micros) / 2,
                millicores: eased(old.millicores, used.millicores),
                memory_bytes: eased(old.memory_bytes, used.memory_bytes),
            });
        });
        self.learned.push(id);
    }
}

/// Adds what a step took to its run.
pub(super) fn add_usage(run: &mut LiveRun, result: &StepResult, succeeded: bool) {
    let length = (micros(result.end_time) - micros(result.start_time)).max(0);
    let record = run.run_mut();
    record.peak_memory_bytes = record.peak_memory_bytes.max(result.peak_memory_bytes);
    if result.cpu_time.is_some() {
        record.cpu_time = proto_length(span(record.cpu_time) + span(result.cpu_time));
    }
    if succeeded {
        let usage = run.usage.get_or_insert_default();
        usage.length_micros = usage.length_micros.saturating_add(length).min(crate::limits::MAX_DURATION);
        usage.millicores = usage.millicores.max((span(result.cpu_time).saturating_mul(1000) / length.max(1)) as u64);
        usage.memory_bytes = usage.memory_bytes.max(result.peak_memory_bytes);
    }
}
