//! Rows to and from the bytes that the log and the store hold.

use std::sync::Arc;

use bytes::Bytes;
use prost::{DecodeError, Message};
use quoron_proto::internal::change::Action;
use quoron_proto::internal::{Change, Delete, LiveRun};

use super::{Cold, Key, State, replace};
use crate::definition::Definition;

#[derive(Debug, thiserror::Error)]
pub enum Corrupt {
    #[error("the stored key {0:?} is not known to this version of Quoron")]
    Key(Bytes),
    #[error("a stored value cannot be read: {0}")]
    Value(#[from] DecodeError),
}

fn decoded<M: Message + Default>(value: Option<&[u8]>) -> Result<Option<M>, DecodeError> {
    value.map(M::decode).transpose()
}

fn shared<M: Message + Default>(value: Option<&[u8]>) -> Result<Option<Arc<M>>, DecodeError> {
    Ok(decoded(value)?.map(Arc::new))
}

/// The key and value to add to a state that is restored or recovered. Its first leader then pauses the
/// cluster, and records what may have run since as uncertain.
pub fn recovery_mark() -> (Bytes, Bytes) {
    (Key::Recovery.encode(), Bytes::new())
}

impl State {
    /// Takes in a committed change. Those of journals, which stay on disk, are passed over.
    pub fn apply(&mut self, change: &Change) -> Result<(), Corrupt> {
        match &change.action {
            _ if Cold::holds(&change.key) => Ok(()),
            Some(Action::Put(value)) => self.load_row(&change.key, Some(value)),
            _ => self.load_row(&change.key, None),
        }
    }

    /// Sets or removes one row.
    pub fn load_row(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Corrupt> {
        let definition = || value.map(|value| Definition::stored(value).map(Arc::new)).transpose();
        match Key::decode(key).ok_or_else(|| Corrupt::Key(Bytes::copy_from_slice(key)))? {
            Key::Meta => self.meta = shared(value)?.unwrap_or_default(),
            Key::Task(id) => self.set_task(id, definition()?),
            Key::TaskState(id) => self.set_task_state(id, shared(value)?),
            Key::Revision(id, revision) => drop(replace(&mut self.revisions, (id, revision), definition()?)),
            Key::Run(key) => {
                let whole = |mut run: LiveRun| {
                    run.record.get_or_insert_default();
                    Arc::new(run)
                };
                self.set_run(key, decoded(value)?.map(whole));
            }
            Key::Resources => self.resources = shared(value)?.unwrap_or_default(),
            Key::Outcome(child, parent) => drop(replace(&mut self.outcomes, (child, parent), decoded(value)?)),
            Key::Mendable(key) => drop(replace(&mut self.mendable, key, shared(value)?)),
            Key::Token(name) => self.set_token(name, shared(value)?),
            Key::Recovery => self.is_recovering = value.is_some(),
            Key::Outbox(key) => drop(replace(&mut self.outboxes, key, shared(value)?)),
            Key::Agent(name) => drop(replace(&mut self.agents, name, shared(value)?)),
            Key::Receipt(sequence) => drop(replace(&mut self.receipts, sequence, shared(value)?)),
            Key::Announcement(server) => drop(replace(&mut self.announcements, server, decoded(value)?)),
            Key::Content(id) => {
                drop(if value.is_some() { self.contents.insert(id) } else { self.contents.remove(&id) })
            }
        }
        Ok(())
    }

    /// The change that gives another server this row as it now is.
    pub(crate) fn change(&self, key: &Key) -> Change {
        let value = match key {
            Key::Meta => Some(self.meta.encode_to_vec()),
            Key::Task(id) => self.tasks.get(id).map(|task| task.encoded().to_vec()),
            Key::TaskState(id) => self.task_states.get(id).map(|state| state.encode_to_vec()),
            Key::Revision(id, revision) => self.revisions.get(&(*id, *revision)).map(|task| task.encoded().to_vec()),
            Key::Run(key) => self.runs.get(key).map(|run| run.encode_to_vec()),
            Key::Resources => Some(self.resources.encode_to_vec()),
            Key::Outcome(child, parent) => self.unused(*child, *parent).map(Message::encode_to_vec),
            Key::Mendable(key) => self.mendable.get(key).map(|run| run.encode_to_vec()),
            Key::Token(name) => self.tokens.get(name).map(|token| token.encode_to_vec()),
            Key::Recovery => self.is_recovering.then(Vec::new),
            Key::Outbox(key) => self.outboxes.get(key).map(|outbox| outbox.encode_to_vec()),
            Key::Agent(name) => self.agents.get(name).map(|agent| agent.encode_to_vec()),
            Key::Receipt(sequence) => self.receipts.get(sequence).map(|receipt| receipt.encode_to_vec()),
            Key::Announcement(server) => self.announcements.get(server).map(Message::encode_to_vec),
            Key::Content(id) => self.contents.contains(id).then(Vec::new),
        };
        let action = value.map_or(Action::Delete(Delete {}), |value| Action::Put(value.into()));
        Change { key: key.encode(), action: Some(action) }
    }
}
