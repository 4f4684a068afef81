//! Cluster-wide settings, and pauses.

use quoron_proto::internal::AnnounceRequest;
use quoron_proto::v1::{Settings, UpdateSettingsRequest};

use super::Draft;
use crate::fields::{patched, with_edits};
use crate::refusal::Refusal;
use crate::state::{Key, changed_at_once};
use crate::validate;

impl Draft {
    pub fn update_settings(&mut self, request: &UpdateSettingsRequest) -> Result<Settings, Refusal> {
        let patch = request.settings.unwrap_or_default();
        let settings = patched(&self.stored_settings(), &patch, request.update_mask.as_ref())?;
        validate::settings("settings", &settings)?;
        self.store_settings(settings);
        Ok(self.state.settings())
    }

    /// Takes in a server's configuration: what was edited since its last start, or, from a new
    /// server, what nobody has set yet.
    pub fn announce(&mut self, request: &AnnounceRequest) -> Result<(), Refusal> {
        let configured = request.settings.unwrap_or_default();
        validate::settings("scheduler", &configured)?;
        self.note_agent_resources(request.agent_resources.iter());
        let settings = match self.state.announcements.get(&request.server) {
            Some(before) if *before == configured => return Ok(()),
            Some(before) => with_edits(&self.stored_settings(), before, &configured),
            None if configured == Settings::default() => self.stored_settings(),
            None => patched(&configured, &self.stored_settings(), None)?,
        };
        self.store_settings(settings);
        self.dirty.insert(Key::Announcement(request.server.clone()));
        self.state.announcements.insert(request.server.clone(), configured);
        Ok(())
    }

    /// Pauses or resumes a task and all below it or, without a name, the cluster.
    pub fn set_paused(&mut self, task: &str, paused: bool) -> Result<(), Refusal> {
        self.state.check_scope(task)?;
        if task.is_empty() {
            self.store_settings(Settings { enabled: Some(!paused), ..self.stored_settings() });
        } else {
            let id = self.state.find(task)?;
            let branch = self.state.with_descendants(&[id], |_| true).into_iter();
            for id in changed_at_once(branch.filter(|id| self.state.task_state(*id).paused != paused))? {
                self.edit_task_state(id, |state| state.paused = paused);
            }
        }
        Ok(())
    }

    fn stored_settings(&self) -> Settings {
        self.state.meta.settings.unwrap_or_default()
    }

    fn store_settings(&mut self, settings: Settings) {
        // Runs that need no agent are settled only while the cluster is not paused.
        self.capacity_changed |= settings.enabled != self.stored_settings().enabled;
        self.edit_meta().settings = Some(settings);
    }
}
