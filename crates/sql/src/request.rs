use std::collections::BTreeMap;

use quoron_proto::v1::StatementResult;
use quoron_template::Value;
use tokio_util::sync::CancellationToken;

/// One SQL step to run.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub datasource: &'a str,
    pub script: &'a str,
    /// A value for every known placeholder.
    pub values: &'a BTreeMap<String, Value>,
    /// `<task>.<run>.<step>`; shortened, it names the session.
    pub step_id: &'a str,
    /// Steps that must never run at once share this name, and steps that may do so must not.
    pub lock_name: &'a str,
    /// Grows with each attempt in the cluster. A step never ends the session of a greater fence.
    pub fence: u64,
    /// Stops the step. Cancel and await the step: merely dropping it leaves its statement running on the server.
    pub cancel: &'a CancellationToken,
    /// The agent's lease, asked before each statement and before ending another session. A no stops the step.
    pub permitted: &'a (dyn Fn() -> bool + Sync),
    /// Takes readable text: notices, and each statement's count and first rows.
    pub output: &'a (dyn Fn(&[u8]) + Sync),
    /// Makes the script take effect at most once in its run.
    pub once: Option<Once<'a>>,
    /// Called when the wait for a connection and the lock is over.
    pub began: &'a (dyn Fn() + Sync),
    /// Asked after `cancel` fires: whether to find out what the statement waits for before stopping it.
    pub diagnose: &'a (dyn Fn() -> bool + Sync),
}

/// Names the marker that a step commits together with its statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Once<'a> {
    /// Never repeats, and is the same for every attempt of the run.
    pub run_id: &'a str,
    pub step: u32,
    /// Names the task among all that use the database.
    pub scope: &'a str,
    /// The run's number within `scope`.
    pub number: u64,
    /// The markers of the scope's runs below this number are deleted.
    pub oldest_retryable_number: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub end: End,
    /// At most 8 KiB when encoded. A long script's middle is left out; the last statement that ran never is.
    pub statements: Vec<StatementResult>,
    /// The sum of rows affected. `None` if the step did not succeed, or may have changed data without a count.
    pub changes: Option<u64>,
    /// What a stopped statement was waiting for. Empty unless `Request::diagnose` asked for it.
    pub diagnosis: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Succeeded,
    Failed(String),
    /// Cancelled or no longer permitted. Nothing of it still runs, unless the server is unreachable.
    Stopped,
}

impl Outcome {
    pub(crate) fn without_statements(end: End) -> Self {
        Outcome { end, statements: Vec::new(), changes: None, diagnosis: String::new() }
    }
}
