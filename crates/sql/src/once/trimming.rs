//! Deletes markers that nothing can ask for any more, in the background.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quoron_template::Value;

use super::table::{self, Transaction};
use super::{Clerk, THIS_MARKER, integer};
use crate::Once;
use crate::driver::{Driver, Failure, Session, within};
use crate::identity::{Identity, hash};
use crate::pool::Pool;

const PERIOD: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(5);
const BATCH: usize = 200;

/// The scopes that were trimmed within the last `PERIOD`.
pub(crate) type Trims = Mutex<HashSet<String>>;

/// `step_key` is the lock of the step that has just finished, whose session can then be used again.
pub(crate) fn trim_later<D: Driver>(pool: &Arc<Pool<D>>, once: Once<'_>, step_key: u64) {
    if !pool.trims.lock().insert(once.scope.into()) {
        return;
    }
    let (pool, scope, oldest) = (pool.clone(), once.scope.to_owned(), once.oldest_retryable_number);
    tokio::spawn(async move {
        let identity = Identity { name: "quoron".into(), key: hash("quoron_once"), fence: 0 };
        let clerk = Clerk { dialect: D::DIALECT, identity: &identity, permitted: &|| true };
        let trimmed = async {
            let mut loan = pool.borrow(step_key).await?;
            let deleted = within(TIME_LIMIT, clerk.trim(&mut loan.session, &scope, oldest)).await?;
            pool.give_back(loan, identity.key);
            Ok::<_, Failure>(deleted)
        };
        let deleted = trimmed.await.inspect_err(|error| tracing::warn!(%error, "cannot trim the table quoron_once"));
        let weak_pool = Arc::downgrade(&pool);
        drop(pool);
        // After a full batch, the scope's next step goes on with the rest.
        if !matches!(deleted, Ok(BATCH)) {
            tokio::time::sleep(PERIOD).await;
        }
        if let Some(pool) = weak_pool.upgrade() {
            pool.trims.lock().remove(&scope);
        }
    });
}

impl Clerk<'_> {
    /// Deletes by key, as InnoDB would lock the neighbours of a range, which are the markers of running steps.
    async fn trim(&self, session: &mut impl Session, scope: &str, oldest: u64) -> Result<usize, Failure> {
        let table = self.table(session).await?;
        let select = format!("SELECT run_id, step FROM {table} WHERE");
        let query = format!(
            "{select} scope = {{{{scope}}}} AND run_number < {{{{oldest}}}} \
             UNION ALL {select} created_at < {} LIMIT {BATCH}",
            table::expiry(self.dialect)
        );
        let values = [("scope", Value::Text(scope.into())), ("oldest", integer(oldest))];
        let mut keys = self.ask(session, &query, &values).await?.into_rows();
        if keys.is_empty() {
            return Ok(0);
        }
        // One order for all, so that two trims cannot deadlock.
        keys.sort();
        let (transaction, delete) =
            (Transaction::new(self.dialect), format!("DELETE FROM {table} WHERE {THIS_MARKER}"));
        self.ask(session, &transaction.begin, &[]).await?;
        for key in &keys {
            if let [run_id, step] = &key[..] {
                let key = [("run_id", Value::Text(run_id.clone())), ("step", Value::Integer(step.parse()?))];
                self.ask(session, &delete, &key).await?;
            }
        }
        self.end(session, &transaction, &transaction.commit).await?;
        Ok(keys.len())
    }
}
