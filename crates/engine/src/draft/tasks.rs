//! Creating, changing and deleting tasks.

use std::collections::HashSet;

use quoron_proto::internal::{TaskRecord, TaskState};
use quoron_proto::v1::{
    ChangeTasksRequest, ChangeTasksResponse, DropReason, EventKind, RunState, Task, TaskAction, UpdateTaskRequest,
};

use super::Draft;
use crate::definition::{Definition, same_timing};
use crate::fields::patched;
use crate::limits::{MAX_AFFECTED_PER_REPLY, MAX_NAMES_PER_REPLY, MAX_TASKS};
use crate::refusal::{Problem, Reason, Refusal, quoted};
use crate::state::{Amounts, Cold, Live, TaskId};
use crate::time::{date_time, length};
use crate::validate::{self, Checked};

impl Draft {
    pub fn create_task(&mut self, checked: Checked) -> Result<Task, Refusal> {
        self.state.check_scope(&checked.task.name)?;
        if self.state.names.contains_key(checked.task.name.as_str()) {
            let message = format!("a task named {} already exists", quoted(&checked.task.name));
            return Err(Refusal::new(Reason::TaskExists, message));
        }
        self.check_room(1)?;
        self.store_task(None, checked)
    }

    pub fn update_task(&mut self, request: UpdateTaskRequest) -> Result<Task, Refusal> {
        let mut patch = request.task.ok_or_else(|| Refusal::invalid("task", "is required"))?;
        patch.status = None;
        let id = self.find_with_etag(&patch.name, &patch.etag)?;
        let task = patched(self.state.tasks[&id].task(), &patch, request.update_mask.as_ref())?;
        self.store_task(Some(id), validate::task(Some(task))?)
    }

    /// Creates a task or replaces an existing one, if it fits the rest of the state.
    pub(super) fn store_task(&mut self, existing: Option<TaskId>, checked: Checked) -> Result<Task, Refusal> {
        self.check_scope_of(&checked.task)?;
        let path = || "task".to_owned();
        let mut problems = self.graph_problems(&[&checked.task], &HashSet::new(), &|_| path());
        problems.extend(self.unknown_resources(&checked.task, &Amounts::new(), &path, true));
        problems.extend(self.spent_schedule(&checked, existing, path));
        Refusal::unless_empty(problems)?;
        let id = match existing {
            Some(id) => {
                self.replace_task(id, checked);
                id
            }
            None => self.insert_task(checked),
        };
        self.finish_graph_edits();
        Ok(self.state.task_view(id))
    }

    pub fn delete_task(&mut self, name: &str, etag: &str) -> Result<(), Refusal> {
        let id = self.find_with_etag(name, etag)?;
        self.check_no_followers(&[id].into(), &HashSet::new())?;
        self.remove_task(id);
        Ok(())
    }

    pub fn set_task_active(&mut self, name: &str, etag: &str, active: bool) -> Result<Task, Refusal> {
        let id = self.find_with_etag(name, etag)?;
        self.switch(id, active);
        Ok(self.state.task_view(id))
    }

    pub fn change_tasks(&mut self, request: &ChangeTasksRequest) -> Result<ChangeTasksResponse, Refusal> {
        let ids = self.state.select(&request.names, &request.selector)?;
        let names = self.names(&ids, MAX_NAMES_PER_REPLY);
        let mut affected = Vec::new();
        match request.action() {
            TaskAction::Unspecified => return Err(Refusal::invalid("action", "is required")),
            TaskAction::Activate => ids.iter().for_each(|id| self.switch(*id, true)),
            TaskAction::Deactivate => {
                affected =
                    self.names(&self.state.with_descendants(&ids, |_| true)[ids.len()..], MAX_AFFECTED_PER_REPLY);
                ids.iter().for_each(|id| self.switch(*id, false));
            }
            TaskAction::Delete => {
                self.check_no_followers(&ids.iter().copied().collect(), &HashSet::new())?;
                ids.iter().for_each(|id| self.remove_task(*id));
            }
        }
        Ok(ChangeTasksResponse { names, count: ids.len() as u32, affected })
    }

    /// A name can take 512 bytes, so the count alone does not bound a reply.
    fn names(&self, ids: &[TaskId], most: usize) -> Vec<String> {
        let mut room = crate::limits::MAX_REPLY_BYTES * 3 / 4;
        (ids.iter().take(most))
            .map(|id| self.state.tasks[id].name().to_owned())
            .take_while(|name| room.checked_sub(name.len() + 3).map(|left| room = left).is_some())
            .collect()
    }

