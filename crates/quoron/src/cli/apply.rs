//! `apply`.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use quoron_engine::Problem;
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::v1::{ApplyTasksRequest, ApplyTasksResponse, ChangeKind};
use quoron_taskfile::{Source, TaskFile};

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::not_blank;

/// Comments and indentation make a file larger than its request.
const MAX_FILE_BYTES: usize = 2 * MAX_REQUEST_BYTES;
const TRIAL_WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Apply {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short, long = "file", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete the tasks that match --selector and are not in the files
    #[arg(long, requires = "selector")]
    prune: bool,
    /// The labels of the tasks that --prune may delete, as in team=data
    #[arg(short = 'l', long, requires = "prune", value_parser = not_blank)]
    selector: Option<String>,
}

impl Apply {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let mut file = parse_task_files(&self.files)?;
        let mut problems = own_problems(&file)?;
        let mut request = std::mem::take(&mut file.request);
        request.prune_selector = self.selector.unwrap_or_default();
        if !problems.is_empty() {
            // Going by the field also leaves out the cluster's count of what it had no room to repeat.
            let listed: HashSet<String> = problems.iter().map(|problem| problem.field.clone()).collect();
            let further = problems_in_cluster(session, request).await.unwrap_or_default();
            problems.extend(further.into_iter().filter(|problem| !listed.contains(&problem.field)));
            return Err(with_lines(&problems, &file));
        }
        // A failed command may have left it so.
        if let Some(blank) = file.blank.first().filter(|_| self.prune) {
            bail!("{blank} is blank, and --prune would delete the tasks that it held; write `tasks: []` to mean that");
        }
        request.validate_only = self.dry_run;
        let response = session.client()?.apply_tasks(request).await.map_err(|error| match violations(&error) {
            problems if problems.is_empty() => error.into(),
            problems => with_lines(&problems, &file),
        })?;
        if session.json() { print::message(&response) } else { print::text(&report(&response, self.dry_run)?) }
    }
}

/// Reads files, folders of them, and `-` for standard input.
pub fn read_task_files(paths: &[PathBuf]) -> Result<TaskFile> {
    let file = parse_task_files(paths)?;
    let problems = own_problems(&file)?;
    if problems.is_empty() { Ok(file) } else { Err(with_lines(&problems, &file)) }
}

fn parse_task_files(paths: &[PathBuf]) -> Result<TaskFile> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            let known = files.len();
            find_files(path, &mut HashSet::new(), &mut files)
                .with_context(|| format!("cannot read the folder {}", path.display()))?;
            ensure!(files.len() > known, "{} holds no .yaml, .yml or .json file", path.display());
        } else {
            files.push(path.clone());
        }
    }
    let sources = files.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    quoron_taskfile::parse(&sources).map_err(|problems| refusal(problems.0.iter().map(ToString::to_string).collect()))
}

/// The server checks too, but a gRPC error has room for only so many problems.
fn own_problems(file: &TaskFile) -> Result<Vec<Problem>> {
    Ok(quoron_engine::validate::apply(file.request.clone())?.problems().to_vec())
}

/// Only the cluster knows which parents and pools exist. A file's other problems are told even if it does not answer.
async fn problems_in_cluster(session: &Session, request: ApplyTasksRequest) -> Option<Vec<Problem>> {
    let (client, trial) = (session.client().ok()?, ApplyTasksRequest { validate_only: true, ..request });
    let error = tokio::time::timeout(TRIAL_WAIT, client.apply_tasks(trial)).await.ok()?.err()?;
    Some(violations(&error))
}

/// Subfolders count: pruning would delete the tasks of one that was passed over.
fn find_files(folder: &Path, visited: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> io::Result<()> {
    // Links can lead in a circle.
    if !visited.insert(folder.canonicalize()?) {
        return Ok(());
    }
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    for path in paths {
        let ending = path.extension().unwrap_or_default();
        if path.is_dir() {
            find_files(&path, visited, files)?;
        } else if ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)) {
            files.push(path);
        }
    }
    Ok(())
}

pub fn read(path: &Path) -> Result<Source> {
    let limited = |reader: &mut dyn io::Read| io::read_to_string(io::Read::take(reader, MAX_FILE_BYTES as u64 + 1));
    let (name, text) = if path == Path::new("-") {
        ("<stdin>".to_owned(), limited(&mut io::stdin()))
    } else {
        (path.display().to_string(), fs::File::open(path).and_then(|mut file| limited(&mut file)))
    };
    let text = text.with_context(|| format!("cannot read {name}"))?;
    ensure!(text.len() <= MAX_FILE_BYTES, "{name} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(Source { name, text })
}

fn refusal(problems: Vec<String>) -> anyhow::Error {
    anyhow!("nothing was applied:\n{}", problems.join("\n"))
}

fn violations(error: &quoron_client::Error) -> Vec<Problem> {
    error.violations().into_iter().map(|found| Problem { field: found.field, message: found.description }).collect()
}

fn with_lines(problems: &[Problem], file: &TaskFile) -> anyhow::Error {
    let located = |Problem { field, message }: &Problem| {
        let place = file.locate(field).map_or_default(|place| format!("{place}: "));
        format!("{place}{field}: {message}")
    };
    refusal(problems.iter().map(located).collect())
}

fn report(response: &ApplyTasksResponse, dry_run: bool) -> Result<String> {
    let mut table = Table::default();
    for change in &response.changes {
        let next = match time::full(change.next_fire_time) {
            _ if change.kind() == ChangeKind::Deleted => String::new(),
            time if time.is_empty() => "no next fire".to_owned(),
            time => format!("next {time}"),
        };
        table.row(&[format!("{} {}", print::words(change.kind()), change.name), next]);
    }
    let mut text = String::new();
    for (line, change) in table.to_string().lines().zip(&response.changes) {
        writeln!(text, "{line}")?;
        for field in &change.fields {
            let [before, after] =
                [&field.before, &field.after].map(|value| if value.is_empty() { "(unset)" } else { value });
            writeln!(text, "  {}: {before} -> {after}", field.field)?;
        }
    }
    for pool in &response.pools {
        let before = if pool.before.is_empty() { "(new)" } else { &pool.before };
        writeln!(text, "pool {}: {before} -> {}", pool.field, pool.after)?;
    }
    let ApplyTasksResponse { created, updated, deleted, unchanged, .. } = *response;
    let changed: usize = [created, updated, deleted].iter().map(|&count| count as usize).sum();
    if changed > response.changes.len() {
        writeln!(text, "... and {} more", changed - response.changes.len())?;
    }
    let lead = if dry_run { "Dry run, nothing was changed. It would be: " } else { "" };
    writeln!(text, "{lead}{created} created, {updated} updated, {deleted} deleted, {unchanged} unchanged.")?;
    Ok(text)
}
