//! Dkron's jobs, as its API returns them.

use std::time::Duration;

use quoron_proto::names::is_label_text;
use quoron_proto::v1::{HttpRequest, OnLost, Overlap, Parent, Step, Task};
use quoron_taskfile::Source;
use quoron_template::placeholders;

use crate::fields::{Fields, objects};
use crate::job::{awaiting_background, distinct_name_part, seconds, words};
use crate::{Import, Job, Options, expression};

/// What Dkron writes about a job, as opposed to its definition.
const STATUS_FIELDS: &[&str] =
    &["id", "success_count", "error_count", "last_success", "last_error", "status", "next", "dependent_jobs"];
const DEFAULT_HTTP_TIMEOUT_SECONDS: u32 = 30;
/// A parameter whose value is `{{`, which cannot otherwise be written before a name.
const BRACES: &str = "braces";
const FEED_PAYLOAD: &str = r#"payload=$1; shift; printf %s "$payload" | base64 -d | "$@""#;

/// `timezone` is that of Dkron's servers, for the jobs that name none.
pub fn import(sources: &[Source], timezone: &str, options: &Options) -> Result<Import, String> {
    let mut jobs = Vec::new();
    for source in sources {
        for mut fields in objects(source)? {
            let name = fields.text("/name").unwrap_or_default();
            if name.is_empty() || !fields.has("/executor") {
                return Err(format!(
                    "{}: each Dkron job has a `name` and an `executor`, but not {name:?}",
                    source.name
                ));
            }
            let origin = format!("{}: {name}", source.name);
            let mut job = Job::new(origin.clone(), Task { name: task_name(&name), ..Task::default() });
            read(&mut fields, &name, timezone, &mut job).map_err(|problem| format!("{origin}: {problem}"))?;
            jobs.push(job);
        }
    }
    Ok(Import::new(jobs, Vec::new(), options))
}

fn task_name(name: &str) -> String {
    format!("dkron/{}", distinct_name_part(name))
}

fn read(fields: &mut Fields, name: &str, timezone: &str, job: &mut Job) -> Result<(), String> {
    job.task.description = fields.text("/displayname")?;
    job.task.active = fields.flag("/disabled")?.then_some(false);
    job.task.retries = fields.number("/retries")?.unwrap_or_default();
    if job.task.retries > 0 {
        (job.task.retry_delay, job.task.retry_backoff) = (seconds(1), Some(1.0));
        job.note("retries now come a second apart");
    }
    job.task.set_on_lost(OnLost::Fail);
    job.task.set_overlap(match fields.text("/concurrency")?.to_lowercase().as_str() {
        "" | "allow" => Overlap::Allow,
        "forbid" => Overlap::Skip,
        other => return Err(format!("`concurrency` must be allow or forbid, not {other:?}")),
    });
    schedule(fields, timezone, job)?;
    placement(fields, job)?;
    match fields.text("/executor")?.as_str() {
        "shell" => shell(fields, name, job)?,
        "http" => http(fields, job)?,
        other => job.leave_out(&format!("no step does what the executor `{other}` does")),
    }
    let mut rest: Vec<String> =
        fields.rest("/executor_config").iter().map(|key| format!("executor_config.{key}")).collect();
    rest.extend(fields.flag("/ephemeral")?.then(|| "ephemeral".to_owned()));
    rest.extend(fields.rest("").into_iter().filter(|key| !STATUS_FIELDS.contains(&key.as_str())));
    job.name_the_rest(&rest);
    Ok(())
}

fn schedule(fields: &mut Fields, timezone: &str, job: &mut Job) -> Result<(), String> {
    let (schedule, parent, zone) = (fields.text("/schedule")?, fields.text("/parent_job")?, fields.text("/timezone")?);
    if !parent.is_empty() {
        job.task.after.push(Parent { task: task_name(&parent), ..Parent::default() });
        if !matches!(schedule.as_str(), "" | "@manually") {
            job.note(format!("`{schedule}` is left out: Dkron does not schedule a job that has a parent"));
        }
        return Ok(());
    }
    job.task.timezone = if zone.is_empty() { timezone.to_owned() } else { zone };
    match schedule.trim() {
        "" => return Err("it has neither a `schedule` nor a `parent_job`".to_owned()),
        "@manually" => return Ok(()),
        "@minutely" => job.task.schedule = "* * * * *".to_owned(),
        hashed if hashed.contains('~') => {
            expression::robfig(&hashed.replace('~', "H"), job);
            job.note("`~` became `H`, which picks another value from the name");
        }
        other => expression::robfig(other, job),
    }
    (job.task.start, job.task.end) = (fields.text("/starts_at")?, fields.text("/expires_at")?);
    // Dkron makes up no fire, and a task cannot decline to catch up.
    job.task.start_deadline = seconds(60);
    Ok(())
}

