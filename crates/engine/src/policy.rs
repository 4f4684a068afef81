//! A task's rules, with their defaults.

use quoron_proto::v1::{CatchUp, HttpRequest, Notify, Overlap, Step, Task};

use crate::time::{HOUR, Micros, SECOND, proto_length, span};

const DEFAULT_MAX_QUEUED: u32 = 1000;
const DEFAULT_RETRY_DELAY: Micros = 10 * SECOND;
const DEFAULT_RETRY_BACKOFF: f64 = 2.0;

pub(crate) trait Policy {
    fn catches_up_all(&self) -> bool;
    fn queue_limit(&self) -> usize;
    fn parallel_limit(&self) -> usize;
    /// The wait after this many failed attempts.
    fn retry_wait(&self, failures: u32) -> Micros;
}

impl Policy for Task {
    fn catches_up_all(&self) -> bool {
        match self.catch_up() {
            CatchUp::Unspecified => self.overlap() == Overlap::Queue,
            chosen => chosen == CatchUp::All,
        }
    }

    fn queue_limit(&self) -> usize {
        self.max_queued.unwrap_or(DEFAULT_MAX_QUEUED) as usize
    }

    fn parallel_limit(&self) -> usize {
        match (self.overlap(), self.max_parallel) {
            (Overlap::Allow, 0) => usize::MAX,
            (Overlap::Allow, limit) => limit as usize,
            _ => 1,
        }
    }

    fn retry_wait(&self, failures: u32) -> Micros {
        let first = self.retry_delay.map_or(DEFAULT_RETRY_DELAY, |_| span(self.retry_delay));
        let longest = self.max_retry_delay.map_or(HOUR.max(first), |_| span(self.max_retry_delay));
        let growth = self.retry_backoff.unwrap_or(DEFAULT_RETRY_BACKOFF).powf(f64::from(failures) - 1.0);
        ((first as f64 * growth) as Micros).min(longest)
    }
}

/// The kinds that a step has; exactly one if it is valid.
pub(crate) fn kinds(step: &Step) -> impl Iterator<Item = &'static str> {
    let given = [
        !step.shell.is_empty(),
        !step.exec.is_empty(),
        !step.sql.is_empty(),
        step.http.is_some(),
        !step.handler.is_empty(),
    ];
    quoron_proto::STEP_KINDS.into_iter().zip(given).filter_map(|(kind, given)| given.then_some(kind))
}

pub(crate) fn is_process(step: &Step) -> bool {
    !step.shell.is_empty() || !step.exec.is_empty()
}

pub(crate) const DELIVERY_TIMEOUT: Micros = 30 * SECOND;

/// The one-step task by which an agent delivers a notification.
pub(crate) fn delivery_task(name: &str, target: &Notify, count: u64) -> Task {
    const WEBHOOK_BODY: &str = r#"{"event": {{event}}, "task": {{task}}, "run": {{run}}, "time": {{scheduled_time}}, "message": {{message}}, "count": {{count}}}"#;
    // A parameter is text, and would be quoted.
    let webhook_body = WEBHOOK_BODY.replace("{{count}}", &count.to_string());
    let post = |url: &String, body: &str| {
        (!url.is_empty())
            .then(|| Box::new(HttpRequest { url: url.clone(), body: body.to_owned(), ..HttpRequest::default() }))
    };
    let step = Step {
        shell: target.command.clone(),
        http: post(&target.webhook, &webhook_body).or_else(|| post(&target.slack, r#"{"text": {{text}}}"#)),
        secrets: target.secrets.clone(),
        timeout: proto_length(DELIVERY_TIMEOUT),
        ..Step::default()
    };
    let params = ["event", "message", "text", "count"].map(|name| (name.to_owned(), String::new())).into();
    Task { name: name.to_owned(), params, steps: vec![step], ..Task::default() }
}
