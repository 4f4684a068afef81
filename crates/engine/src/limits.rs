//! The bounds on what the engine accepts and keeps.

pub use quoron_proto::names::{MAX_LABEL_BYTES, MAX_LABELS};

use crate::time::{DAY, HOUR, MINUTE, Micros};

pub const MAX_TASKS: usize = 2_000_000;
pub const MAX_TASKS_PER_APPLY: usize = 100_000;
/// Nothing else is decided meanwhile, and ten times as many would outlast the agents' leases.
pub const MAX_TASKS_PER_CHANGE: usize = 100_000;
pub const MAX_RUNS_PER_REQUEST: usize = 50_000;
pub const MAX_NAME_CHARS: usize = 128;
pub const MAX_STEPS: usize = 1000;
pub const MAX_STEP_BYTES: usize = 1 << 20;
/// Keeps a task, with its status, inside one reply.
pub const MAX_TASK_BYTES: usize = 3 << 20;
pub const MAX_DESCRIPTION_BYTES: usize = 16 << 10;
pub const MAX_PARAMS: usize = 256;
/// Linux takes at most 128 KiB for one argument or variable.
pub const MAX_VALUE_BYTES: usize = 120 << 10;
/// Linux takes 2 MiB for all of a process's arguments and variables.
pub const MAX_PARAMS_BYTES: usize = 512 << 10;
/// Each run that a request starts has its own copy.
pub const MAX_REQUEST_PARAMS_BYTES: usize = 64 << 20;
/// Runs of one task that have not ended.
pub const MAX_LIVE_RUNS: u32 = 100_000;
pub const MAX_CONCURRENT: u32 = 1_000_000;
pub const MAX_AGENTS: usize = 10_000;
/// How often a run goes on after losing its agent.
pub const MAX_RESUMES: u32 = 3;

pub const MAX_RETRIES: u32 = 1000;
pub const MAX_QUEUED: u32 = 50_000;
pub const MAX_PARENTS: usize = 20_000;
pub const MAX_REPEATS: u32 = 1000;
/// Runs of one task that failed upstream and would run if the failure were retried.
pub const MAX_MENDABLE_RUNS: usize = 100;
pub const MAX_NOTIFY_TARGETS: usize = 16;
pub const MAX_SIMULATED_RECORDS: usize = 2_000_000;
pub const MAX_CLAIMS: usize = 64;
/// Their list fits one reply.
pub const MAX_POOLS: usize = 5000;
/// Different names of resources that agents offer.
pub const MAX_AGENT_RESOURCES: usize = 1000;
pub const MAX_SECRETS: usize = 64;
/// Of timeouts, delays and deadlines.
pub const MAX_DURATION: Micros = 365 * DAY;
/// Agents keep the markers of `once` steps for longer than this.
pub const ONCE_RETRY_WINDOW: Micros = 365 * DAY;
pub const SUMMARY_DAYS: u32 = 400;
/// After this, a silent agent without runs may be forgotten.
pub const SILENT_AGENT_LIFETIME: Micros = DAY;

/// Their list fits one reply.
pub const MAX_TOKENS: usize = 2000;
/// Sign-in codes count as sessions. Beyond its own limit, a token loses its oldest.
pub const MAX_SESSIONS: usize = 1000;
pub const MAX_SESSIONS_PER_OWNER: usize = 100;
pub const SESSION_LIFETIME: Micros = 12 * HOUR;
pub const SIGN_IN_CODE_LIFETIME: Micros = 10 * MINUTE;
pub const KEPT_EVENTS: u64 = 200_000;
pub const KEPT_AUDIT_ENTRIES: u64 = 200_000;

pub const MAX_REQUEST_ID_BYTES: usize = 128;
pub const RECEIPT_LIFETIME: Micros = HOUR;
pub const MAX_RECEIPTS: usize = 100_000;
pub const MAX_RECEIPTS_BYTES: usize = 64 << 20;

pub const DEFAULT_PAGE_SIZE: usize = 100;
pub const MAX_PAGE_SIZE: usize = 1000;
/// gRPC clients refuse more than 4 MiB by default.
pub const MAX_REPLY_BYTES: usize = 3584 << 10;
/// Each of its terms is tried on every task.
pub const MAX_SELECTOR_BYTES: usize = 2048;
pub const MAX_GRAPH_TASKS: usize = 1000;
pub const MAX_AFFECTED_PER_REPLY: usize = 1000;
pub const MAX_NAMES_PER_REPLY: usize = 10_000;