    pub(super) fn find_with_etag(&self, name: &str, etag: &str) -> Result<TaskId, Refusal> {
        let id = self.state.find(name)?;
        if !etag.is_empty() && etag != self.state.etag(id) {
            let message = format!("task {} has changed since its etag was read; read it again", quoted(name));
            return Err(Refusal::new(Reason::EtagMismatch, message));
        }
        Ok(id)
    }

    /// A task can hold its parents back, so they must be the caller's too, unless someone with more rights linked them.
    pub(super) fn check_scope_of(&self, task: &Task) -> Result<(), Refusal> {
        self.state.check_scope(&task.name)?;
        let id = self.state.names.get(task.name.as_str());
        let is_linked = |parent: &str| {
            self.state.followers.get(parent).zip(id).is_some_and(|(children, id)| children.contains_key(id))
        };
        task.after.iter().filter(|edge| !is_linked(&edge.task)).try_for_each(|edge| self.state.check_scope(&edge.task))
    }

    pub(super) fn check_room(&self, added: usize) -> Result<(), Refusal> {
        if self.state.names.len() + added > MAX_TASKS {
            return Err(Refusal::new(Reason::LimitReached, format!("a cluster holds at most {MAX_TASKS} tasks")));
        }
        Ok(())
    }

    /// A schedule may run out while it is stored, but nobody means to set one that already has.
    pub(super) fn spent_schedule(
        &self,
        checked: &Checked,
        existing: Option<TaskId>,
        path: impl FnOnce() -> String,
    ) -> Option<Problem> {
        let schedule = checked.schedule.as_ref()?;
        let unchanged = existing.is_some_and(|id| same_timing(&self.state.tasks[&id].peek(), &checked.task));
        let spent = !self.takes_spent_schedules
            && !unchanged
            && schedule.next_after(date_time(self.now - length(schedule.offset()))).is_none();
        spent.then(|| Problem::new(path() + ".schedule", "never fires: all its times are in the past"))
    }

    pub(super) fn insert_task(&mut self, checked: Checked) -> TaskId {
        let meta = self.edit_meta();
        meta.last_task_id += 1;
        let id = meta.last_task_id;
        let record = TaskRecord {
            task: Some(checked.task),
            revision: 1,
            create_micros: self.now,
            update_micros: self.now,
            deleted: false,
            updated_by: self.caller.clone(),
            author_prefix: self.state.scope.clone(),
        };
        let definition = Definition::parsed(record, checked.schedule);
        let mut state = TaskState { inactive: checked.active == Some(false), ..TaskState::default() };
        schedule_from(self.now, &definition, &mut state);
        self.put_task(id, Some(definition));
        self.put_task_state(id, Some(state));
        self.note_graph_edit(id, None);
        self.note_task_event(EventKind::TaskCreated, id, None);
        self.note_deadline_edit(id);
        id
    }

    pub(super) fn replace_task(&mut self, id: TaskId, checked: Checked) {
        let old = self.state.tasks[&id].clone();
        if *old.task() != checked.task {
            let retimed = !same_timing(old.task(), &checked.task);
            if retimed {
                self.take_due_fires(id);
            }
            if self.state.keeps_to(id, old.revision) {
                self.put_revision(id, old.revision, Some(old.clone()));
            }
            let record = TaskRecord {
                task: Some(checked.task),
                revision: old.revision + 1,
                update_micros: self.now,
                updated_by: self.caller.clone(),
                author_prefix: old.record().author_prefix.clone().max(self.state.scope.clone()),
                ..*old.record()
            };
            self.put_task(id, Some(Definition::parsed(record, checked.schedule)));
            self.note_task_event(EventKind::TaskUpdated, id, None);
            self.note_deadline_edit(id);
            if retimed || old.parents() != self.state.tasks[&id].parents() {
                self.note_graph_edit(id, Some(&old));
            }
            if retimed {
                let new = self.state.tasks[&id].clone();
                // With less jitter, the fire that the old jitter was still holding back is due at once.
                let is_same = old.task().schedule == new.task().schedule && old.task().timezone == new.task().timezone;
                let since = self.now - if is_same { (old.offset() - new.offset()).max(0) } else { 0 };
                self.edit_task_state(id, |state| schedule_from(since, &new, state));
            }
            self.redirect_notices(id, &old.task().notify, &self.state.tasks[&id].task().notify.clone());
            if !self.state.tasks[&id].task().hold_on_failure {
                self.release_hold(id);
            }
        }
        if let Some(active) = checked.active {
            self.set_active(id, active);
        }
    }

