//! `shell` and `exec` steps.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::SecondsFormat;
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use nix::sys::signal::Signal;
use nix::unistd::{self, User};
use quoron_proto::time::{date_time, proto_duration};
use quoron_proto::v1::{Step, StepResult, StepState};

use super::diagnosis::process_tree;
use super::mask::Secrets;
use super::offer::StepSecrets;
use super::output::Output;
use super::{Execution, Guard, Interruption, Job, changes, failed, succeeded};
use crate::Config;
use crate::watchdog::wire::{Account, Cause, Ended, Launch, News, Order, Variable};
use crate::watchdog::{Keeper, Keepers};

/// Linux takes 128 KiB in one argument, with the terminator.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Processes {
    pub keepers: Keepers,
    kill_grace: Duration,
    inherited: Vec<Variable>,
    path: Bytes,
    hidden: Arc<Secrets>,
    changes: changes::Folder,
}

/// Why the agent stopped a step, if it did.
#[derive(Default)]
struct Stopping {
    reason: Option<Interruption>,
    diagnosis: String,
}

impl Processes {
    pub fn new(config: &Config, keepers: Keepers, hidden: Arc<Secrets>, changes: changes::Folder) -> Self {
        let credentials = || config.credentials().chain(config.datasources.values()).filter(|text| !text.is_empty());
        let path = search_path();
        let inherited = std::env::vars_os()
            .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"QUORON_"))
            .filter(|(_, value)| credentials().all(|credential| value != credential.as_str()))
            .filter(|(name, _)| name != "PATH")
            .chain([("PATH".into(), path.clone())])
            .map(|(name, value)| variable(name, value))
            .collect();
        Self { keepers, kill_grace: config.kill_grace, inherited, path: path.into_vec().into(), hidden, changes }
    }

    pub async fn execute(&self, execution: Execution<'_, '_>) -> StepResult {
        let Execution { job, step, secrets, guard, output } = execution;
        let ready = async {
            let mut launch = self.describe(job, step, secrets).await?;
            let tally = self.changes.tally(job.assignment.fence, job.number, launch.account.as_ref().map(|it| it.user));
            let tally = tally.map_err(|error| format!("cannot make the file for $QUORON_CHANGES: {error}"))?;
            launch.environment.push(variable("QUORON_CHANGES", tally.path()));
            let keeper = self.keepers.take().await.map_err(|error| format!("cannot start a process: {error}"))?;
            Ok::<_, String>((launch, keeper, tally))
        };
        let (launch, mut keeper, tally) = tokio::select! {
            biased;
            ready = ready => match ready {
                Ok(ready) => ready,
                Err(error) => return failed(error),
            },
            interruption = guard.stopped() => return interruption.result(),
        };
        if let Some(interruption) = guard.obstacle() {
            self.keepers.put_back(keeper);
            return interruption.result();
        }
        let mut stopping = Stopping::default();
        let Some(ended) = self.follow(&mut keeper, launch, guard, output, &mut stopping).await else {
            keeper.clear_remains().await;
            return StepResult {
                diagnosis: stopping.diagnosis,
                ..stopping.reason.unwrap_or(Interruption::WatchdogDied).result()
            };
        };
        if !ended.keeper_retires {
            self.keepers.put_back(keeper);
        }
        let mut result = StepResult { diagnosis: stopping.diagnosis, ..result(ended, stopping.reason) };
        match tally.total().await {
            Ok(total) => result.changes = total,
            // Taking a garbled count for none could skip a child that has work to do.
            Err(error) if result.state() == StepState::Succeeded => {
                (result.state, result.error) = (StepState::Failed.into(), error)
            }
            Err(_) => {}
        }
        result
    }

    /// Returns `None` if the keeper dies.
    async fn follow(
        &self,
        keeper: &mut Keeper,
        launch: Launch,
        guard: &mut Guard,
        output: &mut Output<'_>,
        stopping: &mut Stopping,
    ) -> Option<Ended> {
        let mut tenure = guard.tenure.clone();
        guard.timer.begin();
        keeper.send(Order::Launch(Box::new(Launch { deadline: tenure.deadline().nanoseconds, ..launch }))).await;
        let mut diagnosing = pin!(Fuse::terminated());
        let stop = || Order::Stop(proto_duration(self.kill_grace));
        loop {
            tokio::select! {
                news = keeper.receive() => match news? {
                    News::Output(piece) => {
                        output.write(&piece);
                        guard.timer.note_output();
                    }
                    News::Ended(ended) => return Some(ended),
                    News::Ready(_) => {}
                },
                () = tenure.changed() => keeper.send(Order::Deadline(tenure.deadline().nanoseconds)).await,
                reason = guard.stopped(), if stopping.reason.is_none() => {
                    stopping.reason = Some(reason);
                    match reason {
                        Interruption::TimedOut(_) => {
                            diagnosing.set(process_tree(keeper.process(), self.hidden.clone()).fuse());
                        }
                        _ => keeper.send(stop()).await,
                    }
                }
                diagnosis = &mut diagnosing, if !diagnosing.is_terminated() => {
                    stopping.diagnosis = diagnosis;
                    keeper.send(stop()).await;
                }
            }
        }
    }

    async fn describe(&self, job: &Job<'_>, step: &Step, secrets: &StepSecrets<'_>) -> Result<Launch, String> {
        let mut launch = Launch {
            arguments: if step.shell.is_empty() { step.exec.clone() } else { bash_arguments(&step.shell) },
            search_path: match step.env.get("PATH") {
                Some(path) if step.shell.is_empty() => path.clone().into(),
                _ => self.path.clone(),
            },
            environment: self.inherited.clone(),
            workdir: step.workdir.clone(),
            ..Launch::default()
        };
        if !step.user.is_empty() {
            let name = step.user.clone();
            // The user database may be on the network.
            let found = tokio::task::spawn_blocking(move || find_user(&name)).await.map_err(io::Error::from).flatten();
            let (user, account) = found.map_err(|error| format!("cannot run as user {:?}: {error}", step.user))?;
            launch.account = account;
            let identity = [variable("HOME", user.dir), variable("USER", &user.name), variable("LOGNAME", &user.name)];
            launch.environment.extend(identity);
        }
        if !step.workdir.is_empty() {
            launch.environment.extend(std::path::absolute(&step.workdir).map(|folder| variable("PWD", folder)));
        }
        launch.environment.extend(step.env.iter().map(|(name, value)| variable(name, value)));
        launch.environment.extend(secrets.iter().map(|(name, value)| variable(name, value)));
        launch.environment.extend(run_variables(job));
        Ok(launch)
    }
}

