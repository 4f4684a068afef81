//! The rows of pg_cron's `cron.job`.

use std::collections::BTreeMap;

use quoron_proto::v1::{CatchUp, OnLost, Overlap, Step, Task};
use quoron_template::{Dialect, parse_sql};

use crate::job::{distinct_name_part, fingerprint};
use crate::{Import, Job, Options, expression};

const TRANSACTION_CONTROL: &[&str] = &["BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT"];

/// A row's values by column, without the nulls.
pub type Row = BTreeMap<String, String>;

/// `is_partial`: row security hid the jobs of other users.
pub fn import(rows: &[Row], timezone: &str, is_partial: bool, options: &Options) -> Import {
    let jobs: Vec<Job> = rows.iter().map(|row| job(row, timezone)).collect();
    let mut notes = vec!["after an outage the last missed fire runs, which pg_cron would have passed over".to_owned()];
    if is_partial {
        notes.push("this user sees only its own jobs; connect as a superuser to import all".to_owned());
    }
    let datasources: BTreeMap<String, &Row> = rows.iter().map(|row| (datasource(row), row)).collect();
    notes.extend(datasources.iter().map(|(name, row)| {
        let [user, database, host, port] = ["username", "database", "nodename", "nodeport"].map(|it| column(row, it));
        format!("give the agent a datasource {name}: user {user}, database {database}, on pg_cron's {host}:{port}")
    }));
    Import::new(jobs, notes, options)
}

fn column<'a>(row: &'a Row, name: &str) -> &'a str {
    row.get(name).map_or("", String::as_str)
}

/// One for each login, so that no job runs with the rights of another's user.
fn datasource(row: &Row) -> String {
    let [database, user, host] = ["database", "username", "nodename"].map(|name| column(row, name));
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let name = format!("{}-{}", database.replace(|it| !is_plain(it), "_"), user.replace(|it| !is_plain(it), "_"));
    let is_local = matches!(host, "" | "localhost" | "127.0.0.1") || host.starts_with('/');
    if is_local && database.chars().chain(user.chars()).all(is_plain) {
        return name;
    }
    format!("{name}-{}", fingerprint(&[database, user, host, column(row, "nodeport")].join("\0")))
}

fn job(row: &Row, timezone: &str) -> Job {
    let [id, name, user, schedule] = ["jobid", "jobname", "username", "schedule"].map(|name| column(row, name));
    let name = if name.is_empty() { format!("job-{id}") } else { distinct_name_part(name) };
    let task = Task {
        // pg_cron's names are unique only among one user's jobs.
        name: format!("pg-cron/{}/{name}", distinct_name_part(user)),
        timezone: timezone.to_owned(),
        active: (column(row, "active") == "f").then_some(false),
        overlap: Overlap::Queue.into(),
        catch_up: CatchUp::Latest.into(),
        on_lost: OnLost::Fail.into(),
        steps: vec![Step { sql: script(column(row, "command")), datasource: datasource(row), ..Step::default() }],
        ..Task::default()
    };
    let mut job = Job::new(format!("job {id}"), task);
    let fields: Vec<&str> = schedule.split_whitespace().collect();
    match fields[..] {
        [count, unit] if unit.to_lowercase().starts_with("second") => {
            job.task.schedule = format!("@every {count}s");
            // Of an interval's fires, pg_cron lets only one wait.
            job.task.set_overlap(Overlap::Coalesce);
            job.note("the interval now counts from 1970, not from when pg_cron took the job up");
        }
        ["@reboot" | "@restart", ..] => job.leave_out(&format!("`{schedule}`: Quoron does not see PostgreSQL start")),
        _ => {
            let (read, ignored) = fields.split_at(fields.len().min(if schedule.contains('@') { 1 } else { 5 }));
            expression::vixie(read, &mut job);
            if !ignored.is_empty() {
                job.note(format!(
                    "pg_cron ignores `{}` at the end of `{schedule}`, so it is left out",
                    ignored.join(" ")
                ));
            }
        }
    }
    job
}

/// pg_cron sends a command whole, which makes its statements one transaction. A step would commit each.
fn script(command: &str) -> String {
    let Ok(statements) = parse_sql(command, Dialect::Postgres, &|_| false) else { return command.to_owned() };
    if statements.len() < 2 {
        return command.to_owned();
    }
    let mut script = String::new();
    let mut is_open = false;
    for statement in &statements {
        let command = statement.command.as_str();
        let text = statement.render(|_| String::new());
        if !is_open && !matches!(command, "BEGIN" | "START") {
            script += "BEGIN;\n";
        }
        script += &format!("{text};\n");
        is_open = matches!(command, "BEGIN" | "START")
            || !TRANSACTION_CONTROL.contains(&command)
            || text.split_whitespace().any(|word| word.eq_ignore_ascii_case("TO"));
    }
    if is_open { script + "COMMIT;\n" } else { script }
}
