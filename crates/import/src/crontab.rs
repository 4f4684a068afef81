//! Crontabs, read as Debian's cron reads them, and with cronie's `CRON_TZ`.

use std::collections::BTreeMap;
use std::path::Path;

use quoron_proto::names::is_variable_name;
use quoron_proto::v1::{OnLost, Overlap, Step, Task};
use quoron_schedule::Zone;
use quoron_taskfile::Source;

use crate::job::{awaiting_background, distinct_name_part, fingerprint, name_part, seconds, words};
use crate::{Import, Job, Options, expression};

const BLANKS: [char; 2] = [' ', '\t'];
const DEFAULT_SHELL: &str = "/bin/sh";
const DEFAULT_PATH: &str = "/usr/bin:/bin";
/// A task cannot decline to catch up, but it can drop a fire whose minute has passed.
const START_DEADLINE_SECONDS: u32 = 60;
const MAX_PROGRAM_CHARS: usize = 24;
/// A step has no standard input, so a shell feeds it its first argument.
const FEED_INPUT: &str = r#"input=$1; shift; printf %s "$input" | "$@""#;
const ENTER_HOME: &str = r#"cd 2>/dev/null || cd /; exec "$@""#;

/// Whose jobs a crontab holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Each line names its user.
    System,
    User(String),
    /// The file's path tells, or else they are this user's.
    Unstated(String),
}

/// The machine on which cron ran.
pub struct Machine<'a> {
    pub timezone: &'a str,
    pub is_user: &'a dyn Fn(&str) -> bool,
    /// A user's home, if that is an existing folder.
    pub home: &'a dyn Fn(&str) -> Option<String>,
}

pub fn import(sources: &[Source], owner: &Owner, machine: &Machine, options: &Options) -> Result<Import, String> {
    let mut notes = words(&[
        "output goes to the journal, and is not mailed",
        "jobs inherit the agent's environment, and a daemon that one leaves behind is killed",
    ]);
    if options.agent.is_empty() {
        notes.push("any agent may run these jobs; give --agent to keep them on one machine".to_owned());
    }
    let (mut jobs, mut problems) = (Vec::new(), Vec::new());
    for source in sources {
        let path = Path::new(&source.name);
        let mut table = Table { path, owner: owner_of(path, owner), machine, variables: BTreeMap::new(), zone: "" };
        for (number, line) in (1..).zip(source.text.trim_start_matches('\u{feff}').lines()) {
            let (origin, line) = (format!("{}:{number}", source.name), line.trim_start_matches(BLANKS));
            let read = if line.trim_end().contains('\r') {
                Err("a carriage return is inside the line; save the file with LF or CRLF line ends".to_owned())
            } else if line.trim().is_empty() || line.starts_with('#') {
                Ok(())
            } else if let Some((name, value)) = assignment(line) {
                table.set(name, value).map(|note| notes.extend(note.map(|note| format!("{origin}: {note}"))))
            } else {
                table.job(origin.clone(), line.trim_end_matches('\r')).map(|job| jobs.push(job))
            };
            problems.extend(read.err().map(|problem| format!("{origin}: {problem}")));
        }
    }
    if problems.is_empty() { Ok(Import::new(jobs, notes, options)) } else { Err(problems.join("\n")) }
}

fn owner_of(path: &Path, given: &Owner) -> Owner {
    let is_in = |folder| path.parent().is_some_and(|parent| parent.ends_with(folder));
    match given {
        Owner::Unstated(_) if path.ends_with("etc/crontab") || is_in("cron.d") => Owner::System,
        Owner::Unstated(_) if is_in("cron/crontabs") || is_in("spool/cron") => Owner::User(file_name(path).to_owned()),
        _ => given.clone(),
    }
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A crontab as far as it has been read.
struct Table<'a> {
    path: &'a Path,
    owner: Owner,
    machine: &'a Machine<'a>,
    variables: BTreeMap<String, String>,
    zone: &'a str,
}

impl<'a> Table<'a> {
    /// Gives a note if the variable does not act as before.
    fn set(&mut self, name: &str, value: &'a str) -> Result<Option<String>, String> {
        let note = match name {
            "LOGNAME" => return Ok(Some("LOGNAME is left out: cron does not let a crontab set it".to_owned())),
            _ if !is_variable_name(name) => {
                return Ok(Some(format!("{name:?} is left out: no variable can be so named")));
            }
            "CRON_TZ" => {
                if !value.is_empty() {
                    Zone::named(value).map_err(|error| error.to_string())?;
                }
                self.zone = value;
                Some("CRON_TZ sets the zone of the lines below, as in cronie; Debian's cron ignores it".to_owned())
            }
            "MAILTO" | "MAILFROM" | "RANDOM_DELAY" if !value.is_empty() => {
                Some(format!("{name}={value} has no effect, other than as a variable"))
            }
            _ => None,
        };
        self.variables.insert(name.to_owned(), value.to_owned());
        Ok(note)
    }

