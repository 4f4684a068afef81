//! Requests: carried out once per `request_id`, or only tried.

use std::collections::HashMap;

use prost::{Message, Name};
use quoron_proto::internal::Receipt;

use super::Engine;
use crate::draft::Draft;
use crate::limits::{MAX_RECEIPTS, MAX_RECEIPTS_BYTES, MAX_REQUEST_ID_BYTES, RECEIPT_LIFETIME};
use crate::refusal::{Reason, Refusal};
use crate::state::State;

/// Who makes a request.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// Empty for the cluster's own requests, which are not audited.
    pub name: String,
    /// It may name only tasks that start with this.
    pub prefix: String,
}

/// A viewer may do these without end, which would push the real changes out of the record.
const UNAUDITED: [&str; 3] = ["CreateSignInCode", "StartSession", "EndSession"];

/// The parts that all changing requests share.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    request_id: String,
    fingerprint: u64,
    validate_only: bool,
    caller: Caller,
    action: &'static str,
    subject: String,
}

impl Envelope {
    pub fn new<R: Name>(request: &R, request_id: &str, validate_only: bool) -> Self {
        let fingerprint = || {
            let kind = xxhash_rust::xxh3::xxh3_64(R::NAME.as_bytes());
            xxhash_rust::xxh3::xxh3_64_with_seed(&request.encode_to_vec(), kind)
        };
        let fingerprint = if request_id.is_empty() { 0 } else { fingerprint() };
        let action = R::NAME.trim_end_matches("Request");
        Self { request_id: request_id.to_owned(), fingerprint, validate_only, action, ..Self::default() }
    }

    /// Says who asks, and for the audit record what the request names.
    pub fn from(self, caller: Caller, subject: String) -> Self {
        // One caller's id must not fetch the answer that another got.
        let fingerprint = xxhash_rust::xxh3::xxh3_64_with_seed(caller.name.as_bytes(), self.fingerprint);
        Self { caller, subject, fingerprint, ..self }
    }
}

pub(super) struct Index {
    sequences: HashMap<String, u64>,
    last_sequence: u64,
    bytes: usize,
}

impl Index {
    pub fn new(state: &State) -> Self {
        Self {
            sequences: state.receipts.iter().map(|(at, receipt)| (receipt.request_id.clone(), *at)).collect(),
            last_sequence: state.receipts.get_max().map_or(0, |(sequence, _)| *sequence),
            bytes: state.receipts.values().map(|receipt| receipt.reply.len()).sum(),
        }
    }
}

impl Engine {
    /// Carries out a request, unless it is a repeat or only to be tried.
    pub fn request<R: Message + Default>(
        &mut self,
        envelope: Envelope,
        carry_out: impl FnOnce(&mut Draft) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let Envelope { request_id, fingerprint, validate_only, caller, action, subject } = envelope;
        if request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Refusal::invalid("request_id", format!("is past the limit of {MAX_REQUEST_ID_BYTES} bytes")));
        }
        if validate_only {
            return carry_out(&mut Draft::new(self.state().clone().scoped(&caller.prefix), self.now.wall));
        }
        if let Some(sequence) = self.receipts.sequences.get(&request_id) {
            let receipt = &self.state().receipts[sequence];
            if receipt.fingerprint != fingerprint {
                return Err(Refusal::invalid("request_id", "was already used for a different request"));
            }
            return R::decode(&*receipt.reply).map_err(|error| Refusal::new(Reason::StorageFailed, error.to_string()));
        }
        (self.draft.caller, self.draft.state.scope) = (caller.name, caller.prefix);
        let outcome = carry_out(&mut self.draft);
        self.draft.state.scope.clear();
        let reply = outcome?;
        if !self.draft.caller.is_empty() && !UNAUDITED.contains(&action) {
            self.draft.audit(action, &subject);
        }
        self.draft.finish_graph_edits();
        if !request_id.is_empty() {
            let reply = reply.encode_to_vec().into();
            let receipt = Receipt { request_id: request_id.clone(), fingerprint, time_micros: self.now.wall, reply };
            self.receipts.last_sequence += 1;
            self.receipts.bytes += receipt.reply.len();
            self.receipts.sequences.insert(request_id, self.receipts.last_sequence);
            self.draft.put_receipt(self.receipts.last_sequence, Some(receipt));
        }
        Ok(reply)
    }

    /// Rides along with other writes, so that an idle cluster writes nothing.
    pub(super) fn expire_receipts(&mut self) {
        while let Some((sequence, receipt)) = self.state().receipts.get_min().cloned()
            && (self.now.wall - receipt.time_micros > RECEIPT_LIFETIME
                || self.state().receipts.len() > MAX_RECEIPTS
                || self.receipts.bytes > MAX_RECEIPTS_BYTES)
        {
            self.receipts.sequences.remove(&receipt.request_id);
            self.receipts.bytes -= receipt.reply.len();
            self.draft.put_receipt(sequence, None);
        }
    }
}
