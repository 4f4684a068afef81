//! The course of a step: get a session, take the lock, run each statement, give the session back.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use quoron_template::{Statement, Value, check_once_in, parse_sql};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::driver::{Driver, Failure, NotPermitted, POLL_PERIOD, Session, Work, within};
use crate::identity::Identity;
use crate::once::{self, Clerk, Opening};
use crate::pool::{Loan, Pool};
use crate::report::{Capture, Report, clip};
use crate::{End, Once, Outcome, Request};

/// Another agent's finished step holds the lock until its session is reset. That session need not be ended.
const HOLDER_GRACE: Duration = Duration::from_millis(100);
const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(2);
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
    let check_once = || request.once.map_or(Ok(()), |_| check_once_in(request.script, D::DIALECT));
    let statements = match parsed.and_then(|statements| check_once().map(|()| statements)) {
        Ok(statements) => statements,
        Err(error) => return Outcome::without_statements(failed(&error.to_string())),
    };
    let step = Step { pool, request, identity: Identity::new(&request), diagnosis: OnceLock::new() };
    let mut loan = match request.cancel.run_until_cancelled(step.locked_session()).await {
        Some(Ok(Some(loan))) => loan,
        None if (request.diagnose)() => {
            let diagnosis = "the step was waiting for a connection, or for an earlier attempt's session to end".into();
            return Outcome { diagnosis, ..Outcome::without_statements(End::Stopped) };
        }
        None | Some(Ok(None)) => return Outcome::without_statements(End::Stopped),
        Some(Err(error)) => {
            return Outcome::without_statements(failed(&format!("datasource {}: {error}", request.datasource)));
        }
    };
    (request.began)();
    let mut report = Report::new(request.output);
    let result = match request.once {
        Some(once) => step.run_once(&mut loan.session, once, &statements, &mut report).await,
        None => step.run_in_autocommit(&mut loan.session, &statements, &mut report).await,
    };
    let end = result.err().unwrap_or(End::Succeeded);
    if request.cancel.is_cancelled() {
        // An interruption that is still on its way must not hit another step.
        timeout(pool.driver.connect_timeout(), loan.session.close()).await.ok();
    } else {
        let reset = pool.give_back(loan, step.identity.key);
        if end != End::Succeeded {
            // There may be a transaction to roll back.
            reset.cancelled().await;
        } else if let Some(once) = request.once {
            once::trim_later(pool, once, step.identity.key);
        }
    }
    let diagnosis = step.diagnosis.into_inner().filter(|_| end == End::Stopped).unwrap_or_default();
    Outcome { diagnosis, ..report.finish(end) }
}

fn failed(message: &str) -> End {
    End::Failed(clip(message.as_bytes(), MAX_MESSAGE_BYTES))
}

struct Step<'a, D: Driver> {
    pool: &'a Pool<D>,
    request: Request<'a>,
    identity: Identity,
    diagnosis: OnceLock<String>,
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

    async fn run_in_autocommit(
        &self,
        session: &mut D::Session,
        statements: &[Statement<'_>],
        report: &mut Report<'_>,
    ) -> Result<(), End> {
        self.run_all(session, statements, report).await?;
        if session.in_transaction() {
            return Err(failed("the step left a transaction open, so it was rolled back; end the script with COMMIT"));
        }
        Ok(())
    }

    async fn run_once(
        &self,
        session: &mut D::Session,
        once: Once<'_>,
        statements: &[Statement<'_>],
        report: &mut Report<'_>,
    ) -> Result<(), End> {
        let clerk = Clerk { dialect: D::DIALECT, identity: &self.identity, permitted: self.request.permitted };
        let explain = |error| self.end_after(&error, &format!("once: {error}"));
        self.may_go_on()?;
        match self.stoppable(session.handle(), clerk.open(session, once)).await.map_err(explain)? {
            Opening::Committed { changes } => {
                let count = changes.map_or_default(|rows| format!(" (rows affected: {rows})"));
                let text = format!("once: an earlier attempt committed this step{count}, so it is not repeated\n");
                (self.request.output)(text.as_bytes());
                report.changes = changes;
                Ok(())
            }
            Opening::New(marker) => {
                self.run_all(session, statements, report).await?;
                self.may_go_on()?;
                let handle = session.handle();
                self.stoppable(handle, clerk.commit(session, &marker, statements, report.changes))
                    .await
                    .map_err(explain)
            }
        }
    }

    async fn run_all(
        &self,
        session: &mut D::Session,
        statements: &[Statement<'_>],
        report: &mut Report<'_>,
    ) -> Result<(), End> {
        let Request { values, output, permitted, once, .. } = self.request;
        for (number, statement) in (1..).zip(statements) {
            self.may_go_on()?;
            let values = statement.parameters.iter().map(|found| values.get(found.name).unwrap_or(&Value::Null));
            let work = Work { identity: &self.identity, statement, values: values.collect(), output, permitted };
            let mut capture = Capture::default();
            let result = self.stoppable(session.handle(), session.run(work, &mut capture)).await;
            report.add(number, statement, capture, result.is_ok());
            if let Err(error) = result {
                let advice = once.map_or("", |_| once::advice(&error.to_string()));
                return Err(
                    self.end_after(&error, &format!("statement {number} ({}): {error}{advice}", statement.command))
                );
            }
        }
        Ok(())
    }

    fn may_go_on(&self) -> Result<(), End> {
        if self.request.cancel.is_cancelled() || !(self.request.permitted)() { Err(End::Stopped) } else { Ok(()) }
    }

    fn end_after(&self, error: &Failure, message: &str) -> End {
        if self.request.cancel.is_cancelled() || error.is::<NotPermitted>() { End::Stopped } else { failed(message) }
    }

    /// Awaits the session's work, and interrupts it on a cancel. If it completes all the same, it has taken effect,
    /// and counts as a success.
    async fn stoppable<T>(
        &self,
        handle: <D::Session as Session>::Handle,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let Request { cancel, output, diagnose, .. } = self.request;
        let mut running = std::pin::pin!(work);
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
        let stop = async {
            if diagnose() {
                let found = within(DIAGNOSIS_LIMIT, self.pool.driver.diagnose(handle.clone())).await;
                let text = found.unwrap_or_else(|error| format!("cannot tell what the statement was doing: {error}"));
                self.diagnosis.get_or_init(|| clip(text.as_bytes(), MAX_MESSAGE_BYTES));
            }
            self.pool.driver.interrupt(handle, &answered).await
        };
        let stopped = tokio::select! {
            biased;
            never = answer => never,
            stopped = stop => stopped,
        };
        if let Err(error) = stopped {
            output(format!("cannot reach the database to stop the statement: {error}\n").as_bytes());
        }
        result
    }
}
