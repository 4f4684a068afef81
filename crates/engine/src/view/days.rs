//! Reading daily summaries.

use std::collections::BTreeMap;
use std::ops::Range;

use prost_reflect::Value;
use quoron_proto::internal::Day;
use quoron_proto::reflect::dynamic;
use quoron_proto::v1::{Counts, DaySummary, ListDaySummariesResponse};

use super::{Journal, read};
use crate::limits::SUMMARY_DAYS;
use crate::refusal::Refusal;
use crate::state::{Cold, State, TaskId};
use crate::time::{DAY, Micros, date_time, proto_length};

fn sum(left: Counts, right: Counts) -> Counts {
    let mut total = dynamic(&left);
    for (field, value) in dynamic(&right).fields() {
        let both = [total.get_field(&field).as_u64(), value.as_u64()];
        total.set_field(&field, Value::U64(both.into_iter().flatten().sum()));
    }
    total.transcode_to().unwrap_or(left)
}

fn summary(day: Day) -> DaySummary {
    DaySummary {
        date: date_time(Micros::from(day.number) * DAY).date_naive().to_string(),
        counts: day.counts,
        longest_duration: proto_length(day.longest_micros).filter(|_| day.longest_micros > 0),
    }
}

impl State {
    pub fn list_day_summaries(&self, journal: &dyn Journal, task: &str) -> Result<ListDaySummariesResponse, Refusal> {
        let days = self.days(journal, self.find(task)?, 0..u64::MAX)?.into_values().rev();
        Ok(ListDaySummariesResponse { days: days.take(SUMMARY_DAYS as usize).map(summary).collect() })
    }

    /// With the highest number that a record of that day can have.
    pub(super) fn day_summary(
        &self,
        journal: &dyn Journal,
        id: TaskId,
        day: u32,
    ) -> Result<Option<(DaySummary, u64)>, Refusal> {
        if self.task_state(id).day.is_none() {
            return Ok(None);
        }
        Ok(self
            .days(journal, id, day.into()..u64::from(day) + 1)?
            .pop_first()
            .map(|(_, day)| (summary(day), day.last_number)))
    }

    fn days(&self, journal: &dyn Journal, id: TaskId, numbers: Range<u64>) -> Result<BTreeMap<u32, Day>, Refusal> {
        let open = self.task_state(id).day.as_deref().copied().filter(|day| numbers.contains(&day.number.into()));
        let rows: Vec<Day> = read(journal, Cold::Days.range(id, numbers), true, usize::MAX)?;
        let mut days: BTreeMap<u32, Day> = BTreeMap::new();
        // The journal may be newer than the state, and then has the open day too.
        let is_closed =
            |open: &Day| rows.iter().any(|row| row.number == open.number && row.last_number >= open.last_number);
        for row in rows.iter().copied().chain(open.filter(|open| !is_closed(open))) {
            // A day has several rows only if the clock stepped back into it.
            let merge = |day: &mut Day| {
                day.counts = Some(sum(day.counts.unwrap_or_default(), row.counts.unwrap_or_default()));
                day.longest_micros = day.longest_micros.max(row.longest_micros);
                day.last_number = day.last_number.max(row.last_number);
            };
            days.entry(row.number).and_modify(merge).or_insert(row);
        }
        Ok(days)
    }
}
