//! Sending notifications. Agents do it, as one-step assignments outside any run and any limit, so a
//! slow target holds up nothing. A notice stays in the state until an agent reports success; if the
//! leader or the agent is lost before that, it is sent again.

use std::collections::{BTreeMap, BTreeSet};

use quoron_proto::agent::attach_response::Message;
use quoron_proto::agent::{Acknowledgement, Assignment};
use quoron_proto::internal::{Notice, Outbox};
use quoron_proto::keyword;
use quoron_proto::v1::{StepResult, StepState};

use super::{Engine, LinkId};
use crate::draft::next_notice;
use crate::policy::{DELIVERY_TIMEOUT, delivery_task};
use crate::state::{Needs, OutboxKey};
use crate::time::{Micros, SECOND, date_time, stamp};

const MAX_IN_FLIGHT: usize = 32;

struct Delivery {
    key: OutboxKey,
    notice: Notice,
    link: LinkId,
    /// On the monotonic clock: when an agent that has not answered is taken for frozen.
    expiry: Micros,
}

#[derive(Default)]
pub(super) struct Deliveries {
    /// By fence.
    in_flight: BTreeMap<u64, Delivery>,
    /// When to look at an outbox again. An entry may be outdated, which costs only a look.
    looks: BTreeSet<(Micros, OutboxKey)>,
    /// Outboxes with a notice that is due, in that order: targets that hang must not keep the others out.
    ready: BTreeSet<(Micros, OutboxKey)>,
}

impl Engine {
    pub(super) fn next_delivery(&self) -> Option<Micros> {
        let expiries = self.deliveries.in_flight.values().map(|sent| self.now.wall + sent.expiry - self.now.monotonic);
        expiries.chain(self.deliveries.looks.first().map(|(time, _)| *time)).min()
    }

    pub(super) fn deliver_notices(&mut self) {
        let is_lost = |sent: &Delivery| sent.expiry <= self.now.monotonic || !self.agents.is_open(sent.link);
        let lost: Vec<u64> =
            self.deliveries.in_flight.iter().filter(|(_, sent)| is_lost(sent)).map(|(fence, _)| *fence).collect();
        for sent in lost.iter().filter_map(|fence| self.deliveries.in_flight.remove(fence)) {
            self.draft.end_delivery(sent.key, &sent.notice, "the agent that was sending it was lost".to_owned());
        }
        while let Some((_, key)) = self.deliveries.looks.first().copied().filter(|(time, _)| *time <= self.now.wall) {
            self.deliveries.looks.pop_first();
            self.draft.changed_outboxes.insert(key);
        }
        while let Some(key) = self.draft.changed_outboxes.pop_first() {
            let Some(keep_until) = self.draft.tidy_outbox(key) else { continue };
            match next_notice(&self.state().outboxes[&key]).map_or(keep_until, |(due, _)| due) {
                due if due <= self.now.wall => drop(self.deliveries.ready.insert((due, key))),
                due => drop(self.deliveries.looks.insert((due, key))),
            }
        }
        while self.deliveries.in_flight.len() < MAX_IN_FLIGHT
            && let Some((_, key)) = self.deliveries.ready.pop_first()
        {
            if let Some(outbox) = self.state().outboxes.get(&key).cloned()
                && !self.deliveries.in_flight.values().any(|sent| sent.key == key)
            {
                self.send_notice(key, &outbox);
            }
        }
    }

    fn send_notice(&mut self, key: OutboxKey, outbox: &Outbox) {
        let Some((_, notice)) = next_notice(outbox).filter(|(due, _)| *due <= self.now.wall) else { return };
        let task = delivery_task(&outbox.task, &outbox.target.clone().unwrap_or_default(), notice.count);
        let needs = Needs::of(&task, false);
        let links: Vec<LinkId> =
            self.state().able_agents(&needs).filter_map(|agent| self.agents.leased_link(&agent.name)).collect();
        if links.is_empty() {
            // No write: agents are away for a moment at each change of leader.
            self.deliveries.looks.insert((self.now.wall + SECOND / 4, key));
            return;
        }
        // One agent may be unable to reach the target.
        let link = links[outbox.failures as usize % links.len()];
        self.draft.edit_meta().last_fence += 1;
        let (fence, time) = (self.state().meta.last_fence, date_time(notice.raised_micros));
        let more = if notice.count > 1 {
            format!(" ({} events since the last notification)", notice.count)
        } else {
            String::new()
        };
        let params = [
            ("event", keyword(notice.trigger())),
            ("message", format!("{}{more}", notice.message)),
            ("count", notice.count.to_string()),
        ];
        let mut params: BTreeMap<String, String> = params.map(|(name, value)| (name.to_owned(), value)).into();
        // Slack reads these three as markup, with which a step's output could ping a whole channel.
        params.insert(
            "text".to_owned(),
            params["message"].replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        );
        let assignment = Assignment {
            fence,
            task: Some(task),
            number: notice.run,
            run_id: format!(
                "{:032x}",
                xxhash_rust::xxh3::xxh3_128(
                    format!("{}{key:?}{}{time}", self.state().meta.salt, notice.serial).as_bytes()
                )
            ),
            attempt: outbox.failures + 1,
            first_step: 1,
            params,
            scheduled_time: Some(stamp(notice.raised_micros)),
            scheduled_date: time.date_naive().to_string(),
            ..Assignment::default()
        };
        let expiry = self.now.monotonic + DELIVERY_TIMEOUT + 10 * SECOND;
        self.deliveries.in_flight.insert(fence, Delivery { key, notice: notice.clone(), link, expiry });
        self.send(link, Message::Assignment(Box::new(assignment)));
    }

    /// Returns whether the report was that of a delivery.
    pub(super) fn end_delivery(&mut self, link: LinkId, fence: u64, result: &StepResult) -> bool {
        let Some(sent) = self.deliveries.in_flight.remove(&fence) else { return false };
        let error = match result.state() {
            StepState::Succeeded => String::new(),
            _ => format!("it failed: {}", result.error),
        };
        self.draft.end_delivery(sent.key, &sent.notice, error);
        self.send(link, Message::Acknowledgement(Acknowledgement { fence, step: result.step, last: true }));
        true
    }
}
