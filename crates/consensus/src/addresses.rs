//! Where a peer may be. A wrong guess is harmless, as every call names the server that it is meant for.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use parking_lot::Mutex;
use quoron_proto::internal::RaftPeer;

/// Whether this is an address to listen on, such as `0.0.0.0:7480`, that nobody can call.
pub fn is_wildcard(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().to_canonical().is_unspecified())
}

#[derive(Default)]
pub struct AddressBook {
    /// `--peers`, by name.
    configured: HashMap<String, String>,
    /// What servers have said of themselves. Without a leader, the stored addresses cannot change.
    heard: Mutex<BTreeMap<u64, String>>,
    /// The candidate that is in use, where that is not the first.
    chosen: Mutex<HashMap<u64, String>>,
}

impl AddressBook {
    pub fn new(peers: &[(String, String)]) -> AddressBook {
        AddressBook { configured: peers.iter().cloned().collect(), ..AddressBook::default() }
    }

    /// The likeliest first. There is always one.
    pub fn candidates(&self, id: u64, stored: &RaftPeer) -> Vec<String> {
        let (heard, mut candidates) = (self.heard.lock(), Vec::new());
        for address in [self.configured.get(&stored.name), heard.get(&id), Some(&stored.address)].into_iter().flatten()
        {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        candidates
    }

    pub fn current(&self, id: u64, stored: &RaftPeer) -> String {
        let mut candidates = self.candidates(id, stored);
        let chosen = self.chosen.lock().get(&id).and_then(|chosen| candidates.iter().position(|one| one == chosen));
        candidates.swap_remove(chosen.unwrap_or(0))
    }

    /// Moves on to the next candidate.
    pub fn failed(&self, id: u64, stored: &RaftPeer, address: &str) {
        let candidates = self.candidates(id, stored);
        if let Some(next) = candidates.iter().skip_while(|one| *one != address).nth(1).or(candidates.first()) {
            self.chosen.lock().insert(id, next.clone());
        }
    }

    pub fn hear(&self, id: u64, address: &str) {
        if !is_wildcard(address) {
            self.heard.lock().insert(id, address.to_owned());
        }
    }

    /// Hearsay never replaces what a server has said itself.
    pub fn hear_of(&self, addresses: impl IntoIterator<Item = (u64, String)>) {
        let mut heard = self.heard.lock();
        for (id, address) in addresses {
            heard.entry(id).or_insert(address);
        }
    }

    pub fn heard(&self) -> BTreeMap<u64, String> {
        self.heard.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_configured_address_comes_first_and_failures_try_the_others_in_turn() {
        let book = AddressBook::new(&[("a".into(), "configured:1".into())]);
        let stored = RaftPeer { name: "a".into(), address: "stored:1".into() };
        book.hear(7, "heard:1");
        book.hear(7, "0.0.0.0:1");
        book.hear_of([(7, "hearsay:1".to_owned())]);
        for expected in ["configured:1", "heard:1", "stored:1", "configured:1"] {
            assert_eq!(book.current(7, &stored), expected);
            // Both lanes report the same failure.
            book.failed(7, &stored, expected);
            book.failed(7, &stored, expected);
        }
    }
}
