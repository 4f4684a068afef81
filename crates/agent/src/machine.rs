//! What a session needs of the machine that it runs on.

use futures::future::BoxFuture;
use quoron_proto::agent::{OutputPiece, OutputRequest};
use quoron_proto::v1::StepResult;
use tokio_util::task::AbortOnDropHandle;

use crate::step::{Executor, Guard, Job};

/// The real one is the `Executor`; the fault simulator brings another.
pub trait Machine: Send + Sync + 'static {
    /// Returns only when nothing of the step is left.
    fn execute_step(&self, job: &Job<'_>, guard: &mut Guard) -> impl Future<Output = StepResult> + Send;

    fn read_output(&self, asked: OutputRequest, is_assigned: bool) -> BoxFuture<'static, OutputPiece>;

    /// Runs work beside the session, until it is done or the returned future is dropped.
    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T>;
}

impl Machine for Executor {
    fn execute_step(&self, job: &Job<'_>, guard: &mut Guard) -> impl Future<Output = StepResult> + Send {
        self.execute(job, guard)
    }

    fn read_output(&self, asked: OutputRequest, is_assigned: bool) -> BoxFuture<'static, OutputPiece> {
        Box::pin(self.archive.clone().answer(asked, is_assigned))
    }

    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
        let task = AbortOnDropHandle::new(tokio::spawn(work));
        Box::pin(async { task.await.expect("a session's tasks do not panic") })
    }
}
