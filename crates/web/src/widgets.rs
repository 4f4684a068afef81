//! Small pieces that several pages show.

use chrono::{DateTime, TimeDelta, Utc};
use maud::{Html, html};
use prost_types::Timestamp;
use quoron_proto::quantity;
use quoron_proto::time::{date_time, duration};
use quoron_proto::v1::{Budget, Run, RunState, StepState, Task, TaskStatus};
pub use quoron_proto::{count, outcomes, words};
use quoron_schedule::Zone;

use crate::fields::{run_link, task_link};

/// A state has a sign and a word as well as a colour.
#[derive(Clone, Copy, PartialEq)]
pub struct Look {
    pub class: &'static str,
    pub sign: char,
    pub word: &'static str,
}

const fn look(class: &'static str, sign: char, word: &'static str) -> Look {
    Look { class, sign, word }
}

pub const IDLE: Look = look("idle", '○', "not run");

impl From<RunState> for Look {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Unspecified => IDLE,
            RunState::Queued => look("waiting", '◷', "waiting"),
            RunState::Running => look("running", '▶', "running"),
            RunState::Succeeded => look("succeeded", '✓', "succeeded"),
            RunState::Failed => look("failed", '✕', "failed"),
            RunState::UpstreamFailed => look("upstream", '↯', "failed upstream"),
            RunState::Skipped => look("skipped", '»', "skipped"),
            RunState::Cancelled => look("stopped", '■', "cancelled"),
            RunState::Replaced => look("stopped", '■', "replaced"),
            RunState::Dropped => look("upstream", '↓', "dropped"),
            RunState::Unknown => look("waiting", '?', "unknown"),
            RunState::Uncertain => look("waiting", '?', "uncertain"),
        }
    }
}

impl From<StepState> for Look {
    fn from(state: StepState) -> Self {
        match state {
            StepState::Unspecified => IDLE,
            StepState::Running => RunState::Running.into(),
            StepState::Succeeded => RunState::Succeeded.into(),
            StepState::Failed => RunState::Failed.into(),
            StepState::Cancelled => RunState::Cancelled.into(),
            StepState::TimedOut => look("failed", '✕', "timed out"),
            StepState::Lost => look("upstream", '?', "lost"),
        }
    }
}

impl From<&Task> for Look {
    fn from(task: &Task) -> Self {
        let status = status(task);
        match () {
            () if status.running > 0 => RunState::Running.into(),
            () if task.active == Some(false) => look("stopped", '⊘', "inactive"),
            () if status.held_by_run > 0 => look("failed", '✕', "held"),
            () if status.paused => look("stopped", '‖', "paused"),
            () if !status.waiting.is_empty() => RunState::Queued.into(),
            () => status.last_state().into(),
        }
    }
}

pub fn status(task: &Task) -> &TaskStatus {
    static NONE: std::sync::LazyLock<TaskStatus> = std::sync::LazyLock::new(TaskStatus::default);
    task.status.as_deref().unwrap_or(&NONE)
}

pub fn badge(look: impl Into<Look>) -> Html {
    let Look { class, sign, word } = look.into();
    html! { span class={"badge " (class)} { span aria-hidden="true" { (sign) } " " (word) } }
}

/// Oldest first.
pub fn strip(states: impl Iterator<Item = RunState>) -> Html {
    let looks: Vec<Look> = states.map(Look::from).collect();
    let label = looks.iter().map(|look| look.word).collect::<Vec<_>>().join(", ");
    html! { span.strip role="img" aria-label=(label) { @for look in looks { i class=(look.class) title=(look.word) { (look.sign) } } } }
}

pub fn task_name(name: &str) -> Html {
    html! { a.name href=(task_link(name)) { (name) } }
}

pub fn run_name(run: &Run) -> Html {
    html! { a.name href=(run_link(&run.task, run.number)) { (run.task) span.muted { "." (run.number) } } }
}

/// A message of the API, whose backticks enclose commands and settings.
pub fn prose(message: &str) -> Html {
    let is_paired = message.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (place, piece) in message.split('`').enumerate() { @if place % 2 == 1 { code { (piece) } } @else { (piece) } }
        } @else { (message) }
    }
}

pub fn length(span: TimeDelta) -> String {
    match (span.num_milliseconds().max(0), span.num_seconds()) {
        (millis @ ..1000, _) => format!("{millis} ms"),
        (millis @ ..10_000, _) => format!("{:.1} s", millis as f64 / 1000.0),
        (_, seconds @ ..120) => format!("{seconds} s"),
        (_, ..7200) => format!("{} min", span.num_minutes()),
        (_, ..172_800) => format!("{} h {} min", span.num_hours(), span.num_minutes() % 60),
        _ => format!("{} days", span.num_days()),
    }
}

pub fn delta(span: Option<prost_types::Duration>) -> TimeDelta {
    TimeDelta::from_std(duration(span)).unwrap_or(TimeDelta::MAX)
}

/// How long something took, or has taken so far.
pub fn took(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<TimeDelta> {
    Some(end.and_then(date_time).unwrap_or_else(Utc::now) - date_time(start?)?)
}

/// How long agents had a run that has ended, or else how long ago it started.
pub fn run_took(run: &Run) -> Option<TimeDelta> {
    if run.end_time.is_some() { run.duration.map(|_| delta(run.duration)) } else { took(run.start_time, None) }
}

pub fn moment(time: DateTime<Utc>, zone: &Zone) -> Html {
    html! { time datetime=(time.to_rfc3339()) { (zone.local(time).format("%Y-%m-%d %H:%M:%S")) " " span.muted { (zone.name()) } } }
}

pub fn time(time: Option<Timestamp>, zone: &Zone) -> Html {
    time.and_then(date_time).map_or_else(|| html! { span.muted { "–" } }, |time| moment(time, zone))
}

pub fn utc(moment: Option<Timestamp>) -> Html {
    time(moment, &Zone::default())
}

pub fn budget(budget: &Budget) -> Html {
    let [used, capacity] = [&budget.used, &budget.capacity].map(|text| quantity::parse(text).unwrap_or(0));
    let shown = |amount: u64, text: &str| match budget.name.as_str() {
        quantity::MEMORY => format!("{:.1} GiB", (amount / quantity::ONE) as f64 / f64::from(1 << 30)),
        _ => text.to_owned(),
    };
    html! {
        label.budget {
            span { (budget.name) }
            meter value=(used) max=(capacity.max(1)) {}
            span.muted { (shown(used, &budget.used)) " of " (shown(capacity, &budget.capacity)) }
        }
    }
}

/// A table, or a line that says why there is none.
pub fn table<T>(headings: &[&str], items: &[T], empty: &str, row: impl Fn(&T) -> Html) -> Html {
    html! {
        @if items.is_empty() { p.empty { (empty) } } @else {
            div.scroll { table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for item in items { tr { (row(item)) } } }
            } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paired_backticks_become_code_and_all_text_is_escaped() {
        assert_eq!(prose("see `a <b>` now").into_string(), "see <code>a &lt;b&gt;</code> now");
        assert_eq!(prose("a lone ` <i>").into_string(), "a lone ` &lt;i&gt;");
    }
}
