//! Reading tasks.

use std::collections::BTreeMap;

use quoron_proto::v1::{ListTasksRequest, ListTasksResponse, Task, TaskCondition, TaskStatus};

use super::{first_name, page_by_name, words};
use crate::refusal::Refusal;
use crate::selector::Selector;
use crate::state::{State, TaskId};
use crate::time::{proto_length, stamp};

/// Up to this many tasks in a condition are sorted by name, in place of a scan of all names.
const MOST_SORTED: usize = 10_000;

impl State {
    pub fn get_task(&self, name: &str) -> Result<Task, Refusal> {
        self.find(name).map(|id| self.task_view(id))
    }

    pub fn list_tasks(&self, request: &ListTasksRequest) -> Result<ListTasksResponse, Refusal> {
        let selector = Selector::parse("selector", &request.selector)?;
        let first = first_name(&request.page_token)?;
        let candidates = match request.focus.as_str() {
            "" => self.few_candidates(request.condition()),
            focus => Some(self.by_name(self.lineage(self.find(focus)?))),
        };
        let rest: Box<dyn Iterator<Item = (&str, TaskId)>> = match candidates {
            None => Box::new(self.matching_from(first, &selector)),
            Some(few) => Box::new(
                few.into_iter()
                    .filter(|(name, id)| *name >= first && self.in_scope(name) && self.tasks[id].matches(&selector)),
            ),
        };
        let part = request.name_part.as_bytes();
        let has_part = |name: &str| {
            part.is_empty() || name.as_bytes().windows(part.len()).any(|found| found.eq_ignore_ascii_case(part))
        };
        let matching = rest.filter(|(name, id)| has_part(name) && self.is_in_condition(*id, request.condition()));
        let view = |id| {
            let task = self.task_view(id);
            if request.omit_steps { Task { steps: Vec::new(), ..task } } else { task }
        };
        let (tasks, next_page_token) = page_by_name(matching.map(|(name, id)| (name, view(id))), request.page_size)?;
        Ok(ListTasksResponse { tasks, next_page_token })
    }

    /// By name, the tasks that may be in a condition. `None` if they are so many that a scan soon fills a page.
    fn few_candidates(&self, condition: TaskCondition) -> Option<BTreeMap<&str, TaskId>> {
        let ids: Box<dyn Iterator<Item = TaskId>> = match condition {
            TaskCondition::Unspecified => return None,
            TaskCondition::Running | TaskCondition::Waiting => Box::new(self.live_tasks()),
            TaskCondition::Failing => Box::new(self.failing.iter().copied()),
            TaskCondition::Stopped => Box::new(self.stopped.iter().copied()),
            TaskCondition::Inactive => Box::new(self.inactive.iter().copied()),
        };
        let ids = Some(ids.take(MOST_SORTED + 1).collect::<Vec<_>>()).filter(|ids| ids.len() <= MOST_SORTED)?;
        Some(self.by_name(ids))
    }

    fn by_name(&self, ids: Vec<TaskId>) -> BTreeMap<&str, TaskId> {
        ids.into_iter().filter(|id| !self.tasks[id].deleted).map(|id| (self.tasks[&id].name(), id)).collect()
    }

    fn is_in_condition(&self, id: TaskId, condition: TaskCondition) -> bool {
        match condition {
            TaskCondition::Unspecified => true,
            TaskCondition::Running => self.started_runs(id).any(|(_, run)| run.attempt.is_some()),
            TaskCondition::Waiting => self.live_runs(id).any(|(_, run)| run.attempt.is_none()),
            TaskCondition::Failing => self.failing.contains(&id),
            TaskCondition::Stopped => self.stopped.contains(&id),
            TaskCondition::Inactive => self.task_state(id).inactive,
        }
    }

    pub(crate) fn task_view(&self, id: TaskId) -> Task {
        let (active, status) = (Some(!self.task_state(id).inactive), Some(Box::new(self.task_status(id))));
        Task { active, etag: self.etag(id), status, ..self.tasks[&id].peek().into_owned() }
    }

    pub(super) fn task_status(&self, id: TaskId) -> TaskStatus {
        let (record, state) = (self.tasks[&id].peek_record(), self.task_state(id));
        let running = self.started_runs(id).filter(|(_, run)| run.attempt.is_some()).count() as u32;
        TaskStatus {
            next_fire_time: state.due_micros.map(stamp),
            running,
            queued: state.live_runs - running,
            last_run: state.last_run.as_deref().copied(),
            last_success_time: state.last_success_micros.map(stamp),
            counts: state.counts.as_deref().copied(),
            create_time: Some(stamp(record.create_micros)),
            update_time: Some(stamp(record.update_micros)),
            paused: state.paused,
            recent_states: state.recent_states.clone(),
            updated_by: record.updated_by.clone(),
            waiting: words::task_waiting(self, id),
            last_state: state.last_state,
            expected_duration: state.learned.and_then(|usage| proto_length(usage.length_micros)),
            held_by_run: state.held_by_run,
            longest_duration: proto_length(state.longest_micros).filter(|_| state.longest_micros > 0),
        }
    }
}
