//! Checks of one step.

use prost::Message;
use quoron_proto::v1::{Step, Task};
use quoron_template::{BUILT_IN, check_sql};

use super::{Report, is_variable_name};
use crate::limits::{MAX_NAME_CHARS, MAX_STEP_BYTES};
use crate::refusal::quoted;

/// Room for the fields around a script that is itself at the limit.
const STEP_OVERHEAD_BYTES: usize = 4096;

pub(super) fn check(step: &Step, task: &Task, report: &mut Report) {
    let size = step.shell.len().max(step.sql.len()).max(step.encoded_len().saturating_sub(STEP_OVERHEAD_BYTES));
    if !report.at_most("", size, MAX_STEP_BYTES, "bytes in one step") {
        return;
    }
    report.at_most("name", step.name.chars().count(), MAX_NAME_CHARS, "characters");
    let kinds = [("shell", !step.shell.is_empty()), ("exec", !step.exec.is_empty()), ("sql", !step.sql.is_empty())];
    let given: Vec<&str> = kinds.iter().filter(|(_, given)| *given).map(|(kind, _)| *kind).collect();
    let kind = match given[..] {
        [kind] => kind,
        [] => return report.add("", "the step is empty; give it `shell`, `exec` or `sql`"),
        _ => return report.add("", format!("a step does one thing, but this has {}", given.join(" and "))),
    };

    const PROCESSES: &[&str] = &["shell", "exec"];
    let options: [(&str, bool, &[&str]); 4] = [
        ("datasource", !step.datasource.is_empty(), &["sql"]),
        ("env", !step.env.is_empty(), PROCESSES),
        ("workdir", !step.workdir.is_empty(), PROCESSES),
        ("user", !step.user.is_empty(), PROCESSES),
    ];
    for (field, _, kinds) in options.iter().filter(|(_, given, kinds)| *given && !kinds.contains(&kind)) {
        report.add(field, format!("is for {} steps, and this one is {kind}", kinds.join(" and ")));
    }

    match kind {
        "sql" => sql(step, task, report),
        _ => process(step, report),
    }
}

fn sql(step: &Step, task: &Task, report: &mut Report) {
    report.no_nul("sql", &step.sql);
    if let Err(error) = check_sql(&step.sql, &|name| BUILT_IN.contains(&name) || task.params.contains_key(name)) {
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
