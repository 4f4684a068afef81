//! This server's committed state.

use std::io;

use bytes::Bytes;
use parking_lot::Mutex;
use quoron_engine::State;
use quoron_proto::internal::Change;
use quoron_store::{Observer, ProposalId};
use tokio::sync::watch;

/// Editing in place saves copies, but blocks readers, and with them the threads that answer heartbeats.
const MOST_CHANGES_IN_PLACE: usize = 10_000;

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
        let edit = |state: &mut State| changes.iter().try_for_each(|change| state.apply(change));
        let mut applied = Ok(());
        match expected {
            Some((_, state)) => drop(self.committed.send_replace(state)),
            None if changes.len() <= MOST_CHANGES_IN_PLACE => self.committed.send_modify(|state| applied = edit(state)),
            None => {
                let mut state = self.state();
                applied = edit(&mut state);
                self.committed.send_replace(state);
            }
        }
        applied.map_err(io::Error::other)
    }
}