/// The agent's own, and after it this program's folder, so that `quoron push` is found wherever that is installed.
fn search_path() -> OsString {
    let own = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let program = std::env::current_exe().ok();
    let folder = program
        .as_deref()
        .and_then(Path::parent)
        .filter(|folder| std::env::split_paths(&own).all(|known| known != *folder));
    std::env::join_paths(std::env::split_paths(&own).chain(folder.map(Path::to_owned))).unwrap_or(own)
}

fn variable(name: impl Into<OsString>, value: impl Into<OsString>) -> Variable {
    Variable { name: name.into().into_vec().into(), value: value.into().into_vec().into() }
}

fn run_variables(job: &Job) -> impl Iterator<Item = Variable> {
    let assignment = job.assignment;
    let time = |time: Option<_>| {
        time.and_then(date_time).map_or_default(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    };
    let params = assignment.params.iter();
    params.map(|(name, value)| variable(format!("QUORON_PARAM_{}", name.to_uppercase()), value)).chain([
        variable("QUORON_TASK", job.task_name),
        variable("QUORON_RUN", assignment.number.to_string()),
        variable("QUORON_ATTEMPT", assignment.attempt.to_string()),
        variable("QUORON_STEP_ID", &job.id),
        variable("QUORON_SCHEDULED_TIME", time(assignment.scheduled_time)),
        variable("QUORON_SCHEDULED_DATE", &assignment.scheduled_date),
        variable("QUORON_LAST_SUCCESS_TIME", time(assignment.last_success_time)),
    ])
}

/// A long script travels in several arguments, which leaves no file or descriptor for the step to see.
fn bash_arguments(script: &str) -> Vec<String> {
    // Without `--norc`, bash reads `.bashrc` when it takes the agent for an SSH session.
    let mut arguments = ["bash", "--norc", "-e", "-o", "pipefail", "-c", "--"].map(String::from).to_vec();
    if script.len() <= MAX_ARGUMENT_BYTES {
        arguments.push(script.to_owned());
        return arguments;
    }
    let (mut parts, mut rest) = (Vec::new(), script);
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(MAX_ARGUMENT_BYTES));
        parts.push(part.to_owned());
    }
    let joined: String = (1..=parts.len()).map(|place| format!("${{{place}}}")).collect();
    arguments.extend([format!("eval \"set --; {joined}\""), "bash".to_owned()]);
    arguments.extend(parts);
    arguments
}

/// There is no account to switch to if the user is the agent's own.
fn find_user(name: &str) -> io::Result<(User, Option<Account>)> {
    let user = User::from_name(name)?.ok_or_else(|| io::Error::other("there is no such user"))?;
    if user.uid == unistd::geteuid() {
        return Ok((user, None));
    }
    let groups = unistd::getgrouplist(&CString::new(name)?, user.gid)?.into_iter().map(Into::into).collect();
    let account = Account { name: name.to_owned(), user: user.uid.into(), group: user.gid.into(), groups };
    Ok((user, Some(account)))
}

fn result(ended: Ended, interruption: Option<Interruption>) -> StepResult {
    let status = ended.wait_status.map(ExitStatus::from_raw);
    let result = match (ended.cause(), status) {
        (Cause::Stop, _) => interruption.unwrap_or(Interruption::Cancelled).result(),
        (Cause::Deadline, _) => Interruption::LeaseRanOut.result(),
        (Cause::Abandoned, _) => Interruption::WatchdogDied.result(),
        (Cause::Itself, None) => failed(ended.launch_error),
        (Cause::Itself, Some(status)) if status.success() => succeeded(),
        (Cause::Itself, Some(status)) => failed(match status.signal() {
            Some(number) => match Signal::try_from(number) {
                Ok(signal) => format!("killed by signal {number} ({signal})"),
                Err(_) => format!("killed by signal {number}"),
            },
            None => format!("exit code {}", status.code().unwrap_or_default()),
        }),
    };
    StepResult {
        exit_code: status.and_then(|status| status.code()),
        end_time: ended.end_time,
        cpu_time: status.map(|_| proto_duration(Duration::from_micros(ended.cpu_microseconds))),
        peak_memory_bytes: ended.peak_memory_bytes,
        ..result
    }
}
