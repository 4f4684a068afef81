//! A stored task, with what is computed from it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use prost::{DecodeError, Message};
use quoron_proto::internal::TaskRecord;
use quoron_proto::v1::{Parent, Task};
use quoron_schedule::{Schedule, Spec, Zone};

use crate::selector::{Selector, label_hash};
use crate::time::{Micros, date_time, length};

/// It is kept encoded, which takes a tenth of the memory, beside what the indexes need. The rest unfolds on first use.
#[derive(Debug)]
pub(crate) struct Definition {
    encoded: Box<[u8]>,
    pub name: Arc<str>,
    pub revision: u64,
    pub deleted: bool,
    pub label_hashes: Box<[u64]>,
    parents: Box<[Parent]>,
    unfolded: OnceLock<Box<Unfolded>>,
}

#[derive(Debug)]
struct Unfolded {
    record: TaskRecord,
    /// Parsed on first use: followers never need it, and must not fail over what another version accepted.
    schedule: OnceLock<Option<Schedule>>,
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.encoded == other.encoded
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
    pub fn stored(encoded: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self::folded_from(encoded.into(), &TaskRecord::decode(encoded)?))
    }

    pub fn parsed(record: TaskRecord, schedule: Option<Schedule>) -> Self {
        let folded = Self::folded_from(record.encode_to_vec().into(), &record);
        Self { unfolded: OnceLock::from(Box::new(Unfolded { record, schedule: schedule.into() })), ..folded }
    }

    fn folded_from(encoded: Box<[u8]>, record: &TaskRecord) -> Self {
        // A deleted task has left the graph, even while its last run is stopping.
        let present = record.task.as_ref().filter(|_| !record.deleted);
        let labels = present.into_iter().flat_map(|task| &task.labels);
        Self {
            encoded,
            name: record.task.as_ref().map_or("", |task| &task.name).into(),
            revision: record.revision,
            deleted: record.deleted,
            label_hashes: labels
                .flat_map(|(key, value)| [label_hash(key, None), label_hash(key, Some(value))])
                .collect(),
            parents: present.map_or(&[][..], |task| &task.after).into(),
            unfolded: OnceLock::new(),
        }
    }

    pub fn is_unfolded(&self) -> bool {
        self.unfolded.get().is_some()
    }

    /// Gives back the memory that it took when it was used.
    pub fn fold(self: &mut Arc<Self>) {
        match Arc::get_mut(self) {
            Some(own) => drop(own.unfolded.take()),
            None => *self = self.folded_copy(),
        }
    }

    pub fn folded_copy(&self) -> Arc<Self> {
        Arc::new(Self {
            encoded: self.encoded.clone(),
            name: self.name.clone(),
            label_hashes: self.label_hashes.clone(),
            parents: self.parents.clone(),
            unfolded: OnceLock::new(),
            ..*self
        })
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.may_match(&self.label_hashes)
            && (selector.is_empty() || self.label_hashes.is_empty() || selector.matches(&self.peek().labels))
    }

    fn decode(&self) -> TaskRecord {
        let mut record = TaskRecord::decode(&*self.encoded).expect("it was encoded here, or has been decoded before");
        // Decoding leaves room for four steps where most tasks have one.
        record.task.get_or_insert_default().steps.shrink_to_fit();
        record
    }

    fn unfold(&self) -> &Unfolded {
        self.unfolded.get_or_init(|| Box::new(Unfolded { record: self.decode(), schedule: OnceLock::new() }))
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// Far quicker than decoding, and never wrong when it says no.
    pub fn may_mention(&self, text: &str) -> bool {
        memchr::memmem::find(&self.encoded, text.as_bytes()).is_some()
    }

    pub fn record(&self) -> &TaskRecord {
        &self.unfold().record
    }

    /// Leaves it unfolded until its state next changes, or the journals are swept.
    pub fn task(&self) -> &Task {
        self.record().task.as_ref().expect("a record has its task")
    }

    /// For work on many tasks, which must not leave them all unfolded.
    pub fn peek_record(&self) -> Cow<'_, TaskRecord> {
        self.unfolded.get().map_or_else(|| Cow::Owned(self.decode()), |unfolded| Cow::Borrowed(&unfolded.record))
    }

    pub fn peek(&self) -> Cow<'_, Task> {
        if self.is_unfolded() { Cow::Borrowed(self.task()) } else { Cow::Owned(self.decode().task.unwrap_or_default()) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.unfold().schedule.get_or_init(|| parse_schedule(self.task()).ok().flatten()).as_ref()
    }

    pub fn parents(&self) -> &[Parent] {
        &self.parents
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
