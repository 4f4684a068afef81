//! Step results from agents.

use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Acknowledgement, Report};

use super::{Engine, LinkId};

impl Engine {
    /// A report under an old fence, or one that was taken before, is acknowledged and changes nothing.
    pub(super) fn report(&mut self, agent: &str, link: LinkId, report: Report) {
        let (fence, result) = (report.fence, report.result.unwrap_or_default());
        if self.end_delivery(link, fence, &result) {
            return;
        }
        let step = result.step;
        let held = |engine: &Self| {
            let key = *engine.state().attempts.get(&fence)?;
            (engine.state().runs[&key].attempt.as_ref()?.agent == agent).then_some(key)
        };
        if let Some(key) = held(self) {
            let expected = self.state().runs[&key].next_step;
            if step > expected {
                return;
            }
            if step == expected {
                let blamed = !self.state().agents.get(agent).is_some_and(|agent| agent.retiring);
                self.draft.end_step(key, result, blamed);
            }
        }
        let last = held(self).is_none();
        // A stop that was decided earlier must arrive first, or the next step would start in between.
        self.send_stops();
        self.send(link, Message::Acknowledgement(Acknowledgement { fence, step, last }));
    }
}