    fn job(&self, origin: String, line: &str) -> Result<Job, String> {
        if !line.starts_with(|first: char| first.is_ascii_digit() || "*@".contains(first)) {
            return Err("expected a comment, NAME=VALUE, or a schedule and a command".to_owned());
        }
        let mut rest = line;
        let fields: Vec<&str> = (0..if line.starts_with('@') { 1 } else { 5 }).map(|_| word(&mut rest)).collect();
        let user = match &self.owner {
            Owner::System => word(&mut rest),
            Owner::User(user) | Owner::Unstated(user) => user,
        };
        if rest.is_empty() {
            let user = if self.owner == Owner::System { ", a user" } else { "" };
            return Err(format!("expected five time fields or a macro{user} and a command"));
        }
        let first = word(&mut { rest });
        if matches!(self.owner, Owner::Unstated(_)) && first != rest && (self.machine.is_user)(first) {
            return Err(format!("`{first}` may be a user or a command; give --system or --user NAME"));
        }
        if self.owner == Owner::System && user.contains(['/', '=', '[', '(', '"', '\'']) {
            return Err(format!("`{user}` is not a user's name; for a crontab without that column, give --user NAME"));
        }
        let is_named_file = self.owner == Owner::System && self.path != Path::new("<stdin>");
        let group = distinct_name_part(if is_named_file { file_name(self.path) } else { user });
        let task = Task {
            name: format!("cron/{group}/{}-{}", program(rest), fingerprint(&format!("{user} {}", rest.trim_end()))),
            timezone: if self.zone.is_empty() { self.machine.timezone } else { self.zone }.to_owned(),
            overlap: Overlap::Allow.into(),
            start_deadline: seconds(START_DEADLINE_SECONDS),
            on_lost: OnLost::Fail.into(),
            exempt: true,
            steps: vec![self.step(user, rest)],
            ..Task::default()
        };
        let mut job = Job::new(origin, task);
        expression::vixie(&fields, &mut job);
        if fields[0].eq_ignore_ascii_case("@reboot") {
            job.leave_out(&format!("a cluster has no single boot; give the init system `@reboot {rest}`"));
        } else if let Some(problem) = expression::problem(&job.task.schedule) {
            job.leave_out(&format!("`{}`: {problem}", fields.join(" ")));
        } else if self.is_passed_over() {
            job.deactivate("Debian's cron passes over a file of this name");
        } else if !(self.machine.is_user)(user) {
            job.note(format!("this machine has no user {user}; the job fails on an agent that has none"));
        }
        Ok(job)
    }

    /// As are the copies that editors and package upgrades leave behind.
    fn is_passed_over(&self) -> bool {
        self.path.parent().is_some_and(|folder| folder.ends_with("cron.d"))
            && file_name(self.path).contains(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter))
    }

    fn step(&self, user: &str, text: &str) -> Step {
        let mut env = self.variables.clone();
        env.entry("PATH".to_owned()).or_insert_with(|| DEFAULT_PATH.to_owned());
        let shell = env.entry("SHELL".to_owned()).or_insert_with(|| DEFAULT_SHELL.to_owned()).clone();
        let home = env.get("HOME").cloned().or_else(|| (self.machine.home)(user));
        let (command, input) = split_input(text);
        let command = awaiting_background(&shell, command);
        let mut exec = Vec::new();
        if home.is_none() {
            exec.extend([DEFAULT_SHELL, "-c", ENTER_HOME, "cron"]);
        }
        if !input.is_empty() {
            exec.extend([DEFAULT_SHELL, "-c", FEED_INPUT, "cron", &input]);
        }
        exec.extend([&shell, "-c", &command]);
        Step { exec: words(&exec), env, workdir: home.unwrap_or_default(), user: user.to_owned(), ..Step::default() }
    }
}

/// Takes the first word, and the blanks after it.
fn word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    *text = rest.trim_start_matches(BLANKS);
    word
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    (!name.trim_end().contains(BLANKS)).then(|| (unquoted(name), unquoted(value)))
}

fn unquoted(text: &str) -> &str {
    let text = text.trim_ascii();
    ['"', '\''].iter().find_map(|&quote| text.strip_circumfix(quote, quote)).unwrap_or(text)
}

/// A hint for the name: the first program in the command that does more than prepare for another.
fn program(command: &str) -> String {
    const PREPARATIONS: &[&str] = &["cd", "test", "[", "[[", "command", "if", "sleep", "umask", "export", "."];
    let firsts = command.split([';', '&', '|', '(', '{', '%']).filter_map(|part| {
        part.split_whitespace()
            .find(|word| !word.contains('=') && !word.starts_with('-') && !["then", "nice", "exec"].contains(word))
    });
    let found = firsts.into_iter().find(|word| !PREPARATIONS.contains(word) && word.contains(char::is_alphabetic));
    name_part(found.and_then(|path| path.rsplit('/').next()).unwrap_or_default())
        .chars()
        .take(MAX_PROGRAM_CHARS)
        .collect()
}

/// The command up to the first bare `%`, and the standard input after it. The two treat backslashes differently.
fn split_input(text: &str) -> (String, String) {
    let mut command = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next().filter(|&letter| letter != '%') {
        command.push(letters.next_if(|&next| letter == '\\' && matches!(next, '%' | '\\')).unwrap_or(letter));
    }
    let rest: String = letters.collect();
    let mut input = rest.split("\\%").map(|part| part.replace('%', "\n")).collect::<Vec<_>>().join("%");
    if !input.is_empty() && !input.ends_with('\n') {
        input.push('\n');
    }
    (command, input)
}
