//! Checks of a task's own fields.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use prost::Message;
use quoron_proto::quantity::{self, AUTO, CPU, MEMORY, ONE};
use quoron_proto::v1::{CatchUp, Changes, OnLost, Overlap, Task, Trigger};
use quoron_schedule::Schedule;
use quoron_template::BUILT_IN;

use super::{Checked, Report, is_label_text, is_variable_name, is_word_char, step};
use crate::definition::parse_schedule;
use crate::limits::{
    MAX_CLAIMS, MAX_DESCRIPTION_BYTES, MAX_DURATION, MAX_LABEL_BYTES, MAX_LABELS, MAX_NAME_CHARS, MAX_NOTIFY_TARGETS,
    MAX_PARAMS, MAX_PARENTS, MAX_QUEUED, MAX_REPEATS, MAX_RETRIES, MAX_STEPS, MAX_TASK_BYTES,
};
use crate::policy::{Policy, delivery_task};
use crate::refusal::{quoted, shortened};
use crate::state::Deadline;
use crate::time::{MILLISECOND, span};

pub(super) fn check(mut task: Task, report: &mut Report) -> Checked {
    let (active, etag) = (task.active.take(), take(&mut task.etag));
    task.status = None;
    name("name", &task.name, report);
    report.at_most("description", task.description.len(), MAX_DESCRIPTION_BYTES, "bytes");
    labels("labels", &task.labels, report);
    params(&task.params, report);
    policies(&task, report);
    parents(&task, report);
    claims(&task, report);
    alarms(&task, report);
    let schedule = timing(&task, report);
    if task.steps.is_empty() {
        report.add("steps", "the step list is empty; a task needs at least one step");
    }
    if report.at_most("steps", task.steps.len(), MAX_STEPS, "steps")
        && report.at_most("", task.encoded_len(), MAX_TASK_BYTES, "bytes in one task")
    {
        for (index, step) in task.steps.iter().enumerate() {
            let path = || format!("{}.steps[{index}]", (report.path)());
            step::check(step, &task, &mut Report { path: &path, problems: report.problems });
        }
    }
    Checked { task, active, etag, schedule }
}

pub(super) fn name(field: &str, name: &str, report: &mut Report) {
    if name.is_empty() {
        report.add(field, "is required");
    } else if let Some(letter) = name.chars().find(|letter| !is_word_char(*letter)) {
        report.add(field, format!("{} holds {letter:?}; use letters, digits, `_`, `-` and `/`", quoted(name)));
    }
    report.at_most(field, name.chars().count(), MAX_NAME_CHARS, "characters");
}

fn labels(field: &str, labels: &BTreeMap<String, String>, report: &mut Report) {
    if !report.at_most(field, labels.len(), MAX_LABELS, "labels") {
        return;
    }
    for (key, value) in labels {
        if key.is_empty() || !is_label_text(key) || !is_label_text(value) {
            let label = quoted(&format!("{key}={value}"));
            report
                .add(field, format!("no selector could match {label}; use letters, digits, inner spaces and _-/.:@+"));
        }
        report.at_most(field, key.len().max(value.len()), MAX_LABEL_BYTES, "bytes in a label");
    }
}

fn params(params: &BTreeMap<String, String>, report: &mut Report) {
    if !report.at_most("params", params.len(), MAX_PARAMS, "parameters") {
        return;
    }
    let mut variables = BTreeSet::new();
    for name in params.keys() {
        let problem = if !is_variable_name(name) || name.len() > MAX_NAME_CHARS {
            "must be up to 128 ASCII letters, digits and `_`, and not start with a digit"
        } else if BUILT_IN.contains(&name.as_str()) {
            "is a built-in parameter"
        } else if !variables.insert(name.to_uppercase()) {
            "differs from another only in case, so both would be the same variable"
        } else {
            continue;
        };
        report.add("params", format!("{} {problem}", quoted(name)));
    }
    report.values("params", params);
}

