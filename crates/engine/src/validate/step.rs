//! Checks of one step.

use prost::Message;
use quoron_proto::v1::{Step, Task};
use quoron_template::{BUILT_IN, check_http, check_sql, placeholders};

use super::{Report, is_variable_name};
use crate::limits::{MAX_DURATION, MAX_NAME_CHARS, MAX_SECRETS, MAX_STEP_BYTES};
use crate::policy::kinds;
use crate::refusal::quoted;
use crate::time::MILLISECOND;

/// Room for the fields around a script that is itself at the limit.
const STEP_OVERHEAD_BYTES: usize = 4096;

pub(super) fn check(step: &Step, task: &Task, report: &mut Report) {
    let size = step.shell.len().max(step.sql.len()).max(step.encoded_len().saturating_sub(STEP_OVERHEAD_BYTES));
    if !report.at_most("", size, MAX_STEP_BYTES, "bytes in one step") {
        return;
    }
    report.at_most("name", step.name.chars().count(), MAX_NAME_CHARS, "characters");
    let given: Vec<&str> = kinds(step).collect();
    let kind = match given[..] {
        [kind] => kind,
        [] => return report.add("", "the step is empty; give it `shell`, `exec`, `sql`, `http` or `handler`"),
        _ => return report.add("", format!("a step does one thing, but this has {}", given.join(" and "))),
    };

    const PROCESSES: &[&str] = &["shell", "exec"];
    let options: [(&str, bool, &[&str]); 5] = [
        ("once", step.once, &["sql"]),
        ("datasource", !step.datasource.is_empty(), &["sql"]),
        ("env", !step.env.is_empty(), PROCESSES),
        ("workdir", !step.workdir.is_empty(), PROCESSES),
        ("user", !step.user.is_empty(), PROCESSES),
    ];
    for (field, _, kinds) in options.iter().filter(|(_, given, kinds)| *given && !kinds.contains(&kind)) {
        report.add(field, format!("is for {} steps, and this one is {kind}", kinds.join(" and ")));
    }

    report.within("timeout", step.timeout, MILLISECOND, MAX_DURATION);
    report.within("idle_timeout", step.idle_timeout, MILLISECOND, MAX_DURATION);
    report.no_nul("on_stop", &step.on_stop);
    secrets(step, task, report);
    no_placeholders("shell", [&step.shell], task, report);
    no_placeholders("exec", &step.exec, task, report);
    no_placeholders("on_stop", [&step.on_stop], task, report);

    let is_known = |name: &str| {
        BUILT_IN.contains(&name) || task.params.contains_key(name) || step.secrets.iter().any(|secret| secret == name)
    };
    match (kind, &step.http) {
        (_, Some(http)) => {
            for error in check_http(http, &is_known) {
                report.add(&format!("http.{}", error.field), error.problem);
            }
        }
        ("sql", _) => sql(step, &is_known, report),
        ("handler", _) => super::task::name("handler", &step.handler, report),
        _ => process(step, report),
    }
}

/// A process would get the braces as they are. Other names pass, as many programs have templates of their own.
fn no_placeholders<'a>(field: &str, texts: impl IntoIterator<Item = &'a String>, task: &Task, report: &mut Report) {
    let mut names = texts.into_iter().flat_map(|text| placeholders(text)).map(|found| found.name);
    let Some(name) = names.find(|name| BUILT_IN.contains(name) || task.params.contains_key(*name)) else { return };
    let prefix = if BUILT_IN.contains(&name) { "QUORON_" } else { "QUORON_PARAM_" };
    let (written, literal) = (["{{", name, "}}"].concat(), ["{'{'", name, "}}"].concat());
    let place = if field == "exec" { "in a `shell` step, " } else { "" };
    let advice =
        format!("{place}use \"${prefix}{}\", or write {literal} for the braces themselves", name.to_uppercase());
    report.add(field, format!("{written} is filled in only in `sql` and `http`; {advice}"));
}

fn secrets(step: &Step, task: &Task, report: &mut Report) {
    if !report.at_most("secrets", step.secrets.len(), MAX_SECRETS, "secrets") {
        return;
    }
    for name in &step.secrets {
        // The text is not repeated unless it is a name: someone may have put the secret itself here.
        if !is_variable_name(name) {
            report.add("secrets", "takes names of the agent's secrets: ASCII letters, digits and `_`");
        } else if BUILT_IN.contains(&name.as_str()) || task.params.contains_key(name) || step.env.contains_key(name) {
            report.add("secrets", format!("{} is also the name of a parameter or a variable", quoted(name)));
        }
    }
}

fn sql(step: &Step, is_known: &dyn Fn(&str) -> bool, report: &mut Report) {
    report.no_nul("sql", &step.sql);
    let check_once = || if step.once { quoron_template::check_once(&step.sql) } else { Ok(()) };
    if let Err(error) = check_sql(&step.sql, is_known).and_then(|()| check_once()) {
        report.add("sql", error.to_string());
    }
    if step.datasource.contains(':') {
        // The text is not repeated: it may hold a password.
        report.add("datasource", "is a name, not a URL; give the URL to the agent, as in `--datasource dwh=URL`");
    }
}

fn process(step: &Step, report: &mut Report) {
    report.no_nul("shell", &step.shell);
    if !step.shell.is_empty() && step.shell.trim().is_empty() {
        report.add("shell", "the script is blank");
    }
    if step.exec.first().is_some_and(String::is_empty) {
        report.add("exec", "the program's name is empty");
    }
    step.exec.iter().for_each(|argument| report.value("exec", argument));
    report.value("workdir", &step.workdir);
    report.value("user", &step.user);
    report.values("env", &step.env);
    for name in step.env.keys().filter(|name| !is_variable_name(name)) {
        report.add("env", format!("{} is not a variable's name: use ASCII letters, digits and `_`", quoted(name)));
    }
}
