//! This server's committed state.

use std::io;

use bytes::Bytes;
use parking_lot::Mutex;
use quoron_engine::State;
use quoron_proto::internal::Change;
use quoron_store::{Observer, ProposalId};
use tokio::sync::watch;

#[derive(Default)]
pub struct Replica {
    committed: watch::Sender<State>,
    /// The leader's overlay as it stood at the proposal in flight. If that commits, it is the new
    /// state, and the leader need not decode what it has just encoded.
    expected: Mutex<Option<(ProposalId, State)>>,
}

impl Replica {
    pub fn state(&self) -> State {
        self.committed.borrow().clone()
    }

    /// For a quick look, without the cost of a clone.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.committed.borrow())
    }

    pub fn watch(&self) -> watch::Receiver<State> {
        self.committed.subscribe()
    }

    pub fn expect(&self, id: ProposalId, state: State) {
        *self.expected.lock() = Some((id, state));
    }
}

impl Observer for Replica {
    fn reset(&self, pairs: &mut dyn Iterator<Item = io::Result<(Bytes, Bytes)>>) -> io::Result<()> {
        let mut state = State::default();
        for pair in pairs {
            let (key, value) = pair?;
            state.load_row(&key, Some(&value)).map_err(io::Error::other)?;
        }
        *self.expected.lock() = None;
        self.committed.send_replace(state);
        Ok(())
    }

    fn apply(&self, id: ProposalId, changes: &[Change]) -> io::Result<()> {
        let expected = self.expected.lock().take().filter(|(expected, _)| *expected == id);
        let mut applied = Ok(());
        match expected {
            Some((_, state)) => drop(self.committed.send_replace(state)),
            None => {
                self.committed.send_modify(|state| applied = changes.iter().try_for_each(|change| state.apply(change)))
            }
        }
        applied.map_err(io::Error::other)
    }
}
