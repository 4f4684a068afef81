//! The course of a step: get a session, take the lock, run each statement, give the session back.

use std::sync::Arc;
use std::time::Duration;

use quoron_template::{Statement, Value, parse_sql};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::driver::{Driver, Failure, POLL_PERIOD, Session, Work, within};
use crate::identity::Identity;
use crate::pool::{Loan, Pool};
use crate::report::{Capture, Report, clip};
use crate::{End, Outcome, Request};

/// Another agent's finished step holds the lock until its session is reset. That session need not be ended.
const HOLDER_GRACE: Duration = Duration::from_millis(100);
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) enum Errand {
    RunScript,
    /// Only takes the lock, which ends whoever was left holding it.
    EndLeftover,
}

pub(crate) async fn execute<D: Driver>(pool: &Arc<Pool<D>>, request: Request<'_>, errand: Errand) -> Outcome {
    let parsed = match errand {
        Errand::RunScript => parse_sql(request.script, D::DIALECT, &|name| request.values.contains_key(name)),
        Errand::EndLeftover => Ok(Vec::new()),
    };
    let statements = match parsed {
        Ok(statements) => statements,
        Err(error) => return Outcome::without_statements(failed(&error.to_string())),
    };
    let step = Step { pool, request, identity: Identity::new(&request) };
    let mut loan = match request.cancel.run_until_cancelled(step.locked_session()).await {
        Some(Ok(Some(loan))) => loan,
        None | Some(Ok(None)) => return Outcome::without_statements(End::Stopped),
        Some(Err(error)) => {
            return Outcome::without_statements(failed(&format!("datasource {}: {error}", request.datasource)));
        }
    };
    (request.began)();
    let mut report = Report::new(request.output);
    let end = step.run_all(&mut loan.session, &statements, &mut report).await;
    if request.cancel.is_cancelled() {
        // An interruption that is still on its way must not hit another step.
        timeout(pool.driver.connect_timeout(), loan.session.close()).await.ok();
    } else {
        let reset = pool.give_back(loan, step.identity.key);
        if end != End::Succeeded {
            // There may be a transaction to roll back.
            reset.cancelled().await;
        }
    }
    report.finish(end)
}

fn failed(message: &str) -> End {
    End::Failed(clip(message.as_bytes(), MAX_MESSAGE_BYTES))
}

struct Step<'a, D: Driver> {
    pool: &'a Pool<D>,
    request: Request<'a>,
    identity: Identity,
}

impl<D: Driver> Step<'_, D> {
    /// A session that holds the step's lock, or `None` if the lease ran out first.
    async fn locked_session(&self) -> Result<Option<Loan<D::Session>>, Failure> {
        let limit = self.pool.driver.connect_timeout();
        let mut loan = self.pool.borrow(self.identity.key).await?;
        // The claim doubles as the test of an idle connection, so no statement of the user's is ever sent again.
        let mut claimed = within(limit, loan.session.claim(&self.identity)).await;
        if claimed.is_err() && loan.is_reused {
            loan = self.pool.replace(loan).await?;
            claimed = within(limit, loan.session.claim(&self.identity)).await;
        }
        Ok((claimed? || self.take_over(&mut loan.session).await?).then_some(loan))
    }

    /// Ends the session that a lost attempt left behind, and waits for its lock. False if the lease ran out first.
    async fn take_over(&self, session: &mut D::Session) -> Result<bool, Failure> {
        let (limit, identity) = (self.pool.driver.connect_timeout(), &self.identity);
        let mut announced = None;
        let mut next_look = Instant::now() + HOLDER_GRACE;
        loop {
            sleep(POLL_PERIOD).await;
            if within(limit, session.claim(identity)).await? {
                return Ok(true);
            }
            if Instant::now() < next_look {
                continue;
            }
            next_look = Instant::now() + HOLDER_GRACE;
            let Some(holder) = within(limit, session.holder(identity)).await? else { continue };
            let number = holder.session;
            if !(self.request.permitted)() {
                return Ok(false);
            }
            if holder.fence > identity.fence {
                return Err(format!("a later attempt of this task is running, in session {number}").into());
            }
            within(limit, session.evict(identity, holder))
                .await
                .map_err(|error| format!("cannot end session {number}, left by an earlier attempt: {error}"))?;
            if announced.replace(holder) != Some(holder) {
                (self.request.output)(format!("ending session {number}, left by an earlier attempt\n").as_bytes());
            }
        }
    }

    async fn run_all(&self, session: &mut D::Session, statements: &[Statement<'_>], report: &mut Report<'_>) -> End {
        let Request { cancel, permitted, .. } = self.request;
        for (number, statement) in (1..).zip(statements) {
            if cancel.is_cancelled() || !permitted() {
                return End::Stopped;
            }
            let mut capture = Capture::default();
            let result = self.run_one(session, statement, &mut capture).await;
            report.add(number, statement, capture, result.is_ok());
            match result {
                Ok(()) => {}
                Err(_) if cancel.is_cancelled() => return End::Stopped,
                Err(error) => return failed(&format!("statement {number} ({}): {error}", statement.command)),
            }
        }
        if session.in_transaction() {
            return failed("the step left a transaction open, so it was rolled back; end the script with COMMIT");
        }
        End::Succeeded
    }

    /// A statement that completes in spite of a cancel has taken effect, and counts as a success.
    async fn run_one(
        &self,
        session: &mut D::Session,
        statement: &Statement<'_>,
        capture: &mut Capture,
    ) -> Result<(), Failure> {
        let Request { values, cancel, output, .. } = self.request;
        let values = statement.parameters.iter().map(|found| values.get(found.name).unwrap_or(&Value::Null)).collect();
        let handle = session.handle();
        let mut running =
            std::pin::pin!(session.run(Work { identity: &self.identity, statement, values, output }, capture));
        tokio::select! {
            biased;
            result = &mut running => return result,
            () = cancel.cancelled() => {}
        }
        let answered = CancellationToken::new();
        let mut result = Err("stopped".into());
        let answer = async {
            result = running.await;
            answered.cancel();
            std::future::pending().await
        };
        let stopped = tokio::select! {
            biased;
            never = answer => never,
            stopped = self.pool.driver.interrupt(handle, &answered) => stopped,
        };
        if let Err(error) = stopped {
            output(format!("cannot reach the database to stop the statement: {error}\n").as_bytes());
        }
        result
    }
}
