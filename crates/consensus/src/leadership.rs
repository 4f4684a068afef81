//! Who leads, and the way to learn of it.
//!
//! Only copies leave this file. A reader that held the channel's lock while it looked again, by way of any function
//! that it calls, would wait for a pending change, which waits for that reader.

use tokio::sync::watch;
use tonic::transport::Channel;

#[derive(Clone, Debug)]
pub enum Leadership {
    Unknown,
    /// This server leads, and has applied every entry that came before.
    Leader {
        term: u64,
    },
    /// The channel is for forwarding to the leader. It is a connection apart from Raft's, and adds no secret.
    Follower {
        term: u64,
        leader: String,
        channel: Channel,
    },
}

impl Leadership {
    /// The term in which this server leads.
    pub fn own_term(&self) -> Option<u64> {
        if let Leadership::Leader { term } = self { Some(*term) } else { None }
    }

    /// Returns whether that was a change.
    fn replace_by(&mut self, next: Leadership) -> bool {
        match (&*self, &next) {
            (Leadership::Unknown, Leadership::Unknown) => return false,
            (Leadership::Leader { term: old }, Leadership::Leader { term })
            | (Leadership::Follower { term: old, .. }, Leadership::Follower { term, .. })
                if old == term =>
            {
                return false;
            }
            (_, Leadership::Unknown) => tracing::info!("no leader is known"),
            (_, Leadership::Leader { term }) => tracing::info!(term, "leading"),
            (_, Leadership::Follower { term, leader, .. }) => tracing::info!(term, leader, "following"),
        }
        *self = next;
        true
    }
}

pub(crate) struct LeadershipSource(watch::Sender<Leadership>);

impl LeadershipSource {
    pub fn new() -> Self {
        Self(watch::Sender::new(Leadership::Unknown))
    }

    pub fn publish(&self, next: Leadership) {
        self.0.send_if_modified(|current| current.replace_by(next));
    }

    pub fn now(&self) -> Leadership {
        self.0.borrow().clone()
    }

    pub fn watch(&self) -> LeadershipWatch {
        LeadershipWatch(self.0.subscribe())
    }
}

/// Its waits end with `None` once the server is gone.
#[derive(Clone)]
pub struct LeadershipWatch(watch::Receiver<Leadership>);

impl LeadershipWatch {
    pub fn now(&self) -> Leadership {
        self.0.borrow().clone()
    }

    /// The term in which this server leads.
    pub fn own_term(&self) -> Option<u64> {
        self.0.borrow().own_term()
    }

    /// The present value or the first later one that is wanted.
    pub async fn wait_for(&mut self, is_wanted: impl Fn(&Leadership) -> bool) -> Option<Leadership> {
        loop {
            let now = self.0.borrow_and_update().clone();
            if is_wanted(&now) {
                return Some(now);
            }
            self.changed().await?;
        }
    }

    /// Resolves once the value differs from that of the last wait.
    pub async fn changed(&mut self) -> Option<()> {
        self.0.changed().await.ok()
    }
}
