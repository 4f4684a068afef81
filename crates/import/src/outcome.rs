//! From jobs to a task file that applies.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use quoron_proto::v1::{ApplyTasksRequest, Task};
use quoron_schedule::{Schedule, Spec};
use quoron_taskfile::disturbs_terminal;

use crate::Job;

/// What holds for every source.
#[derive(Debug, Default)]
pub struct Options {
    /// Goes before each name.
    pub prefix: String,
    /// The agent that runs the tasks. Empty: any.
    pub agent: String,
    pub now: DateTime<Utc>,
}

#[derive(Debug)]
pub struct Import {
    pub jobs: Vec<Job>,
    /// What concerns no single job.
    pub notes: Vec<String>,
}

impl Import {
    pub(crate) fn new(mut jobs: Vec<Job>, notes: Vec<String>, options: &Options) -> Import {
        give_names(&mut jobs, &options.prefix);
        for job in jobs.iter_mut().filter(|job| !job.is_left_out) {
            job.task.agent.clone_from(&options.agent);
            check(job, options.now);
        }
        cut_missing_parents(&mut jobs);
        Import { jobs, notes }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.jobs.iter().filter(|job| !job.is_left_out).map(|job| &job.task)
    }

    pub fn request(&self) -> ApplyTasksRequest {
        ApplyTasksRequest { tasks: self.tasks().cloned().collect(), ..ApplyTasksRequest::default() }
    }

    /// Every note, as one line that is safe in a terminal and in a YAML comment.
    pub fn report(&self) -> Vec<String> {
        let of_jobs = self.jobs.iter().flat_map(|job| {
            let name = if job.is_left_out { String::new() } else { format!(" ({})", job.task.name) };
            job.notes.iter().map(move |note| format!("{}{name}: {note}", job.origin))
        });
        self.notes.iter().cloned().chain(of_jobs).map(|note| one_line(&note)).collect()
    }

    /// The task file, under the notes as comments.
    pub fn file(&self) -> String {
        let comments: String = self.report().iter().map(|line| format!("# {line}\n")).collect();
        comments + &quoron_taskfile::write(&self.request())
    }
}

fn one_line(text: &str) -> String {
    let mut line = String::new();
    for letter in text.chars() {
        if disturbs_terminal(letter) || matches!(letter, '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
    line
}

/// The first job of a name keeps it, and later ones get a number.
fn give_names(jobs: &mut [Job], prefix: &str) {
    let wanted: HashSet<String> = jobs.iter().map(|job| job.task.name.clone()).collect();
    let mut counts: HashMap<String, usize> = HashMap::new();
    for Job { task, .. } in jobs {
        let count = counts.entry(task.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            while wanted.contains(&format!("{}-{count}", task.name)) {
                *count += 1;
            }
            task.name = format!("{}-{count}", task.name);
        }
        task.name.insert_str(0, prefix);
        task.after.iter_mut().for_each(|parent| parent.task.insert_str(0, prefix));
    }
}

/// `apply` takes all tasks or none, so one that it would refuse must not be in the file.
fn check(job: &mut Job, now: DateTime<Utc>) {
    let request = ApplyTasksRequest { tasks: vec![job.task.clone()], ..ApplyTasksRequest::default() };
    let problems = match quoron_engine::validate::apply(request) {
        Ok(checked) => {
            let problems = checked.problems().iter();
            problems.map(|it| format!("{}: {}", it.field.trim_start_matches("tasks[0]."), it.message)).collect()
        }
        Err(refusal) => vec![refusal.to_string()],
    };
    if !problems.is_empty() {
        return job.leave_out(&problems.join("; "));
    }
    let Task { schedule, timezone, name, start, end, .. } = &mut job.task;
    let spec = Spec { expression: schedule, timezone, name, start, end, ..Spec::default() };
    if Schedule::new(&spec).is_ok_and(|schedule| schedule.next_after(now).is_none()) {
        let note = format!("the schedule `{schedule}` has no fire left, so the task runs only by hand");
        [schedule, start, end].into_iter().for_each(String::clear);
        job.note(note);
    }
}

fn cut_missing_parents(jobs: &mut [Job]) {
    let names: HashSet<String> = jobs.iter().filter(|job| !job.is_left_out).map(|job| job.task.name.clone()).collect();
    for job in jobs {
        for parent in std::mem::take(&mut job.task.after) {
            if names.contains(&parent.task) {
                job.task.after.push(parent);
            } else {
                job.note(format!("its parent {} is not in this import; join them with `quoron link`", parent.task));
            }
        }
    }
}
