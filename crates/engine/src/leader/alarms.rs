//! At most one time for each id, soonest first.

use std::collections::{BTreeSet, HashMap};

use crate::time::Micros;

#[derive(Default)]
pub(super) struct Alarms {
    times: HashMap<u64, Micros>,
    order: BTreeSet<(Micros, u64)>,
}

impl Alarms {
    pub fn set(&mut self, id: u64, time: Option<Micros>) {
        if let Some(old) = self.times.remove(&id) {
            self.order.remove(&(old, id));
        }
        if let Some(time) = time {
            self.times.insert(id, time);
            self.order.insert((time, id));
        }
    }

    pub fn hasten(&mut self, id: u64, time: Micros) {
        self.set(id, Some(self.times.get(&id).map_or(time, |old| time.min(*old))));
    }

    pub fn first(&self) -> Option<Micros> {
        self.order.first().map(|(time, _)| *time)
    }

    pub fn pop_due(&mut self, now: Micros) -> Option<u64> {
        let (_, id) = *self.order.first().filter(|(time, _)| *time <= now)?;
        self.set(id, None);
        Some(id)
    }
}
