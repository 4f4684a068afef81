//! Checks that need no state. They run before a request reaches the leader's loop, so a large one holds up nobody.

mod step;
mod task;

use std::collections::{BTreeMap, HashMap};

use quoron_proto::names::{is_label_text, is_variable_name, is_word_char};
use quoron_proto::quantity;
use quoron_proto::v1::{ApplyTasksRequest, CreateTokenRequest, Role, Settings, Task};
use quoron_schedule::Schedule;

use crate::limits::{
    MAX_CONCURRENT, MAX_DURATION, MAX_NAME_CHARS, MAX_PARAMS_BYTES, MAX_REQUEST_ID_BYTES, MAX_TASKS_PER_APPLY,
    MAX_VALUE_BYTES,
};
use crate::refusal::{Problem, Refusal, quoted, shortened};
use crate::selector::Selector;
use crate::state::Amounts;
use crate::time::{DAY, HOUR, Micros, SECOND, span, words};

/// A task as it will be stored. It is sound if checking it added no problem.
pub struct Checked {
    pub(crate) task: Task,
    pub(crate) active: Option<bool>,
    pub(crate) etag: String,
    pub(crate) schedule: Option<Schedule>,
}

/// An apply, with the problems found so far; those that depend on the state join them later.
pub struct CheckedApply {
    pub(crate) tasks: Vec<Checked>,
    pub(crate) pools: Amounts,
    pub(crate) prune: Option<Selector>,
    pub(crate) content_id: String,
    pub(crate) problems: Vec<Problem>,
}

impl CheckedApply {
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

/// Collects problems under a path.
pub(crate) struct Report<'a> {
    path: &'a dyn Fn() -> String,
    problems: &'a mut Vec<Problem>,
}

impl Report<'_> {
    fn add(&mut self, field: &str, message: impl Into<String>) {
        let path = (self.path)();
        let dot = if path.is_empty() || field.is_empty() { "" } else { "." };
        self.problems.push(Problem::new(format!("{path}{dot}{field}"), message));
    }

    fn at_most(&mut self, field: &str, found: usize, limit: usize, what: &str) -> bool {
        if found > limit {
            self.add(field, format!("{found} {what} is past the limit of {limit}"));
        }
        found <= limit
    }

    fn within(&mut self, field: &str, duration: Option<prost_types::Duration>, least: Micros, most: Micros) {
        let Some(given) = duration else { return };
        if given.seconds < 0 || given.nanos < 0 || !(least..=most).contains(&span(duration)) {
            // In months and their remainder, a round limit is unreadable.
            let most = if most % DAY == 0 { format!("{}d", most / DAY) } else { words(most) };
            let is_off = field.ends_with("timeout") && given == prost_types::Duration::default();
            let hint = if is_off { "; for no limit, leave it out" } else { "" };
            self.add(field, format!("must be from {} to {most}{hint}", words(least)));
        }
    }

    /// Text that becomes an argument or a variable of a process.
    fn value(&mut self, field: &str, text: &str) {
        self.at_most(field, text.len(), MAX_VALUE_BYTES, "bytes");
        self.no_nul(field, text);
    }

    fn no_nul(&mut self, field: &str, text: &str) {
        if text.contains('\0') {
            self.add(field, "holds a NUL character, which no process or database takes");
        }
    }

    fn values(&mut self, field: &str, values: &BTreeMap<String, String>) {
        values.iter().for_each(|(name, value)| self.value(&format!("{field}.{name}"), value));
        self.at_most(field, values.values().map(String::len).sum(), MAX_PARAMS_BYTES, "bytes");
    }
}

fn checked<T>(path: &str, check: impl FnOnce(&mut Report) -> T) -> Result<T, Refusal> {
    let mut problems = Vec::new();
    let value = check(&mut Report { path: &|| path.to_owned(), problems: &mut problems });
    Refusal::unless_empty(problems).map(|()| value)
}