fn policies(task: &Task, report: &mut Report) {
    for (field, duration) in [
        ("start_deadline", task.start_deadline),
        ("timeout", task.timeout),
        ("idle_timeout", task.idle_timeout),
        ("failover_after", task.failover_after),
    ] {
        report.within(field, duration, MILLISECOND, MAX_DURATION);
    }
    report.within("retry_delay", task.retry_delay, 0, MAX_DURATION);
    report.within("max_retry_delay", task.max_retry_delay, span(task.retry_delay), MAX_DURATION);
    report.at_most("retries", task.retries as usize, MAX_RETRIES as usize, "retries");
    report.at_most("max_queued", task.queue_limit(), MAX_QUEUED as usize, "waiting fires");
    if task.retry_backoff.is_some_and(|factor| !(1.0..=1000.0).contains(&factor)) {
        report.add("retry_backoff", "must be from 1 to 1000");
    }
    if task.max_parallel != 0 && task.overlap() != Overlap::Allow {
        report.add("max_parallel", "has no effect without `overlap: allow`");
    }
    // A number that this version does not know would silently mean the default.
    for (field, known) in [
        ("overlap", Overlap::try_from(task.overlap).is_ok()),
        ("catch_up", CatchUp::try_from(task.catch_up).is_ok()),
        ("changes", Changes::try_from(task.changes).is_ok()),
        ("on_lost", OnLost::try_from(task.on_lost).is_ok()),
    ] {
        if !known {
            report.add(field, "is not one of the known values");
        }
    }
    report.at_most("agent", task.agent.len(), MAX_LABEL_BYTES, "bytes");
    labels("agent_labels", &task.agent_labels, report);
}

fn parents(task: &Task, report: &mut Report) {
    report.at_most("repeat", task.repeat as usize, MAX_REPEATS as usize, "repeats");
    if !report.at_most("after", task.after.len(), MAX_PARENTS, "parents") {
        return;
    }
    let mut seen = BTreeSet::new();
    for (place, edge) in task.after.iter().enumerate().filter(|(_, edge)| !seen.insert(&edge.task)) {
        report.add(&format!("after[{place}]"), format!("{} is listed twice", quoted(&edge.task)));
    }
}

fn claims(task: &Task, report: &mut Report) {
    if task.exempt && !task.resources.is_empty() {
        report.add("resources", "has no effect on an `exempt` task, which claims nothing");
    }
    if !report.at_most("resources", task.resources.len(), MAX_CLAIMS, "resources") {
        return;
    }
    for (name, text) in &task.resources {
        let problem = match text.as_str() {
            AUTO if [CPU, MEMORY].contains(&name.as_str()) => continue,
            AUTO => "only `cpu` and `memory` can be learned".to_owned(),
            text => match quantity::parse(text) {
                // `512m` would be half a byte, and `2` two bytes: nobody means that.
                Ok(amount) if name == MEMORY && (1..1024 * ONE).contains(&amount) => {
                    "needs a unit, as in 512MiB".to_owned()
                }
                Ok(_) => continue,
                Err(problem) => problem,
            },
        };
        report.add(&format!("resources.{}", shortened(name, MAX_NAME_CHARS)), problem);
    }
}

fn alarms(task: &Task, report: &mut Report) {
    if !task.deadline.is_empty() {
        if Deadline::parse(&task.deadline).is_none() {
            report.add("deadline", "must be a time of day such as 06:00, or a time after the fire such as 2h");
        } else if task.schedule.is_empty() && task.after.is_empty() {
            report.add("deadline", "has no effect without a `schedule` or `after`");
        }
    }
    if !report.at_most("notify", task.notify.len(), MAX_NOTIFY_TARGETS, "targets") {
        return;
    }
    for (index, target) in task.notify.iter().enumerate() {
        let field = format!("notify[{index}]");
        if [&target.webhook, &target.slack, &target.command].iter().filter(|text| !text.is_empty()).count() != 1 {
            report.add(&field, "needs exactly one of `webhook`, `slack` and `command`");
            continue;
        }
        if !target.on.iter().all(|trigger| Trigger::try_from(*trigger).is_ok_and(|known| known != Trigger::Unspecified))
        {
            report.add(&format!("{field}.on"), "has a value that is not one of the known ones");
        }
        let (delivery, mut found) = (delivery_task(&task.name, target, 1), Vec::new());
        step::check(&delivery.steps[0], &delivery, &mut Report { path: &String::new, problems: &mut found });
        found.into_iter().for_each(|problem| report.add(&field, problem.message));
    }
}

fn timing(task: &Task, report: &mut Report) -> Option<Schedule> {
    report.within("jitter", task.jitter, 0, MAX_DURATION);
    if task.schedule.is_empty() {
        let given = [
            ("start", !task.start.is_empty()),
            ("end", !task.end.is_empty()),
            ("except", !task.except.is_empty()),
            ("jitter", task.jitter.is_some()),
        ];
        for (field, _) in given.into_iter().filter(|(_, given)| *given) {
            report.add(field, "has no effect without a `schedule`");
        }
    }
    parse_schedule(task).unwrap_or_else(|error| {
        report.add(error.field(), error.to_string());
        None
    })
}
