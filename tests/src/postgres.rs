//! A throw-away PostgreSQL server, for those who restart it. It is reached by a Unix socket in its private folder.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid};
use url::Url;

use crate::{Process, Sandbox, database, run, wait_for};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
/// Where Debian keeps a folder for each version, whose programs are not on the `PATH`.
const VERSIONS: &str = "/usr/lib/postgresql";

pub struct PostgresServer {
    process: Option<Process>,
    pub sandbox: Sandbox,
}

impl PostgresServer {
    /// Makes the data folder, and does not start it yet.
    #[track_caller]
    pub fn create() -> Self {
        let server = Self { process: None, sandbox: Sandbox::default() };
        if geteuid().is_root() {
            chown(server.sandbox.path(""), Some(NOBODY), Some(NOBODY)).expect("root can give a folder away");
        }
        let flags = ["-D", "data", "-U", "quoron", "-A", "trust", "--no-locale", "--no-sync"];
        run(server.program("initdb").args(flags)).success();
        server
    }

    /// Starts it with settings such as `fsync=off`, and does not wait.
    pub fn spawn(&mut self, settings: &[String], variables: &[(&str, String)]) {
        let mut command = self.program("postgres");
        // Each of Quoron's agents may fill a pool of its own.
        command.args(["-D", "data", "-h", "", "-k", &self.socket_folder(), "-N", "200"]);
        command.args(settings.iter().map(|setting| format!("--{setting}"))).envs(variables.iter().cloned());
        self.process.insert(self.sandbox.process("postgres", command)).spawn();
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let process = self.process.as_mut().expect("PostgreSQL was started");
        wait_for("PostgreSQL to start", || {
            assert!(process.is_running(), "PostgreSQL has ended");
            self.sandbox.read("data/postmaster.pid").lines().any(|line| line.trim() == "ready")
        });
    }

    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    /// A fast shutdown, which waits for no client.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// An immediate shutdown, which the next start treats as a crash. SIGKILL would leave shared memory behind.
    pub fn crash(&mut self) {
        self.end(Signal::QUIT);
    }

    pub fn socket_folder(&self) -> String {
        self.sandbox.path("data").display().to_string()
    }

    pub fn url(&self) -> String {
        format!("postgres://quoron@{}/postgres", self.socket_folder().replace('/', "%2F"))
    }

    /// As [`Database::query`](crate::Database::query).
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        database::query(&Url::parse(&format!("{}?port=5432", self.url())).expect("a URL"), sql)
    }

    fn end(&mut self, signal: Signal) {
        let Some(mut process) = self.process.take() else { return };
        if process.is_running() {
            process.signal(signal);
            process.wait();
        }
    }

    /// One of PostgreSQL's programs, as the server's user.
    pub fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir(VERSIONS).into_iter().flatten().flatten();
        let path = |version: u32| Path::new(VERSIONS).join(format!("{version}/bin/{name}"));
        let numbers = versions.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
        let mut command = Command::new(numbers.filter(|number| path(*number).exists()).max().map_or(name.into(), path));
        command.current_dir(self.sandbox.path("")).env_remove("PGPORT");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}
