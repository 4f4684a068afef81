//! Applying many definitions at once.

use std::collections::HashSet;

use prost::Message;
use quoron_proto::v1::{ApplyTasksResponse, ChangeKind, FieldChange, Task, TaskChange};

use super::Draft;
use crate::fields::differences;
use crate::limits::MAX_REPLY_BYTES;
use crate::refusal::Refusal;
use crate::state::{Key, TaskId, changed_at_once};
use crate::time::stamp;
use crate::validate::{Checked, CheckedApply};

impl Draft {
    pub fn apply_tasks(&mut self, request: CheckedApply) -> Result<ApplyTasksResponse, Refusal> {
        let CheckedApply { tasks, pools, prune, content_id, mut problems } = request;
        tasks.iter().try_for_each(|checked| self.check_scope_of(&checked.task))?;
        let is_news = |(name, capacity)| self.state.resources.pools.get(name) != Some(capacity);
        if pools.iter().any(is_news) || !content_id.is_empty() {
            self.state.check_scope("")?;
        }
        if self.state.contents.contains(&content_id) {
            return Ok(ApplyTasksResponse { already_applied: true, ..ApplyTasksResponse::default() });
        }
        let existing: Vec<Option<TaskId>> =
            tasks.iter().map(|checked| self.state.names.get(checked.task.name.as_str()).copied()).collect();
        let kept: HashSet<TaskId> = existing.iter().flatten().copied().collect();
        let selected = prune.iter().flat_map(|selector| self.state.matching(selector));
        let pruned = changed_at_once(selected.filter(|id| !kept.contains(id)))?;
        let deleted = pruned.iter().copied().collect();

        let path = |index| format!("tasks[{index}]");
        for (index, (checked, id)) in tasks.iter().zip(&existing).enumerate() {
            problems.extend(self.spent_schedule(checked, *id, || path(index)));
            // A hint costs a look at every pool, so a flood of mistakes gets few.
            problems.extend(self.unknown_resources(&checked.task, &pools, &|| path(index), problems.len() < 10));
        }
        problems.extend(self.graph_problems(
            &tasks.iter().map(|checked| &checked.task).collect::<Vec<_>>(),
            &deleted,
            &path,
        ));
        problems.extend(self.pool_problems(&pools));
        Refusal::unless_empty(problems)?;
        for checked in tasks.iter().filter(|checked| !checked.etag.is_empty()) {
            self.find_with_etag(&checked.task.name, &checked.etag)?;
        }
        self.check_no_followers(&deleted, &kept)?;
        self.check_room(existing.iter().filter(|id| id.is_none()).count().saturating_sub(pruned.len()))?;

        let mut summary = Summary { response: ApplyTasksResponse::default(), room: MAX_REPLY_BYTES };
        summary.response.pools = self.store_pools(pools);
        summary.room -= summary.response.encoded_len().min(summary.room);
        for id in pruned {
            summary.response.deleted += 1;
            summary.add(|| TaskChange { next_fire_time: None, ..self.change_of(id, ChangeKind::Deleted, Vec::new()) });
            self.remove_task(id);
        }
        for (checked, id) in tasks.into_iter().zip(existing) {
            match id {
                Some(id) => self.apply_to_existing(id, checked, &mut summary),
                None => {
                    let id = self.insert_task(checked);
                    summary.response.created += 1;
                    summary.add(|| self.change_of(id, ChangeKind::Created, Vec::new()));
                }
            }
        }
        if !content_id.is_empty() {
            self.dirty.insert(Key::Content(content_id.clone()));
            self.state.contents.insert(content_id);
        }
        Ok(summary.response)
    }

    fn apply_to_existing(&mut self, id: TaskId, checked: Checked, summary: &mut Summary) {
        let (old, was_active) = (self.state.tasks[&id].clone(), !self.state.task_state(id).inactive);
        let active = checked.active.unwrap_or(was_active);
        if *old.peek() == checked.task && active == was_active {
            summary.response.unchanged += 1;
            return;
        }
        self.replace_task(id, checked);
        summary.response.updated += 1;
        summary.add(|| {
            let whole = |task: &Task, active| Task { active: Some(active), ..task.clone() };
            let fields = differences(&whole(old.task(), was_active), &whole(self.state.tasks[&id].task(), active));
            self.change_of(id, ChangeKind::Updated, fields)
        });
    }

    fn change_of(&self, id: TaskId, kind: ChangeKind, fields: Vec<FieldChange>) -> TaskChange {
        TaskChange {
            name: self.state.tasks[&id].name().to_owned(),
            kind: kind.into(),
            fields,
            next_fire_time: self.state.task_state(id).due_micros.map(stamp),
        }
    }
}

/// Lists changes until the reply is full.
struct Summary {
    response: ApplyTasksResponse,
    room: usize,
}

impl Summary {
    fn add(&mut self, change: impl FnOnce() -> TaskChange) {
        if self.room > 0 {
            let change = change();
            self.room = self.room.saturating_sub(change.encoded_len() + 4);
            self.response.changes.push(change);
        }
    }
}
