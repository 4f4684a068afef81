//! What the real session runs on here. It passes each wish on to the world, as the real executor does to the watchdog.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use quoron_agent::simulation::{Guard, Interruption, Job, Machine, Moment};
use quoron_agent::{Connector, Link};
use quoron_proto::agent::{OutputPiece, OutputRequest};
use quoron_proto::v1::{StepResult, StepState};
use tokio::sync::oneshot;

pub enum Wish {
    Spawn(BoxFuture<'static, ()>),
    Dial(oneshot::Sender<Link>),
    Launch { fence: u64, step: u32, deadline: Moment, reply: oneshot::Sender<End> },
    Deadline { fence: u64, deadline: Moment },
    Stop { fence: u64, reason: Interruption },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Succeeded { changes: Option<u64> },
    Failed,
    Stopped,
    Killed,
}

#[derive(Clone, Default)]
pub struct Wishes(Arc<Mutex<Vec<Wish>>>);

impl Wishes {
    fn add(&self, wish: Wish) {
        self.0.lock().push(wish);
    }

    pub fn take(&self) -> Vec<Wish> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Connector for Wishes {
    fn connect(&self) -> BoxFuture<'_, Result<Link, String>> {
        let (reply, link) = oneshot::channel();
        self.add(Wish::Dial(reply));
        Box::pin(async { link.await.map_err(|_| "no server leads".to_owned()) })
    }
}

impl Machine for Wishes {
    async fn execute_step(&self, job: &Job<'_>, guard: &mut Guard) -> StepResult {
        let (fence, step) = (job.assignment.fence, job.number);
        let has_watchdog = job.step().is_some_and(|step| step.sql.is_empty());
        let (mut tenure, mut interruption, (reply, mut ended)) = (guard.tenure.clone(), None, oneshot::channel());
        guard.timer.begin();
        self.add(Wish::Launch { fence, step, deadline: tenure.deadline(), reply });
        let end = loop {
            let stopped = async { if has_watchdog { guard.stopped().await } else { guard.stopped_or_lost().await } };
            tokio::select! {
                biased;
                end = &mut ended => break end.expect("the world answers a living agent"),
                () = tenure.changed() => self.add(Wish::Deadline { fence, deadline: tenure.deadline() }),
                reason = stopped, if interruption.is_none() => {
                    interruption = Some(reason);
                    self.add(Wish::Stop { fence, reason });
                }
            }
        };
        let ended = |state: StepState| StepResult { state: state.into(), ..StepResult::default() };
        let result = match end {
            End::Succeeded { changes } => StepResult { changes, ..ended(StepState::Succeeded) },
            End::Failed => ended(StepState::Failed),
            End::Stopped => interruption.expect("only the agent asks for a stop").result(),
            End::Killed => Interruption::LeaseRanOut.result(),
        };
        // The leader takes from the time only that the step began.
        job.result(StepResult { start_time: Some(Default::default()), ..result })
    }

    fn read_output(&self, _: OutputRequest, _: bool) -> BoxFuture<'static, OutputPiece> {
        unreachable!("the engine asks for no output")
    }

    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
        let (reply, done) = oneshot::channel();
        self.add(Wish::Spawn(Box::pin(async { drop(reply.send(work.await)) })));
        Box::pin(async { done.await.expect("tasks end with their session") })
    }
}
