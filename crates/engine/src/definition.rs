//! A stored task, with what is computed from it.

use std::sync::OnceLock;

use quoron_proto::internal::TaskRecord;
use quoron_proto::v1::{Parent, Task};
use quoron_schedule::{Schedule, Spec, Zone};

use crate::time::{Micros, date_time, length};

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub record: TaskRecord,
    /// Parsed on first use: followers never need it, and must not fail over what another version accepted.
    schedule: OnceLock<Option<Schedule>>,
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.record == other.record
    }
}

pub(crate) fn parse_schedule(task: &Task) -> Result<Option<Schedule>, quoron_schedule::Error> {
    if task.schedule.is_empty() {
        return Zone::named(&task.timezone).map(|_| None);
    }
    let spec = Spec {
        expression: &task.schedule,
        timezone: &task.timezone,
        name: &task.name,
        start: &task.start,
        end: &task.end,
        except: &task.except,
        jitter: quoron_proto::time::duration(task.jitter),
    };
    Schedule::new(&spec).map(Some)
}

/// Whether two versions of a task fire at the same times.
pub(crate) fn same_timing(a: &Task, b: &Task) -> bool {
    (&a.schedule, &a.timezone, &a.start, &a.end, &a.except, a.jitter)
        == (&b.schedule, &b.timezone, &b.start, &b.end, &b.except, b.jitter)
}

impl Definition {
    pub fn stored(mut record: TaskRecord) -> Self {
        // Decoding leaves room for four steps where most tasks have one.
        record.task.get_or_insert_default().steps.shrink_to_fit();
        Self { record, schedule: OnceLock::new() }
    }

    pub fn parsed(record: TaskRecord, schedule: Option<Schedule>) -> Self {
        Self { schedule: OnceLock::from(schedule), ..Self::stored(record) }
    }

    pub fn task(&self) -> &Task {
        self.record.task.as_ref().expect("the constructor sets it")
    }

    pub fn name(&self) -> &str {
        &self.task().name
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.get_or_init(|| parse_schedule(self.task()).ok().flatten()).as_ref()
    }

    pub fn parents(&self) -> &[Parent] {
        // A deleted task has left the graph, even while its last run is stopping.
        if self.record.deleted { &[] } else { &self.task().after }
    }

    /// The zone that the task names, in `timezone` or in its schedule.
    pub fn own_zone(&self) -> Option<Zone> {
        let named = &self.task().timezone;
        let zone = self.schedule().map_or_else(|| Zone::named(named).ok(), |schedule| Some(schedule.zone().clone()))?;
        (!named.is_empty() || zone.name() != Zone::default().name()).then_some(zone)
    }

    /// The usual time between fires: the shortest of the next few, so that a weekend does not count.
    pub fn interval_after(&self, time: Micros) -> Micros {
        let fires: Vec<Micros> =
            std::iter::successors(self.fire_after(time), |time| self.fire_after(*time)).take(4).collect();
        fires.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0)
    }

    /// Without jitter.
    pub fn fire_after(&self, time: Micros) -> Option<Micros> {
        Some(self.schedule()?.next_after(date_time(time))?.timestamp_micros())
    }

    /// How long after its nominal time a fire starts.
    pub fn offset(&self) -> Micros {
        self.schedule().map_or(0, |schedule| length(schedule.offset()))
    }

    /// When the first fire after the nominal time `taken` starts.
    pub fn due_after(&self, taken: Micros) -> Option<Micros> {
        Some(self.fire_after(taken)? + self.offset())
    }
}
