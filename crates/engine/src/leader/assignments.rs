//! What an agent is told about a run.

use quoron_proto::agent::Assignment;
use quoron_proto::agent::attach_response::Message;
use quoron_proto::v1::Overlap;

use super::{Engine, LinkId};
use crate::state::{Live, RunKey};
use crate::time::{date_time, stamp};

impl Engine {
    pub(super) fn send_assignment(&mut self, link: LinkId, key: RunKey) {
        let state = self.state();
        let (run, definition) = (&state.runs[&key], state.definition_of(key));
        let Some(attempt) = &run.attempt else { return };
        let mut params = definition.task().params.clone();
        params.extend(run.run().params.clone());
        let task_state = state.task_state(key.0);
        // Runs that may execute side by side must not take each other for leftovers.
        let lock_number = if definition.task().overlap() == Overlap::Allow { key.1 } else { 0 };
        let zone = definition.own_zone().unwrap_or_else(|| state.zone(key.0));
        let assignment = Assignment {
            fence: attempt.fence,
            task: Some(definition.task().clone()),
            number: key.1,
            run_id: run.run_id.clone(),
            attempt: run.run().attempts,
            first_step: run.next_step,
            params,
            scheduled_time: run.run().scheduled_time,
            scheduled_date: zone.local(date_time(run.scheduled())).date_naive().to_string(),
            last_success_time: task_state.last_success_micros.map(stamp),
            bound: attempt.bound,
            lock_name: format!("{}/{}.{lock_number}", state.meta.salt, definition.name()),
            cleanup: run.cleanup.is_some(),
            marker_scope: format!("{}/{}", state.meta.salt, key.0),
            oldest_retryable_number: task_state.survivors.first().copied().unwrap_or(task_state.truncated_number + 1),
        };
        self.send(link, Message::Assignment(Box::new(assignment)));
    }
}
