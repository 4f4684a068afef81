//! What the committed entries add up to.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use quoron_engine::State;
use quoron_engine::view::Journal;
use quoron_proto::internal::Change;
use quoron_proto::internal::change::Action;

use crate::world::Verdict;

#[derive(Default)]
pub struct Log {
    /// A follower's, built from the encoded rows alone.
    pub state: State,
    disk: BTreeMap<Bytes, Bytes>,
}

fn take_in(state: &mut State, change: &Change) -> Verdict {
    state.apply(change).map_err(|error| format!("promise 1: {error}"))
}

impl Log {
    pub fn commit(&mut self, changes: &[Change]) -> Verdict {
        for change in changes {
            take_in(&mut self.state, change)?;
            let key = change.key.clone();
            match &change.action {
                Some(Action::Put(value)) => drop(self.disk.insert(key, value.clone())),
                Some(Action::DeleteUntil(end)) => self.disk.extract_if(key..end.clone(), |_, _| true).for_each(drop),
                Some(Action::Delete(_)) | None => drop(self.disk.remove(&key)),
            }
        }
        Ok(())
    }

    /// The state of a server that starts from its disk.
    pub fn load(&self) -> Verdict<State> {
        let mut state = State::default();
        for (key, value) in &self.disk {
            take_in(&mut state, &Change { key: key.clone(), action: Some(Action::Put(value.clone())) })?;
        }
        Ok(state)
    }
}

impl Journal for Log {
    fn scan(&self, keys: Range<&[u8]>, reverse: bool, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let rows = self.disk.range(Bytes::copy_from_slice(keys.start)..Bytes::copy_from_slice(keys.end));
        let rows = rows.map(|(key, value)| (key.clone(), value.clone()));
        Ok(if reverse { rows.rev().take(limit).collect() } else { rows.take(limit).collect() })
    }
}
