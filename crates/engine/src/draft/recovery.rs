//! The first term after a restore, or after a recovery from lost quorum.
//!
//! The old cluster may have gone on beyond this state. So nothing that it may have run is run again:
//! what was under way or due is recorded as uncertain, and the cluster waits for a person.

use quoron_proto::v1::{DropReason, RunState};

use super::Draft;
use crate::state::{Key, TaskId};

/// Far more attempts than the old cluster can have made since, so that its fences stay the lower ones.
const FENCE_GAP: u64 = 1 << 40;

impl Draft {
    pub(crate) fn recover(&mut self) {
        if !self.state.is_recovering {
            return;
        }
        self.state.is_recovering = false;
        self.dirty.insert(Key::Recovery);
        let meta = self.edit_meta();
        meta.last_fence += FENCE_GAP;
        meta.settings.get_or_insert_default().enabled = Some(false);
        meta.recoveries += 1;

        let ids: Vec<TaskId> = self.state.tasks.keys().copied().collect();
        for id in ids.iter().copied() {
            self.drop_own_fire(id, DropReason::Uncertain);
        }
        while let Some((key, _)) = self.state.runs.get_min() {
            let why = "the cluster was restored from a state in which it had not ended; it may or may not have run";
            self.finish(*key, RunState::Uncertain, why.to_owned());
        }
        for id in ids {
            if self.state.tasks.contains_key(&id) {
                self.void_results(id);
                self.drop_due_fires(id, DropReason::Uncertain);
            }
        }
        for name in self.state.agents.keys().cloned().collect::<Vec<_>>() {
            self.dismiss_agent(&name);
        }
        "(recovery)".clone_into(&mut self.caller);
        self.audit("Recover", "");
    }

    fn void_results(&mut self, id: TaskId) {
        for parent in self.state.unused_results(id).map(|(parent, _)| parent).collect::<Vec<_>>() {
            self.put_outcome(id, parent, None);
        }
        if self.state.graph_state(id).newest_micros.is_some() {
            self.forget_gathered(id);
        }
    }
}