fn placement(fields: &mut Fields, job: &mut Job) -> Result<(), String> {
    let mut is_on_one_node = false;
    for (key, tag) in fields.map("/tags")? {
        let (value, count) = tag.split_once(':').unwrap_or((&tag, ""));
        is_on_one_node |= count == "1";
        job.task.agent_labels.insert(key, value.to_owned());
    }
    if !job.task.agent_labels.is_empty() {
        job.note("its tags became agent_labels; it waits for an agent that has them");
    }
    if !is_on_one_node {
        job.note("Dkron ran it on each matching node, and it now runs on one agent");
    }
    for (key, value) in fields.map("/metadata")? {
        if is_label_text(&key) && is_label_text(&value) {
            job.task.labels.insert(key, value);
        } else {
            job.note(format!("not carried over: metadata.{key}"));
        }
    }
    Ok(())
}

fn shell(fields: &mut Fields, name: &str, job: &mut Job) -> Result<(), String> {
    let command = fields.text("/executor_config/command")?;
    let mut step = Step { workdir: fields.text("/executor_config/cwd")?, ..Step::default() };
    if fields.flag("/executor_config/shell")? {
        step.exec = words(&["/bin/sh", "-c", &awaiting_background("/bin/sh", command)]);
    } else if let Some(arguments) = split_words(&command) {
        step.exec = arguments;
    } else {
        job.leave_out(&format!("`{command}` has an open quote or a shell's operator, but runs without a shell"));
    }
    let payload = fields.text("/executor_config/payload")?;
    if !payload.is_empty() {
        step.exec.splice(..0, words(&["/bin/sh", "-c", FEED_PAYLOAD, "dkron", &payload]));
    }
    for pair in fields.text("/executor_config/env")?.split(',').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some((name, value)) => drop(step.env.insert(name.to_owned(), value.to_owned())),
            None => job.note(format!("`{pair}` in env is left out: it is not NAME=VALUE")),
        }
    }
    step.env.insert("ENV_JOB_NAME".to_owned(), name.to_owned());
    let account = fields.text("/executor_config/su")?;
    let (user, group) = account.split_once(':').unwrap_or((&account, ""));
    step.user = user.to_owned();
    if !group.is_empty() {
        job.note(format!("it runs with the groups of {user}, not with the group {group}"));
    }
    let timeout = fields.text("/executor_config/timeout")?;
    if !timeout.is_empty() {
        let limit = humantime::parse_duration(&timeout).map_err(|error| format!("the timeout {timeout:?}: {error}"))?;
        step.timeout = Some(limit).filter(|limit| *limit != Duration::ZERO).and_then(|limit| limit.try_into().ok());
    }
    job.task.steps = vec![step];
    Ok(())
}

/// Dkron's own splitting, which is not a shell's: it expands nothing, and `#` starts no comment.
fn split_words(command: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut letters = command.chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\\', None | Some('"')) => word.get_or_insert_default().push(letters.next()?),
            ('"' | '\'', None) => (quote, word) = (Some(letter), word.or(Some(String::new()))),
            _ if quote == Some(letter) => quote = None,
            (' ' | '\t' | '\r' | '\n', None) => words.extend(word.take()),
            (';' | '&' | '|' | '<' | '>' | '`' | '(' | ')', None) => return None,
            _ => word.get_or_insert_default().push(letter),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

fn http(fields: &mut Fields, job: &mut Job) -> Result<(), String> {
    let mut setting = |name: &str| fields.text(&format!("/executor_config/{name}"));
    let mut literal = |text: &str| {
        let mut text = text.to_owned();
        let starts: Vec<usize> = placeholders(&text).map(|found| found.range.start).collect();
        if !starts.is_empty() {
            job.task.params.insert(BRACES.to_owned(), "{{".to_owned());
            let ends = starts.iter().copied().chain([text.len()]);
            let parts = [0].into_iter().chain(starts.iter().map(|start| start + 2)).zip(ends);
            text = parts.map(|(from, to)| &text[from..to]).collect::<Vec<_>>().join(&format!("{{{{{BRACES}}}}}"));
        }
        text
    };
    let (url, body) = (literal(&setting("url")?), literal(&setting("body")?));
    let mut request = HttpRequest { url, body, method: setting("method")?, ..HttpRequest::default() };
    let headers = setting("headers")?;
    let headers: Vec<String> = serde_json::from_str(if headers.is_empty() { "[]" } else { &headers })
        .map_err(|_| "`executor_config.headers` must be a JSON list of texts")?;
    for header in headers.iter().filter(|header| !header.is_empty()) {
        let (name, value) = header.split_once(':').ok_or("a header has no `:`")?;
        request.headers.insert(name.trim().to_owned(), literal(value.trim()));
    }
    for status in setting("expectCode")?.split(',').map(str::trim).filter(|status| !status.is_empty()) {
        request
            .accepted_statuses
            .push(status.parse().map_err(|_| format!("{status:?} in expectCode is not a status"))?);
    }
    if request.accepted_statuses.is_empty() {
        job.note("Dkron took any status for success, and now only 200 to 299 are");
    }
    let has_type = request.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type"));
    if !has_type && request.body.trim_start().starts_with(['{', '[']) {
        job.note("the body is now sent as application/json");
    }
    let timeout = fields.number("/executor_config/timeout")?.unwrap_or(DEFAULT_HTTP_TIMEOUT_SECONDS);
    job.task.steps =
        vec![Step { http: Some(request.into()), timeout: seconds(timeout).filter(|_| timeout > 0), ..Step::default() }];
    Ok(())
}
