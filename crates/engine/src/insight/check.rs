//! Advice on tasks.

use quoron_proto::agent::Profile;
use quoron_proto::v1::{
    ApplyTasksRequest, CheckTasksRequest, CheckTasksResponse, Counts, Finding, FindingKind, PolicyCost, Task,
    WaitReason,
};

use super::lengths;
use crate::draft::next_notice;
use crate::policy::delivery_task;
use crate::refusal::Refusal;
use crate::selector::Selector;
use crate::simulation::{Scenario, compare_policies};
use crate::state::{Deadline, Needs, State, TaskId};
use crate::time::{DAY, MINUTE, Micros, date_time, local_words, words};
use crate::view::{Journal, NAME_TOKEN_PREFIX, first_name, hopeless_words, page_size};

/// How many of the newest durations each policy is tried on.
const SIMULATED_FIRES: usize = 200;

fn dropped(counts: &Counts) -> u64 {
    let by_overlap = counts.dropped_coalesced + counts.dropped_overlap + counts.dropped_queue_full;
    by_overlap + counts.dropped_missed + counts.dropped_late + counts.dropped_held + counts.dropped_unpaired
}

impl State {
    pub fn check_tasks(
        &self,
        journal: &dyn Journal,
        request: &CheckTasksRequest,
        now: Micros,
    ) -> Result<CheckTasksResponse, Refusal> {
        let (selector, first) = (Selector::parse("selector", &request.selector)?, first_name(&request.page_token)?);
        let mut named = request
            .names
            .iter()
            .map(|name| Ok((name.as_str(), self.find(name)?)))
            .collect::<Result<Vec<_>, Refusal>>()?;
        named.sort_unstable();
        named.dedup();
        let all = request.names.is_empty().then(|| self.matching_from(first, &selector)).into_iter().flatten();
        let named = named.into_iter().filter(|(name, id)| *name >= first && self.tasks[id].matches(&selector));
        let (mut tasks, mut findings) = (named.chain(all), Vec::new());
        // A check of all tasks must not leave them unfolded in the state that others share.
        let mut own = self.clone();
        for (_, id) in tasks.by_ref().take(page_size(request.page_size)?) {
            if !self.task_state(id).inactive {
                own.tasks.insert(id, self.tasks[&id].folded_copy());
                findings.extend(own.findings(journal, id, now)?);
            }
        }
        let next_page_token = tasks.next().map_or_default(|(name, _)| format!("{NAME_TOKEN_PREFIX}{name}"));
        Ok(CheckTasksResponse { findings, next_page_token })
    }

    fn findings(&self, journal: &dyn Journal, id: TaskId, now: Micros) -> Result<Vec<Finding>, Refusal> {
        let (task, state) = (self.tasks[&id].task(), self.task_state(id));
        let finding = |kind: FindingKind, message| Finding {
            task: task.name.clone(),
            kind: kind.into(),
            message,
            costs: Vec::new(),
        };
        let mut findings = Vec::new();
        if let Some((message, costs)) = self.overlap_advice(journal, id, now)? {
            findings.push(Finding { costs, ..finding(FindingKind::Overlap, message) });
        }
        let held = format!("run {} failed and holds it; mend the cause, then `retry` or `activate`", state.held_by_run);
        let is_limited = task.timeout.is_some()
            || task.idle_timeout.is_some()
            || task.steps.iter().all(|step| step.timeout.is_some() || step.idle_timeout.is_some());
        let unlimited = || "it has no `timeout`, so a run that hangs would keep it busy for ever".to_owned();
        let advice = [
            (FindingKind::Held, (state.held_by_run != 0).then_some(held)),
            (FindingKind::DroppedFires, self.drop_advice(journal, id, now)?),
            (FindingKind::NoAgent, self.agent_advice(id)),
            (FindingKind::DeadlineAtRisk, self.deadline_advice(id, now)),
            (FindingKind::Undelivered, self.sender_advice(id).or_else(|| self.delivery_advice(id, now))),
            (FindingKind::NoTimeout, (!is_limited).then(unlimited)),
        ];
        findings.extend(advice.into_iter().filter_map(|(kind, message)| Some(finding(kind, message?))));
        Ok(findings)
    }

