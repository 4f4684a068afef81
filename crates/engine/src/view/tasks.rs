//! Reading tasks.

use quoron_proto::v1::{ListTasksRequest, ListTasksResponse, Task, TaskStatus};

use super::{first_name, page_by_name, words};
use crate::refusal::Refusal;
use crate::selector::Selector;
use crate::state::{State, TaskId};
use crate::time::{proto_length, stamp};

impl State {
    pub fn get_task(&self, name: &str) -> Result<Task, Refusal> {
        self.find(name).map(|id| self.task_view(id))
    }

    pub fn list_tasks(&self, request: &ListTasksRequest) -> Result<ListTasksResponse, Refusal> {
        let selector = Selector::parse("selector", &request.selector)?;
        let rest = self.names_from(first_name(&request.page_token)?);
        let matching = rest.filter(|(_, id)| selector.matches(&self.tasks[id].task().labels));
        let view = |id| {
            let task = self.task_view(id);
            if request.omit_steps { Task { steps: Vec::new(), ..task } } else { task }
        };
        let (tasks, next_page_token) = page_by_name(matching.map(|(name, id)| (name, view(id))), request.page_size)?;
        Ok(ListTasksResponse { tasks, next_page_token })
    }

    pub(crate) fn task_view(&self, id: TaskId) -> Task {
        let (definition, state) = (&self.tasks[&id], self.task_state(id));
        let running = self.started_runs(id).filter(|(_, run)| run.attempt.is_some()).count() as u32;
        let status = TaskStatus {
            next_fire_time: state.due_micros.map(stamp),
            running,
            queued: state.live_runs - running,
            last_run: state.last_run.as_deref().copied(),
            last_success_time: state.last_success_micros.map(stamp),
            counts: state.counts.as_deref().copied(),
            create_time: Some(stamp(definition.record.create_micros)),
            update_time: Some(stamp(definition.record.update_micros)),
            paused: state.paused,
            updated_by: definition.record.updated_by.clone(),
            waiting: words::task_waiting(self, id),
            last_state: state.last_state,
            expected_duration: state.learned.and_then(|usage| proto_length(usage.length_micros)),
            held_by_run: state.held_by_run,
            longest_duration: proto_length(state.longest_micros).filter(|_| state.longest_micros > 0),
        };
        Task {
            active: Some(!state.inactive),
            etag: self.etag(id),
            status: Some(Box::new(status)),
            ..definition.task().clone()
        }
    }
}
