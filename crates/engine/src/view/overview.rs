//! Many tasks at a glance. Only a selector or a focus makes one of these look at more tasks than it shows.

use std::collections::HashSet;

use chrono::{NaiveDate, NaiveTime};
use prost::Message;
use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{Day, GetDayRequest, GetGraphRequest, Graph, Overview, Parent, Run, Task, TaskDay};

use super::{Journal, read};
use crate::limits::{MAX_GRAPH_TASKS, MAX_REPLY_BYTES};
use crate::refusal::{Refusal, quoted, shortened};
use crate::selector::Selector;
use crate::state::{Cold, RunKey, State, TaskId};
use crate::time::{DAY, micros};

const SHOWN: usize = 50;
const RUNS_PER_DAY: usize = 20;
/// Records are numbered when they are queued, so a few of the next day can come before a day's last.
const RECORDS_PER_READ: usize = RUNS_PER_DAY + 4;
const MAX_READS: usize = 50;

fn brief(run: Run) -> Run {
    Run { steps: Vec::new(), params: Default::default(), message: shortened(&run.message, 300), ..run }
}

/// Takes items while they fit a reply, and tells whether any were left.
fn fitting<M: Message>(items: impl Iterator<Item = Result<M, Refusal>>) -> Result<(Vec<M>, bool), Refusal> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for item in items {
        let item = item?;
        bytes += item.encoded_len();
        if bytes > MAX_REPLY_BYTES {
            return Ok((taken, true));
        }
        taken.push(item);
    }
    Ok((taken, false))
}

impl State {
    pub fn overview(&self) -> Overview {
        let is_mine = |id: &TaskId| self.in_scope(self.tasks[id].name());
        let runs = |keys: &mut dyn Iterator<Item = RunKey>| {
            keys.filter(|key| is_mine(&key.0)).take(SHOWN).map(|key| brief(self.brief_run(key))).collect()
        };
        let tasks = |ids: &mut dyn Iterator<Item = TaskId>| {
            ids.filter(is_mine).take(SHOWN).map(|id| self.outline(id, &HashSet::new())).collect()
        };
        let first_waiting = |id| self.live_runs(id).find(|(_, run)| run.attempt.is_none()).map(|(key, _)| key);
        Overview {
            running: runs(&mut self.attempts.values().copied()),
            waiting: runs(&mut self.live_tasks().filter_map(first_waiting)),
            failing: tasks(&mut self.failing.iter().copied()),
            failing_count: if self.scope.is_empty() {
                self.failing.len()
            } else {
                self.failing.iter().copied().filter(is_mine).count()
            } as u64,
            due: tasks(&mut self.due.iter().map(|(_, id)| *id)),
        }
    }

    pub fn graph(&self, request: &GetGraphRequest) -> Result<Graph, Refusal> {
        let (ids, is_cut) = self.chosen(&request.focus, &request.selector, false)?;
        let shown = ids.iter().copied().collect();
        let (tasks, is_too_large) = fitting(ids.into_iter().map(|id| Ok(self.outline(id, &shown))))?;
        Ok(Graph { tasks, is_cut: is_cut || is_too_large })
    }

    pub fn day(&self, journal: &dyn Journal, request: &GetDayRequest) -> Result<Day, Refusal> {
        let date = request
            .date
            .parse::<NaiveDate>()
            .ok()
            .map(|date| date.and_time(NaiveTime::MIN).and_utc().timestamp_micros());
        let number = date.and_then(|start| u32::try_from(start.div_euclid(DAY)).ok());
        let number = number.ok_or_else(|| {
            Refusal::invalid("date", format!("{} is not a date such as 2027-03-01", quoted(&request.date)))
        })?;
        let (ids, is_cut) = self.chosen(&request.focus, &request.selector, true)?;
        let shown = ids.iter().copied().collect();
        let of_task = |id: TaskId| {
            let (summary, last_number) = self.day_summary(journal, id, number)?.unzip();
            let runs =
                last_number.map(|last| self.runs_of_day(journal, id, number, last)).transpose()?.unwrap_or_default();
            let task = Task {
                name: self.tasks[&id].name().to_owned(),
                after: self.edges_within(id, &shown),
                ..Task::default()
            };
            Ok(TaskDay { task: Some(task), runs, summary })
        };
        let (tasks, is_too_large) = fitting(ids.into_iter().map(of_task))?;
        Ok(Day { tasks, is_cut: is_cut || is_too_large })
    }

    fn runs_of_day(&self, journal: &dyn Journal, id: TaskId, day: u32, last_number: u64) -> Result<Vec<Run>, Refusal> {
        let day_of = |run: &Run| micros(run.end_time) / DAY;
        let (mut runs, mut below) = (Vec::new(), last_number + 1);
        for _ in 0..MAX_READS {
            let rows: Vec<LiveRun> = read(journal, Cold::Runs.range(id, 0..below), true, RECORDS_PER_READ)?;
            let records: Vec<Run> = rows.into_iter().filter_map(|row| row.record).collect();
            let oldest = records
                .last()
                .filter(|run| records.len() == RECORDS_PER_READ && day_of(run) >= day.into())
                .map(|run| run.number);
            runs.extend(records.into_iter().filter(|run| day_of(run) == i64::from(day)).map(brief));
            let Some(oldest) = oldest.filter(|_| runs.len() < RUNS_PER_DAY) else { break };
            below = oldest;
        }
        runs.truncate(RUNS_PER_DAY);
        runs.reverse();
        Ok(runs)
    }

    /// The tasks to show, and whether there are more.
    fn chosen(&self, focus: &str, selector: &str, with_unlinked: bool) -> Result<(Vec<TaskId>, bool), Refusal> {
        let selector = Selector::parse("selector", selector)?;
        let candidates: Box<dyn Iterator<Item = TaskId>> = if focus.is_empty() {
            let families = self
                .followers
                .iter()
                .flat_map(|(parent, children)| self.names.get(parent.as_str()).into_iter().chain(children.keys()));
            Box::new(families.copied().chain(with_unlinked.then(|| self.matching(&selector)).into_iter().flatten()))
        } else {
            Box::new(self.lineage(self.find(focus)?).into_iter())
        };
        let mut seen = HashSet::new();
        let is_wanted = |id: &TaskId| self.in_scope(self.tasks[id].name()) && self.tasks[id].matches(&selector);
        let mut ids: Vec<TaskId> =
            candidates.filter(|id| is_wanted(id) && seen.insert(*id)).take(MAX_GRAPH_TASKS + 1).collect();
        let is_cut = ids.len() > MAX_GRAPH_TASKS;
        ids.truncate(MAX_GRAPH_TASKS);
        ids.sort_by_key(|id| self.tasks[id].name());
        Ok((ids, is_cut))
    }

    fn edges_within(&self, id: TaskId, shown: &HashSet<TaskId>) -> Vec<Parent> {
        self.parents(id)
            .take_while(|_| !shown.is_empty())
            .filter(|(parent, _)| shown.contains(parent))
            .map(|(_, edge)| edge.clone())
            .collect()
    }

    /// What a list or a picture shows of a task.
    fn outline(&self, id: TaskId, shown: &HashSet<TaskId>) -> Task {
        let task = self.tasks[&id].peek();
        Task {
            name: task.name.clone(),
            schedule: task.schedule.clone(),
            timezone: task.timezone.clone(),
            active: Some(!self.task_state(id).inactive),
            after: self.edges_within(id, shown),
            status: Some(Box::new(self.task_status(id))),
            ..Task::default()
        }
    }
}
