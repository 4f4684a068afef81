//! The command line. Each group of commands has a file, with its arguments and its output.

mod access;
mod agents;
mod apply;
mod backup;
mod certs;
mod cluster;
mod console;
mod control;
mod events;
mod graph;
mod import;
mod insight;
mod journal;
mod logs;
mod next;
mod print;
mod resources;
mod serve;
mod session;
mod simulate;
mod start;
mod targets;
mod tasks;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use quoron_client::Error;
use quoron_proto::v1::TaskAction;
use tonic::Code;

use session::Session;

/// What a shell reports for a program that a closed pipe has ended.
const CLOSED_PIPE_STATUS: u8 = 141;

/// A replicated job scheduler
#[derive(Parser)]
#[command(name = "quoron", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<crate::config::ServeArgs>),
    Agent(Box<crate::config::AgentArgs>),
    /// Create and update the tasks of files: all of them or none
    Apply(apply::Apply),
    /// Print tasks as a file that applies with no change
    Export(tasks::Export),
    /// Print another scheduler's jobs as a task file; needs no server
    Import(import::Import),
    /// List tasks with their last and next runs
    #[command(alias = "ls")]
    List(tasks::List),
    /// Show a task's definition and state
    Show(tasks::Show),
    /// Delete tasks and their journals, and cancel their runs
    Delete(tasks::Change),
    /// Schedule tasks from now on
    Activate(tasks::Change),
    /// Stop scheduling tasks; running runs finish
    Deactivate(tasks::Change),
    /// Make one task follow another
    Link(graph::Link),
    /// Stop one task from following another
    Unlink(graph::Edge),
    /// Draw the graph of tasks with their states
    Graph(graph::Graph),
    /// List the cluster-wide budgets and their use
    Pools(resources::Pools),
    /// From inside a step: report that it changed this many rows or items
    Push(resources::Push),
    /// Run tasks now, with the unscheduled tasks below them
    Run(start::Start),
    /// Try a run that failed or was stopped again, from the step at which it ended
    Retry(start::Retry),
    /// Run a task for each of its fires in a past range
    Backfill(start::Backfill),
    /// Stop a running run, or withdraw a queued one
    Cancel(control::Cancel),
    /// Stop new starts, of one task or of all
    Pause(control::Hold),
    /// End a pause
    Resume(control::Hold),
    /// List a task's runs, or show the steps of one
    Runs(journal::Runs),
    /// Print a run's output
    Logs(logs::Logs),
    /// Remove old records from journals
    Truncate(journal::Truncate),
    /// Say why a task is not running, or what became of a past fire
    Why(insight::Why),
    /// Look for tasks that overlap, could hang, or cannot run
    Check(insight::Check),
    /// Try tasks on a virtual clock; with --file, needs no server
    Simulate(simulate::Simulate),
    /// Print the JSON Schema of task files, for editors
    Schema,
    /// Print a single-use link that signs in to the web console
    Console,
    /// List the agents, which execute steps
    Agents(agents::Agents),
    /// Stop giving an agent new runs
    Drain(agents::Drain),
    /// Explain a schedule and list its next fires; needs no server
    Next(next::Next),
    /// Save a copy of the cluster's whole state, while it runs
    Backup(backup::Backup),
    /// Make a new cluster of one in a data folder, from a backup; needs no server
    Restore(backup::Restore),
    /// The servers and the settings that they share
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Credentials
    #[command(subcommand)]
    Token(access::TokenCommand),
    /// List who changed what
    Audit(access::Audit),
    /// Follow what happens in the cluster
    Events(events::Events),
    /// Make or renew a cluster's TLS certificates; needs no server
    Certs(certs::Certs),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    match execute(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<print::ClosedPipe>() => ExitCode::from(CLOSED_PIPE_STATUS),
        Err(error) => {
            print::note(&format!("error: {error:#}"));
            if let Some(advice) = error.downcast_ref().and_then(advice) {
                print::note(advice);
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(Cli { command, session }: Cli) -> Result<()> {
    let session = &session;
    match command {
        Command::Serve(args) => serve::serve(&args),
        Command::Agent(args) => serve::agent(&args, session),
        Command::Apply(command) => block_on(command.execute(session)),
        Command::Export(command) => block_on(command.execute(session)),
        Command::Import(command) => block_on(command.execute(session)),
        Command::List(command) => block_on(command.execute(session)),
        Command::Show(command) => block_on(command.execute(session)),
        Command::Delete(command) => block_on(command.execute(session, TaskAction::Delete, "Deleted")),
        Command::Activate(command) => block_on(command.execute(session, TaskAction::Activate, "Activated")),
        Command::Deactivate(command) => block_on(command.execute(session, TaskAction::Deactivate, "Deactivated")),
        Command::Link(command) => block_on(command.execute(session)),
        Command::Unlink(command) => block_on(command.unlink(session)),
        Command::Graph(command) => block_on(command.execute(session)),
        Command::Pools(command) => block_on(command.execute(session)),
        Command::Push(command) => command.execute(),
        Command::Run(command) => block_on(command.execute(session)),
        Command::Retry(command) => block_on(command.execute(session)),
        Command::Backfill(command) => block_on(command.execute(session)),
        Command::Agents(command) => block_on(command.execute(session)),
        Command::Why(command) => block_on(command.execute(session)),
        Command::Check(command) => block_on(command.execute(session)),
        Command::Simulate(command) => block_on(command.execute(session)),
        Command::Schema => print::json(&quoron_taskfile::schema()),
        Command::Console => block_on(console::execute(session)),
        Command::Drain(command) => block_on(command.execute(session)),
        Command::Cancel(command) => block_on(command.execute(session)),
        Command::Pause(command) => block_on(command.pause(session)),
        Command::Resume(command) => block_on(command.resume(session)),
        Command::Runs(command) => block_on(command.execute(session)),
        Command::Logs(command) => block_on(command.execute(session)),
        Command::Truncate(command) => block_on(command.execute(session)),
        Command::Certs(command) => command.execute(session),
        Command::Next(command) => command.execute(session),
        Command::Backup(command) => block_on(command.execute(session)),
        Command::Restore(command) => command.execute(session),
        Command::Cluster(command) => block_on(command.execute(session)),
        Command::Token(command) => block_on(command.execute(session)),
        Command::Audit(command) => block_on(command.execute(session)),
        Command::Events(command) => block_on(command.execute(session)),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "quoron", &mut script);
            print::bytes(&script)
        }
    }
}

/// One thread starts soonest, and is all that a client needs.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A name look-up that hangs must not hold the exit back.
    runtime.shutdown_background();
    result
}