    /// One long run is enough to drop fires, so the longest decides and not the average.
    fn overlap_advice(
        &self,
        journal: &dyn Journal,
        id: TaskId,
        now: Micros,
    ) -> Result<Option<(String, Vec<PolicyCost>)>, Refusal> {
        let (task, state) = (&self.tasks[&id], self.task_state(id));
        let interval = task.interval_after(now);
        if interval == 0 || state.longest_micros <= interval {
            return Ok(None);
        }
        let mut lengths = lengths(journal, id)?;
        // The longest of all may be from before the task was mended; the journal tells whether it still happens.
        let Some(longest) = lengths.iter().copied().max().filter(|longest| *longest > interval) else {
            return Ok(None);
        };
        let (over, runs) = (lengths.iter().filter(|length| **length > interval).count(), lengths.len());
        let counts = state.counts.as_deref().copied().unwrap_or_default();
        let message = format!(
            "its longest run took {}, and it fires every {}: {over} of the last {runs} runs took longer than that, and {} fires were dropped because it was busy",
            words(longest),
            words(interval),
            counts.dropped_coalesced + counts.dropped_overlap + counts.dropped_queue_full,
        );
        let place = lengths.iter().rposition(|length| *length == longest).unwrap_or(0);
        lengths.drain(..runs.saturating_sub(SIMULATED_FIRES).min(place));
        lengths.truncate(SIMULATED_FIRES);
        let Task { name, schedule, timezone, steps, max_queued, max_parallel, .. } = task.task().clone();
        let alone = Task { name: name.clone(), schedule, timezone, steps, max_queued, max_parallel, ..Task::default() };
        let fires = std::iter::successors(task.fire_after(now), |fire| task.fire_after(*fire));
        let scenario = Scenario {
            tasks: ApplyTasksRequest { tasks: vec![alone], ..ApplyTasksRequest::default() },
            agents: vec![Profile { name: "any".to_owned(), ..Profile::default() }],
            concurrent: Some(self.concurrent() as u32),
            start: now,
            end: fires.take(lengths.len()).last().unwrap_or(now),
            lengths: [(name, lengths)].into(),
            ..Scenario::default()
        };
        Ok(Some((message, compare_policies(&scenario, None, &mut drop)?.into_iter().map(|(cost, _)| cost).collect())))
    }

    fn drop_advice(&self, journal: &dyn Journal, id: TaskId, now: Micros) -> Result<Option<String>, Refusal> {
        let name = self.tasks[&id].name();
        if self.task_state(id).counts.as_deref().is_none_or(|counts| dropped(counts) == 0) {
            return Ok(None);
        }
        let yesterday = date_time(now - DAY).date_naive().to_string();
        let days = self.list_day_summaries(journal, name)?.days.into_iter().take_while(|day| day.date >= yesterday);
        let count: u64 = days.filter_map(|day| day.counts).map(|counts| dropped(&counts)).sum();
        Ok((count > 0)
            .then(|| format!("{count} of its fires were dropped today and yesterday; `quoron runs {name}` shows why")))
    }

    fn agent_advice(&self, id: TaskId) -> Option<String> {
        let needs = Needs::of(self.tasks[&id].task(), true);
        let needs = Needs { claim: self.claim(id, self.tasks[&id].task(), &needs), ..needs };
        self.hopeless(&needs).map(|reason| match reason {
            WaitReason::Agent => format!("no agent can take it now: a run {}", hopeless_words(self, &needs, reason)),
            _ => format!("a run {}", hopeless_words(self, &needs, reason)),
        })
    }

    /// At risk is what leaves less than a tenth of the time to spare.
    fn deadline_advice(&self, id: TaskId, now: Micros) -> Option<String> {
        let (zone, cycle) = (self.zone(id), self.task_state(id).watch.as_deref().filter(|watch| !watch.is_stale)?);
        let upcoming = self
            .next_cycle(id, now)
            .and_then(|next| Some((next, Deadline::parse(&self.tasks[&id].task().deadline)?.of_cycle(next.0, &zone)?)));
        let watched = ((cycle.cycle_micros, cycle.length_micros), cycle.deadline_micros);
        [watched].into_iter().chain(upcoming).find_map(|(cycle, deadline)| {
            let finish = self.expected_finish(id, cycle, now);
            let (end, due) = (local_words(finish, &zone), local_words(deadline, &zone));
            (finish > now.max(deadline - (deadline - cycle.0) / 10))
                .then(|| format!("by the learned durations it will end at {end}, and its deadline is {due}"))
        })
    }

    fn sender_advice(&self, id: TaskId) -> Option<String> {
        let task = self.tasks[&id].task();
        task.notify.iter().enumerate().find_map(|(place, target)| {
            let needs = Needs::of(&delivery_task(&task.name, target, 1), false);
            let lack = hopeless_words(self, &needs, self.hopeless(&needs)?);
            Some(format!("no agent can send to `notify[{place}]`: a notification {lack}"))
        })
    }

    fn delivery_advice(&self, id: TaskId, now: Micros) -> Option<String> {
        self.outboxes.range((id, 0)..(id, u64::MAX)).find_map(|((_, place), outbox)| {
            let (due, _) = next_notice(outbox)?;
            let why = if outbox.failures > 0 { &outbox.error } else { "no agent can send it" };
            (outbox.failures > 0 || now - due > MINUTE)
                .then(|| format!("a notification to `notify[{place}]` is waiting, as {why}"))
        })
    }
}
