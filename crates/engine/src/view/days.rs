//! Reading daily summaries.

use std::collections::BTreeMap;

use prost_reflect::Value;
use quoron_proto::internal::Day;
use quoron_proto::reflect::dynamic;
use quoron_proto::v1::{Counts, DaySummary, ListDaySummariesResponse};

use super::{Journal, read};
use crate::limits::SUMMARY_DAYS;
use crate::refusal::Refusal;
use crate::state::{Cold, State};
use crate::time::{DAY, Micros, date_time, proto_length};

fn sum(left: Counts, right: Counts) -> Counts {
    let mut total = dynamic(&left);
    for (field, value) in dynamic(&right).fields() {
        let both = [total.get_field(&field).as_u64(), value.as_u64()];
        total.set_field(&field, Value::U64(both.into_iter().flatten().sum()));
    }
    total.transcode_to().unwrap_or(left)
}

impl State {
    pub fn list_day_summaries(&self, journal: &dyn Journal, task: &str) -> Result<ListDaySummariesResponse, Refusal> {
        let id = self.find(task)?;
        let open = self.task_state(id).day.as_deref().copied();
        let mut rows: Vec<Day> = read(journal, Cold::Days.range(id, 0..u64::MAX), true, usize::MAX)?;
        rows.extend(open);
        let mut days: BTreeMap<u32, Day> = BTreeMap::new();
        for row in rows {
            // A day has several rows only if the clock stepped back into it.
            let merge = |day: &mut Day| {
                day.counts = Some(sum(day.counts.unwrap_or_default(), row.counts.unwrap_or_default()));
                day.longest_micros = day.longest_micros.max(row.longest_micros);
            };
            days.entry(row.number).and_modify(merge).or_insert(row);
        }
        let summary = |day: Day| DaySummary {
            date: date_time(Micros::from(day.number) * DAY).date_naive().to_string(),
            counts: day.counts,
            longest_duration: proto_length(day.longest_micros).filter(|_| day.longest_micros > 0),
        };
        Ok(ListDaySummariesResponse {
            days: days.into_values().rev().take(SUMMARY_DAYS as usize).map(summary).collect(),
        })
    }
}