fn advice(error: &Error) -> Option<&'static str> {
    Some(match (error, error.code()) {
        (Error::Unreachable { .. }, _) => "Start a server with `quoron serve`, or name yours in --addr or QUORON_ADDR.",
        (Error::Unavailable { .. }, _) => {
            "Check that a majority of the servers is up. If you asked for a change, look whether it was made."
        }
        (_, Code::Unauthenticated) => {
            "Set QUORON_TOKEN to the cluster's secret, which `quoron token show` prints on the server's host. \
             For a local server with a data folder of its own, give --data-dir, or to an agent --secret-file."
        }
        (_, Code::NotFound) => "`quoron list`, `quoron runs TASK` and `quoron agents` show what there is.",
        (_, Code::Unimplemented) => "Check that the address is a Quoron server's, and not of an older version.",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::config::ServeArgs;

    #[test]
    fn a_servers_flags_agree_with_the_global_ones() {
        let command = Cli::command().subcommand(ServeArgs::augment_args(clap::Command::new("server")));
        command.clone().debug_assert();
        for line in ["quoron server --data-dir d", "quoron --data-dir d server"] {
            let matches = command.clone().get_matches_from(line.split(' '));
            let args = ServeArgs::from_arg_matches(matches.subcommand().unwrap().1).unwrap();
            assert_eq!(args.locations.data_dir, Some("d".into()));
        }
    }
}
