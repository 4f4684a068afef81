//! Kubernetes CronJob manifests.

use std::collections::BTreeMap;

use quoron_proto::names::{is_label_text, is_variable_name};
use quoron_proto::v1::{Overlap, Step, Task};
use quoron_taskfile::Source;

use crate::fields::{Fields, objects};
use crate::job::{distinct_name_part, seconds, words};
use crate::{Import, Job, Options, expression};

const JOB: &str = "/spec/jobTemplate/spec";
const POD: &str = "/spec/jobTemplate/spec/template/spec";
const CONTAINER: &str = "/spec/jobTemplate/spec/template/spec/containers/0";
const DEFAULT_BACKOFF_LIMIT: u32 = 6;
const MAX_BACKOFF_SECONDS: u32 = 360;
/// Variables that refer to each other can double in size with each one.
const MAX_EXPANDED_BYTES: usize = 128 << 10;

/// `timezone` is that of the cluster's controller manager, if it is known.
pub fn import(sources: &[Source], timezone: Option<&str>, options: &Options) -> Result<Import, String> {
    let (mut jobs, mut notes) = (Vec::new(), Vec::new());
    for source in sources {
        for mut manifest in objects(source)? {
            let [kind, name] = ["/kind", "/metadata/name"].map(|path| manifest.text(path).unwrap_or_default());
            if kind.is_empty() {
                return Err(format!("{}: a document has no `kind`, so it is not a Kubernetes manifest", source.name));
            }
            let origin = format!("{}: {kind} {name}", source.name);
            if kind.eq_ignore_ascii_case("CronJob") {
                let mut job = Job::new(origin.clone(), Task::default());
                read(&mut manifest, &name, timezone, &mut job).map_err(|problem| format!("{origin}: {problem}"))?;
                jobs.push(job);
            } else {
                notes.push(format!("{origin}: not imported: it is not a CronJob"));
            }
        }
    }
    Ok(Import::new(jobs, notes, options))
}

fn read(manifest: &mut Fields, name: &str, timezone: Option<&str>, job: &mut Job) -> Result<(), String> {
    let namespace = manifest.text("/metadata/namespace")?;
    let namespace = if namespace.is_empty() { "default" } else { &namespace };
    job.task.name = format!("kubernetes/{}/{}", distinct_name_part(namespace), distinct_name_part(name));
    schedule(manifest, timezone, job)?;
    container(manifest, job)?;

    let (labels, odd): (BTreeMap<_, _>, _) = manifest
        .map("/metadata/labels")?
        .into_iter()
        .partition(|(key, value)| is_label_text(key) && is_label_text(value));
    job.task.labels = labels;
    job.task.retries = manifest.number(&format!("{JOB}/backoffLimit"))?.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    job.task.max_retry_delay = seconds(MAX_BACKOFF_SECONDS).filter(|_| job.task.retries > 0);
    let whole = manifest.number(&format!("{JOB}/activeDeadlineSeconds"))?;
    let of_pod = manifest.number(&format!("{POD}/activeDeadlineSeconds"))?;
    job.task.timeout = whole.into_iter().chain(of_pod).min().and_then(seconds);
    if whole.is_some() && job.task.retries > 0 {
        job.note("activeDeadlineSeconds now limits each attempt, not all of them together");
    }
    // Under either policy, backoffLimit counts the attempts.
    manifest.take(&format!("{POD}/restartPolicy"));

    let mut rest: Vec<String> = odd.into_keys().map(|key| format!("label {key}")).collect();
    rest.extend(manifest.has("/metadata/annotations").then(|| "annotations".to_owned()));
    let template = format!("{JOB}/template");
    let parts = [
        (CONTAINER, "container"),
        (POD, "pod"),
        (&template, "pod"),
        (JOB, "job"),
        ("/spec/jobTemplate", "job"),
        ("/spec", "spec"),
    ];
    for (path, part) in parts {
        rest.extend(manifest.rest(path).iter().map(|field| format!("{part} {field}")));
    }
    job.name_the_rest(&rest);
    Ok(())
}