/// Checks the `task` field of a request.
pub fn task(task: Option<Task>) -> Result<Checked, Refusal> {
    let task = task.ok_or_else(|| Refusal::invalid("task", "is required"))?;
    checked("task", |report| task::check(task, report))
}

pub fn apply(request: ApplyTasksRequest) -> Result<CheckedApply, Refusal> {
    checked("", |report| {
        report.at_most("tasks", request.tasks.len(), MAX_TASKS_PER_APPLY, "tasks in one apply");
        report.at_most("content_id", request.content_id.len(), MAX_REQUEST_ID_BYTES, "bytes");
    })?;
    let selector = Selector::parse("prune_selector", &request.prune_selector)?;
    let mut problems = Vec::new();
    let mut first_places = HashMap::new();
    for (index, task) in request.tasks.iter().enumerate().filter(|(_, task)| !task.name.is_empty()) {
        let first = *first_places.entry(&task.name).or_insert(index);
        if first != index {
            let message = format!("duplicate name: tasks[{first}] is also called {}", quoted(&task.name));
            problems.push(Problem::new(format!("tasks[{index}].name"), message));
        }
    }
    let check =
        |(index, task)| task::check(task, &mut Report { path: &|| format!("tasks[{index}]"), problems: &mut problems });
    let tasks = request.tasks.into_iter().enumerate().map(check).collect();
    let pools = pools(&request.pools, &mut Report { path: &String::new, problems: &mut problems });
    let prune = (!request.prune_selector.is_empty()).then_some(selector);
    Ok(CheckedApply { tasks, pools, prune, content_id: request.content_id, problems })
}

fn pools(given: &BTreeMap<String, String>, report: &mut Report) -> Amounts {
    let capacity = |(name, text): (&String, &String)| {
        let field = format!("pools.{}", shortened(name, MAX_NAME_CHARS));
        if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || !name.chars().all(is_word_char) {
            report.add(&field, "a pool is named as a task is: up to 128 letters, digits, `_`, `-` and `/`");
        }
        let amount = quantity::parse(text).unwrap_or_else(|problem| {
            report.add(&field, problem);
            0
        });
        (name.clone(), amount)
    };
    given.iter().map(capacity).collect()
}

pub fn settings(path: &str, settings: &Settings) -> Result<(), Refusal> {
    checked(path, |report| {
        if settings.concurrent.is_some_and(|concurrent| !(1..=MAX_CONCURRENT).contains(&concurrent)) {
            report.add("concurrent", format!("must be from 1 to {MAX_CONCURRENT}; `pause` stops all starts"));
        }
        report.within("check_period", settings.check_period, SECOND / 1000, HOUR);
        if span(settings.log_truncate_period) != 0 || settings.log_truncate_period.is_some_and(|d| d.seconds < 0) {
            report.within("log_truncate_period", settings.log_truncate_period, SECOND / 10, 8766 * HOUR);
        }
        if settings.log_budget_bytes.is_some_and(|bytes| bytes < 1 << 20) {
            report.add("log_budget_bytes", "must be at least 1 MiB");
        }
    })
}

pub(crate) fn token(request: &CreateTokenRequest) -> Result<(), Refusal> {
    checked("", |report| {
        task::name("name", &request.name, report);
        if !request.prefix.is_empty() {
            task::name("prefix", &request.prefix, report);
        }
        report.within("ttl", request.ttl, SECOND, 100 * MAX_DURATION);
        match request.role() {
            Role::Unspecified => report.add("role", "is required: viewer, operator, admin or agent"),
            Role::Agent if !request.prefix.is_empty() => {
                report.add("prefix", "cannot limit an agent, which takes any task")
            }
            _ => {}
        }
    })
}

pub(crate) fn run_params(params: &BTreeMap<String, String>) -> Result<(), Refusal> {
    checked("", |report| report.values("params", params))
}