    /// Unlike a file that says `active: true`, a person's `activate` also lifts a hold.
    fn switch(&mut self, id: TaskId, active: bool) {
        if active {
            self.release_hold(id);
        }
        self.set_active(id, active);
    }

    pub(super) fn release_hold(&mut self, id: TaskId) {
        if self.state.task_state(id).held_by_run != 0 {
            self.take_due_fires(id);
            self.edit_task_state(id, |state| state.held_by_run = 0);
        }
    }

    fn set_active(&mut self, id: TaskId, active: bool) {
        if self.state.task_state(id).inactive != active {
            return;
        }
        self.take_due_fires(id);
        self.reschedule(id, |state| state.inactive = !active);
        let definition = self.state.tasks[&id].clone();
        self.note_task_event(EventKind::TaskUpdated, id, None);
        self.note_deadline_edit(id);
        // To a task that is switched on, all its edges are new.
        self.note_graph_edit(id, (!active).then_some(&*definition));
        if !active {
            self.drop_waiting_fires(id, DropReason::Inactive, |_| true);
        }
    }

    /// For a simulation: no fire comes any more, while all that waits goes on.
    pub(crate) fn end_schedules(&mut self) {
        for (_, id) in self.state.due.clone() {
            self.edit_task_state(id, |state| state.due_micros = None);
        }
    }

    /// Edits a task's state, and schedules it from now on.
    pub(super) fn reschedule(&mut self, id: TaskId, edit: impl FnOnce(&mut TaskState)) {
        let (definition, now) = (self.state.tasks[&id].clone(), self.now);
        self.edit_task_state(id, |state| {
            edit(state);
            schedule_from(now, &definition, state);
        });
    }

    pub(super) fn remove_task(&mut self, id: TaskId) {
        let old = self.state.tasks[&id].clone();
        self.note_graph_edit(id, Some(&old));
        self.note_task_event(EventKind::TaskDeleted, id, None);
        self.redirect_notices(id, &[], &[]);
        let mendable: Vec<_> = self.state.mendable(id).map(|(key, _)| key).collect();
        mendable.into_iter().for_each(|key| self.put_mendable(key, None));
        let had_records = self.state.task_state(id).last_number > 0;
        // Runs that nothing has to wait for go first, so that the name is taken only by one that is still stopping.
        let idle = self.state.live_runs(id).filter(|(_, run)| !run.may_be_running());
        for key in idle.map(|(key, _)| key).collect::<Vec<_>>() {
            let run = self.take_run(key);
            self.release_followers(key, &run, true);
        }
        let running: Vec<_> = self.state.live_runs(id).map(|(key, _)| key).collect();
        if running.is_empty() {
            self.forget_task(id);
        } else {
            let record = TaskRecord { deleted: true, ..old.record().clone() };
            self.put_task(id, Some(Definition::parsed(record, old.schedule().cloned())));
            self.reschedule(id, |state| (state.inactive, state.watch) = (true, None));
            running.into_iter().for_each(|key| self.stop_run(key, RunState::Cancelled, "its task was deleted"));
        }
        if had_records {
            Cold::OF_TASKS.into_iter().for_each(|table| self.delete_cold(table.range(id, 0..u64::MAX)));
        }
    }

    pub(super) fn forget_task(&mut self, id: TaskId) {
        let successor = self.state.names.get(self.state.tasks[&id].name()).copied();
        self.touched.extend(successor);
        self.put_task(id, None);
        self.put_task_state(id, None);
    }
}

/// Never goes back before a fire that was taken, whatever the clock says.
fn schedule_from(now: i64, definition: &Definition, state: &mut TaskState) {
    state.taken_micros = state.taken_micros.max(now - definition.offset());
    state.due_micros = definition.due_after(state.taken_micros).filter(|_| !state.inactive);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_has_room_for_exactly_the_limit() {
        let draft = Draft::default();
        assert!(draft.check_room(MAX_TASKS).is_ok());
        assert_eq!(draft.check_room(MAX_TASKS + 1).unwrap_err().reason, Reason::LimitReached);
    }
}
