//! Reading tasks.

use std::ops::Bound;

use prost::Message;
use quoron_proto::v1::{ListTasksRequest, ListTasksResponse, Task, TaskStatus};

use super::{bad_page_token, page_size};
use crate::limits::MAX_REPLY_BYTES;
use crate::refusal::Refusal;
use crate::selector::Selector;
use crate::state::{State, TaskId};
use crate::time::stamp;

const TOKEN_PREFIX: &str = "from:";

impl State {
    pub fn get_task(&self, name: &str) -> Result<Task, Refusal> {
        self.find(name).map(|id| self.task_view(id))
    }

    pub fn list_tasks(&self, request: &ListTasksRequest) -> Result<ListTasksResponse, Refusal> {
        let (size, selector) = (page_size(request.page_size)?, Selector::parse("selector", &request.selector)?);
        let from = match request.page_token.as_str() {
            "" => "",
            token => token.strip_prefix(TOKEN_PREFIX).ok_or_else(bad_page_token)?,
        };
        let rest = self.names.range::<_, str>((Bound::Included(from), Bound::Unbounded));
        let mut page = ListTasksResponse::default();
        let mut bytes = 0;
        for (name, id) in rest.filter(|(_, id)| selector.matches(&self.tasks[*id].task().labels)) {
            let task = self.task_view(*id);
            bytes += task.encoded_len();
            if page.tasks.len() == size || bytes > MAX_REPLY_BYTES {
                page.next_page_token = format!("{TOKEN_PREFIX}{name}");
                break;
            }
            page.tasks.push(task);
        }
        Ok(page)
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
        };
        Task {
            active: Some(!state.inactive),
            etag: self.etag(id),
            status: Some(Box::new(status)),
            ..definition.task().clone()
        }
    }
}
