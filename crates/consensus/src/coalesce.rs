//! Lets the news of a commit travel with the next entries.
//!
//! openraft sends it at once, in a request of its own. On a busy cluster that doubles the messages, and the next entries
//! wait for its answer.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use openraft::raft::AppendEntriesRequest;
use quoron_store::types::Types;
use tokio::time::timeout;

type Request = AppendEntriesRequest<Types>;

/// How much later a follower may learn of a commit. No caller waits for that.
const LINGER: Duration = Duration::from_millis(3);

pub fn coalesced(requests: impl Stream<Item = Request> + Unpin) -> impl Stream<Item = Request> {
    stream::unfold((requests.fuse(), true), async |(mut requests, is_first)| {
        let mut request = requests.next().await?;
        // The first may be a probe. Any other without entries ends where its successor starts, which says all that it does.
        if !is_first && request.entries.is_empty() {
            request = timeout(LINGER, requests.next()).await.ok().flatten().unwrap_or(request);
        }
        Some((request, (requests, false)))
    })
}
