//! Quoron's choice of openraft's types, and their protobuf forms on disk and on the wire.

use std::collections::BTreeMap;
use std::io;

use openraft::EntryPayload;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use quoron_proto::internal::raft_entry::Payload;
use quoron_proto::internal::{RaftEntry, RaftLogId, RaftMembership, RaftPeer, RaftVote, RaftVoters, StorePosition};

use crate::error::invalid;
use crate::{Part, SnapshotFile};

openraft::declare_raft_types!(
    /// With the standard leader id a term has at most one leader, so a term alone fences a write.
    pub Types: D = Part, R = (), Node = RaftPeer, LeaderId = LeaderId<u64, u64>
);

pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Membership = alias::MembershipOf<Types>;
pub type Position = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, SnapshotFile>;
pub type Vote = alias::VoteOf<Types>;

/// Names the leader of a term.
pub fn leader_of(term: u64) -> alias::CommittedLeaderIdOf<Types> {
    LeaderId::<u64, u64>::new(term, 0).to_committed()
}

/// A value with a protobuf form.
pub trait Proto: Sized {
    type Message: prost::Message + Default;

    fn to_proto(&self) -> Self::Message;

    fn from_proto(message: Self::Message) -> io::Result<Self>;

    fn required(field: Option<Self::Message>) -> io::Result<Self> {
        Self::from_proto(field.ok_or_else(|| invalid("a Raft message lacks a required field"))?)
    }

    fn optional(field: Option<Self::Message>) -> io::Result<Option<Self>> {
        field.map(Self::from_proto).transpose()
    }
}

impl Proto for LogId {
    type Message = RaftLogId;

    fn to_proto(&self) -> RaftLogId {
        RaftLogId { term: self.leader_id.term, index: self.index }
    }

    fn from_proto(message: RaftLogId) -> io::Result<Self> {
        Ok(LogId::new(leader_of(message.term), message.index))
    }
}

impl Proto for Vote {
    type Message = RaftVote;

    fn to_proto(&self) -> RaftVote {
        RaftVote { term: self.leader_id.term, server_id: self.leader_id.voted_for, committed: self.committed }
    }

    fn from_proto(message: RaftVote) -> io::Result<Self> {
        Ok(Vote { leader_id: LeaderId::new(message.term, message.server_id), committed: message.committed })
    }
}

impl Proto for Membership {
    type Message = RaftMembership;

    fn to_proto(&self) -> RaftMembership {
        let voters = self.get_joint_config().iter().map(|ids| RaftVoters { server_ids: ids.iter().copied().collect() });
        let servers: BTreeMap<_, _> = self.nodes().map(|(id, peer)| (*id, peer.clone())).collect();
        RaftMembership { voters: voters.collect(), servers }
    }

    fn from_proto(message: RaftMembership) -> io::Result<Self> {
        let voters = message.voters.into_iter().map(|set| set.server_ids.into_iter().collect());
        Membership::new(voters.collect(), message.servers).map_err(invalid)
    }
}

impl Proto for Entry {
    type Message = RaftEntry;

    fn to_proto(&self) -> RaftEntry {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(part) => Some(Payload::Part(part.0.clone())),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.to_proto())),
        };
        RaftEntry { id: Some(self.log_id.to_proto()), payload }
    }

    fn from_proto(message: RaftEntry) -> io::Result<Self> {
        let payload = match message.payload {
            None => EntryPayload::Blank,
            Some(Payload::Part(part)) => EntryPayload::Normal(Part(part)),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(Membership::from_proto(membership)?),
        };
        Ok(Entry { log_id: LogId::required(message.id)?, payload })
    }
}

impl Proto for Position {
    type Message = StorePosition;

    fn to_proto(&self) -> StorePosition {
        let membership = self.last_membership.membership();
        StorePosition {
            applied: self.last_log_id.as_ref().map(Proto::to_proto),
            membership_id: self.last_membership.log_id().as_ref().map(Proto::to_proto),
            membership: (*membership != Membership::default()).then(|| membership.to_proto()),
        }
    }

    fn from_proto(message: StorePosition) -> io::Result<Self> {
        let membership = Membership::optional(message.membership)?.unwrap_or_default();
        Ok(Position {
            last_log_id: LogId::optional(message.applied)?,
            last_membership: openraft::StoredMembership::new(LogId::optional(message.membership_id)?, membership),
        })
    }
}

/// Roughly what an entry takes on disk and in memory.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    const OVERHEAD_BYTES: usize = 128;
    match &entry.payload {
        EntryPayload::Normal(part) => OVERHEAD_BYTES + part.0.changes.len(),
        _ => OVERHEAD_BYTES,
    }
}