fn schedule(manifest: &mut Fields, timezone: Option<&str>, job: &mut Job) -> Result<(), String> {
    let schedule = manifest.text("/spec/schedule")?;
    if schedule.trim().is_empty() {
        return Err("`spec.schedule` is missing".to_owned());
    }
    job.task.timezone = manifest.text("/spec/timeZone")?;
    if job.task.timezone.is_empty() {
        job.task.timezone = timezone.unwrap_or("UTC").to_owned();
        if timezone.is_none() && !schedule.contains("TZ=") {
            job.note("it has no timeZone and is taken as UTC; give --timezone if the controller manager's is another");
        }
    }
    expression::robfig(&schedule, job);
    job.task.set_overlap(match manifest.text("/spec/concurrencyPolicy")?.to_lowercase().as_str() {
        "" | "allow" => Overlap::Allow,
        // The controller starts the last fire that it passed over as soon as the running job ends.
        "forbid" => Overlap::Coalesce,
        "replace" => Overlap::Replace,
        other => return Err(format!("`spec.concurrencyPolicy` must be Allow, Forbid or Replace, not {other:?}")),
    });
    job.task.start_deadline = manifest.number("/spec/startingDeadlineSeconds")?.and_then(seconds);
    job.task.active = manifest.flag("/spec/suspend")?.then_some(false);
    Ok(())
}

fn container(manifest: &mut Fields, job: &mut Job) -> Result<(), String> {
    let path = |field: &str| format!("{CONTAINER}/{field}");
    let containers = manifest.count(&format!("{POD}/containers"))?;
    if containers == 0 {
        return Err("the pod has no `containers`".to_owned());
    }
    let mut step =
        Step { name: manifest.text(&path("name"))?, workdir: manifest.text(&path("workingDir"))?, ..Step::default() };
    let mut lacks = environment(manifest, &mut step)?;
    if !step.secrets.is_empty() {
        job.note(format!("give the agent these secrets: {}", step.secrets.join(", ")));
    }
    let (image, command) = (manifest.text(&path("image"))?, manifest.texts(&path("command"))?);
    for argument in command.iter().chain(&manifest.texts(&path("args"))?) {
        step.exec.push(expand(argument, &step.env)?);
    }
    for secret in &step.secrets {
        let reference = format!("$({secret})");
        lacks.extend(step.exec.iter().chain(step.env.values()).any(|it| it.contains(&reference)).then_some(reference));
    }
    let needs = [path("envFrom"), path("volumeMounts"), path("securityContext/runAsUser")].into_iter();
    let needs = needs.chain(["initContainers", "securityContext/runAsUser"].map(|field| format!("{POD}/{field}")));
    lacks.extend(needs.filter(|it| manifest.has(it)).filter_map(|it| it.rsplit('/').next().map(str::to_owned)));
    lacks.extend((containers > 1).then(|| "other containers".to_owned()));
    if !lacks.is_empty() {
        job.deactivate(&format!("it would run without its {}", lacks.join(", ")));
    }
    if command.is_empty() {
        let mut docker = words(&["docker", "run", "--rm"]);
        docker.extend(step.env.keys().chain(&step.secrets).map(|name| format!("--env={name}")));
        docker.extend(
            Some(std::mem::take(&mut step.workdir)).filter(|it| !it.is_empty()).map(|it| format!("--workdir={it}")),
        );
        step.exec.splice(..0, docker.into_iter().chain(["--".to_owned(), image.clone()]));
        job.deactivate(&format!("only the image {image} knows its command; check the `docker run` that stands for it"));
    } else {
        job.note(format!("the command runs on the agent's host, as the agent's user, and not in the image {image}"));
    }
    job.task.steps = vec![step];
    Ok(())
}

/// Sets the step's variables and secrets, and names the variables that it cannot have.
fn environment(manifest: &mut Fields, step: &mut Step) -> Result<Vec<String>, String> {
    let (list, mut lacks) = (format!("{CONTAINER}/env"), Vec::new());
    for index in 0..manifest.count(&list)? {
        let name = manifest.text(&format!("{list}/{index}/name"))?;
        let value = expand(&manifest.text(&format!("{list}/{index}/value"))?, &step.env)?;
        let source = manifest.rest(&format!("{list}/{index}/valueFrom"));
        step.env.remove(&name);
        match source.first().map(String::as_str) {
            None if is_variable_name(&name) => drop(step.env.insert(name, value)),
            Some("secretKeyRef") if is_variable_name(&name) => step.secrets.push(name),
            _ => lacks.push(format!("variable {name}")),
        }
    }
    Ok(lacks)
}

/// As the kubelet does: `$(NAME)` is a variable's value if there is one, and `$$` is `$`.
fn expand(mut text: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    let mut expanded = String::new();
    loop {
        if expanded.len() + text.len() > MAX_EXPANDED_BYTES {
            return Err(format!("an argument or variable is past the limit of {} KiB", MAX_EXPANDED_BYTES >> 10));
        }
        let Some((before, after)) = text.split_once('$') else { return Ok(expanded + text) };
        expanded += before;
        if let Some((name, rest)) = after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            expanded += &variables.get(name).cloned().unwrap_or_else(|| format!("$({name})"));
            text = rest;
        } else {
            expanded.push('$');
            text = after.trim_prefix('$');
        }
    }
}
