//! Keeps the decoding of large requests from holding up heartbeats.
//!
//! tonic decodes on a thread of the runtime. While that is busy, the runtime may look at no socket and no timer.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::Request;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tonic::body::Body;

const LARGE_BYTES: u64 = 1 << 20;

/// Once the request has proved large, the thread hands its other work on whenever it works on this call.
pub async fn aside_if_large<F: Future>(request: Request<Body>, serve: impl FnOnce(Request<Body>) -> F) -> F::Output {
    let bytes = Arc::new(AtomicU64::new(request.body().size_hint().lower()));
    let counted = bytes.clone();
    let request = request.map(|body| {
        Body::new(body.map_frame(move |frame| {
            counted.fetch_add(frame.data_ref().map_or(0, |data| data.len() as u64), Ordering::Relaxed);
            frame
        }))
    });
    // A program that embeds the server may have a runtime that cannot do this.
    let may_step_aside = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    let mut call = pin!(serve(request));
    poll_fn(|context| match bytes.load(Ordering::Relaxed) > LARGE_BYTES && may_step_aside() {
        true => block_in_place(|| call.as_mut().poll(context)),
        false => call.as_mut().poll(context),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use bytes::Bytes;
    use http_body_util::Full;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_while_a_large_request_keeps_its_thread_busy() {
        let request = Request::new(Body::new(Full::new(Bytes::from(vec![0; 2 * LARGE_BYTES as usize]))));
        let call = aside_if_large(request, |_| async {
            let (beat, heard) = mpsc::channel();
            tokio::spawn(async move { beat.send(()) });
            heard.recv_timeout(Duration::from_secs(60))
        });
        assert_eq!(tokio::spawn(call).await.unwrap(), Ok(()));
    }
}
