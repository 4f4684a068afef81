//! Label selectors: `team=data,tier!=test,nightly,!legacy`.

use std::collections::BTreeMap;

use quoron_proto::names::is_label_text;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::limits::MAX_SELECTOR_BYTES;
use crate::refusal::{Refusal, quoted};

/// Matches when all its terms do; with no terms, everything.
pub struct Selector(Vec<Term>);

struct Term {
    key: String,
    value: Option<String>,
    negated: bool,
    hash: u64,
}

/// Of a label, or without a value of all that have this key.
pub(crate) fn label_hash(key: &str, value: Option<&str>) -> u64 {
    let of_key = xxh3_64(key.as_bytes());
    value.map_or(of_key, |value| xxh3_64_with_seed(value.as_bytes(), of_key))
}

impl Selector {
    pub fn parse(field: &str, text: &str) -> Result<Self, Refusal> {
        if text.is_empty() {
            return Ok(Self(Vec::new()));
        }
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(Refusal::invalid(field, format!("is past the limit of {MAX_SELECTOR_BYTES} bytes")));
        }
        let parse = |term: &str| {
            Term::parse(term.trim()).ok_or_else(|| {
                Refusal::invalid(field, format!("{} is not key=value, key!=value, key or !key", quoted(term)))
            })
        };
        text.split(',').map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The hash of a label that every match has, if there is such a one.
    pub(crate) fn required_label(&self) -> Option<u64> {
        let narrowest = self.0.iter().filter(|term| !term.negated).min_by_key(|term| term.value.is_none());
        narrowest.map(|term| term.hash)
    }

    /// By the hashes of a task's labels, which spare decoding it.
    pub(crate) fn may_match(&self, hashes: &[u64]) -> bool {
        self.0.iter().all(|term| hashes.contains(&term.hash) != term.negated)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|term| {
            let found = labels.get(&term.key).is_some_and(|value| term.value.as_ref().is_none_or(|want| want == value));
            found != term.negated
        })
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (key, value, negated) = if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Some(value), false)
        } else if let Some(key) = text.strip_prefix('!') {
            (key, None, true)
        } else {
            (text, None, false)
        };
        let (key, value) = (key.trim(), value.map(str::trim));
        (!key.is_empty() && is_label_text(key) && value.is_none_or(is_label_text)).then(|| Self {
            key: key.to_owned(),
            value: value.map(str::to_owned),
            negated,
            hash: label_hash(key, value),
        })
    }
}
