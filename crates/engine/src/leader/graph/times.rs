//! A bag of times, of which the least or greatest is wanted while members come and go.

use std::collections::BTreeMap;

use crate::time::Micros;

#[derive(Default)]
pub(super) struct Times(BTreeMap<Micros, u32>);

impl Times {
    pub fn swap(&mut self, old: Option<Micros>, new: Option<Micros>) {
        if let Some(new) = new {
            *self.0.entry(new).or_default() += 1;
        }
        if let Some(old) = old
            && let Some(count) = self.0.get_mut(&old)
        {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&old);
            }
        }
    }

    pub fn least(&self) -> Option<Micros> {
        self.0.keys().next().copied()
    }

    pub fn greatest(&self) -> Option<Micros> {
        self.0.keys().next_back().copied()
    }
}
