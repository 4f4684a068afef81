//! Shortening journals. The engine never reads them: a task's state tells which numbers exist.

use quoron_proto::v1::{TruncateJournalsRequest, TruncateJournalsResponse};

use super::Draft;
use crate::refusal::Refusal;
use crate::state::{Cold, TaskId, changed_at_once};

impl Draft {
    pub fn truncate_journals(
        &mut self,
        request: &TruncateJournalsRequest,
    ) -> Result<TruncateJournalsResponse, Refusal> {
        let ids = if request.names.is_empty() && request.selector.is_empty() {
            let with_journals = self.state.task_states.iter().filter(|(_, state)| state.journal_bytes > 0);
            let is_mine =
                |id: &TaskId| !self.state.tasks[id].deleted && self.state.in_scope(self.state.tasks[id].name());
            changed_at_once(with_journals.map(|(id, _)| *id).filter(is_mine))?
        } else {
            self.state.select(&request.names, &request.selector)?
        };
        let mut response = TruncateJournalsResponse::default();
        for id in ids {
            let removed = match request.keep {
                Some(keep) => self.truncate(id, keep.into(), keep > 0),
                None => self.truncate_by_policy(id),
            };
            response.removed_records += removed;
            response.tasks += u32::from(removed > 0);
        }
        Ok(response)
    }

    pub(crate) fn truncate_by_policy(&mut self, id: TaskId) -> u64 {
        if self.state.task_state(id).journal_bytes == 0 {
            return 0;
        }
        match self.state.tasks[&id].peek().keep.unwrap_or(self.state.resolved_settings().keep) {
            0 => 0,
            keep => self.truncate(id, keep.into(), true),
        }
    }

    /// Leaves the newest `keep` ended records, and returns how many it removed.
    fn truncate(&mut self, id: TaskId, keep: u64, spare_last_run: bool) -> u64 {
        let state = self.state.task_state(id);
        let ended_above =
            |floor: u64, survivors: usize| state.last_number - floor + survivors as u64 - u64::from(state.live_runs);
        let before = ended_above(state.truncated_number, state.survivors.len());
        if before <= keep {
            return 0;
        }
        let is_live = |number: u64| self.state.runs.contains_key(&(id, number));
        let newest_first =
            (state.truncated_number + 1..=state.last_number).rev().chain(state.survivors.iter().rev().copied());
        let Some(cut) = newest_first.filter(|number| !is_live(*number)).nth(keep as usize) else { return 0 };

        let mut survivors: Vec<u64> =
            self.state.live_runs(id).map(|(key, _)| key.1).take_while(|n| *n <= cut).collect();
        let last_run = state.last_run.as_ref().map(|run| run.number).filter(|_| spare_last_run);
        survivors.extend(last_run.filter(|number| *number <= cut && self.state.has_record((id, *number))));
        // The way out of a hold is to retry this run.
        let held = Some(state.held_by_run).filter(|number| spare_last_run && (1..=cut).contains(number));
        survivors.extend(held.filter(|number| self.state.has_record((id, *number))));
        survivors.sort_unstable();
        survivors.dedup();
        let starts = [0].into_iter().chain(survivors.iter().map(|number| number + 1));
        let gaps: Vec<_> =
            starts.zip(survivors.iter().copied().chain([cut + 1])).filter(|(from, to)| from < to).collect();
        survivors.extend(state.survivors.iter().filter(|number| **number > cut));
        let floor = cut.max(state.truncated_number);
        let after = ended_above(floor, survivors.len());
        if after == before {
            return 0;
        }

        for (from, to) in gaps {
            self.delete_cold(Cold::Runs.range(id, from..to));
            self.delete_cold(Cold::StepResults.range(id, from..to));
        }
        self.edit_task_state(id, |state| {
            (state.truncated_number, state.survivors) = (floor, survivors);
            state.journal_bytes = (u128::from(state.journal_bytes) * u128::from(after) / u128::from(before)) as u64;
            state.open_drop.take_if(|open| open.number <= cut);
        });
        before - after
    }
}
