//! openraft's requests and responses, to and from protobuf.

use std::io;

use openraft::raft::{self, AppendEntriesRequest, AppendError, AppendResult, ConflictHint};
use quoron_proto::internal::{
    AppendRequest, AppendResponse, RaftTarget, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use quoron_store::types::{Entry, LogId, Proto, Types, Vote};

/// A message holds about a mebibyte of changes plus one more entry, and the largest change sets an entry's size.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

fn encode<T: Proto>(value: Option<&T>) -> Option<T::Message> {
    value.map(T::to_proto)
}

fn decode_all<T: Proto>(messages: Vec<T::Message>) -> io::Result<Vec<T>> {
    messages.into_iter().map(T::from_proto).collect()
}

pub fn encode_append(target: RaftTarget, request: &AppendEntriesRequest<Types>) -> AppendRequest {
    AppendRequest {
        target: Some(target),
        vote: Some(request.vote.to_proto()),
        previous: encode(request.prev_log_id.as_ref()),
        entries: request.entries.iter().map(Entry::to_proto).collect(),
        committed: encode(request.leader_commit.as_ref()),
    }
}

pub fn decode_append(request: AppendRequest) -> io::Result<AppendEntriesRequest<Types>> {
    Ok(AppendEntriesRequest {
        vote: Vote::required(request.vote)?,
        prev_log_id: LogId::optional(request.previous)?,
        entries: decode_all(request.entries)?,
        leader_commit: LogId::optional(request.committed)?,
    })
}

pub fn encode_appended(result: AppendResult<Types>) -> AppendResponse {
    let mut response = AppendResponse::default();
    match result {
        Ok(matched) => response.matched = encode(matched.as_ref()),
        Err(AppendError::HigherVote(vote)) => response.higher_vote = Some(vote.to_proto()),
        Err(AppendError::Conflict { log_id, hint }) => {
            response.conflict = Some(log_id.to_proto());
            response.conflict_hint = hint.iter().flat_map(|hint| &hint.log_ids).map(LogId::to_proto).collect();
        }
    }
    response
}

pub fn decode_appended(response: AppendResponse) -> io::Result<AppendResult<Types>> {
    if let Some(vote) = Vote::optional(response.higher_vote)? {
        return Ok(Err(AppendError::HigherVote(vote)));
    }
    if let Some(log_id) = LogId::optional(response.conflict)? {
        let samples = decode_all(response.conflict_hint)?;
        return Ok(Err(AppendError::Conflict {
            log_id,
            hint: (!samples.is_empty()).then(|| ConflictHint::new(samples)),
        }));
    }
    LogId::optional(response.matched).map(Ok)
}

pub fn encode_vote(target: RaftTarget, request: &raft::VoteRequest<Types>, pre_vote: bool) -> VoteRequest {
    VoteRequest {
        target: Some(target),
        vote: Some(request.vote.to_proto()),
        last: encode(request.last_log_id.as_ref()),
        pre_vote,
        transfer_from: encode(request.leadership_transfer_from.as_ref()),
    }
}

pub fn decode_vote(request: VoteRequest) -> io::Result<raft::VoteRequest<Types>> {
    Ok(raft::VoteRequest {
        vote: Vote::required(request.vote)?,
        last_log_id: LogId::optional(request.last)?,
        leadership_transfer_from: Vote::optional(request.transfer_from)?,
    })
}

pub fn encode_voted(response: &raft::VoteResponse<Types>) -> VoteResponse {
    let (vote, last) = (Some(response.vote.to_proto()), encode(response.last_log_id.as_ref()));
    VoteResponse { vote, granted: response.vote_granted, last }
}

pub fn decode_voted(response: VoteResponse) -> io::Result<raft::VoteResponse<Types>> {
    Ok(raft::VoteResponse::new(Vote::required(response.vote)?, LogId::optional(response.last)?, response.granted))
}

pub fn encode_transfer(target: RaftTarget, request: &raft::TransferLeaderRequest<Types>) -> TransferLeaderRequest {
    TransferLeaderRequest {
        target: Some(target),
        from: Some(request.from_leader().to_proto()),
        successor_id: *request.to_node_id(),
        last: encode(request.last_log_id()),
    }
}

pub fn decode_transfer(request: TransferLeaderRequest) -> io::Result<raft::TransferLeaderRequest<Types>> {
    let (from, last) = (Vote::required(request.from)?, LogId::optional(request.last)?);
    Ok(raft::TransferLeaderRequest::new(from, request.successor_id, last))
}
