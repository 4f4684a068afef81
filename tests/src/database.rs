//! A fresh database for one test, on the servers that `scripts/databases` starts.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, process};

use url::{Position, Url};

use crate::{Relay, run};

/// A database that is removed on drop. Make it before the cluster that uses it, so that it is dropped after.
pub struct Database {
    /// The superuser's own database, from which this one is made and removed.
    administration: Url,
    url: Url,
    removal: String,
}

impl Database {
    #[track_caller]
    pub fn postgres() -> Self {
        Self::create("QUORON_TEST_POSTGRES", "WITH (FORCE)")
    }

    #[track_caller]
    pub fn mariadb() -> Self {
        Self::create("QUORON_TEST_MARIADB", "")
    }

    #[track_caller]
    pub fn mysql() -> Self {
        Self::create("QUORON_TEST_MYSQL", "")
    }

    #[track_caller]
    fn create(variable: &str, removal_options: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let Ok(text) = env::var(variable) else {
            panic!("{variable} is not set: run this through `scripts/test` or `scripts/databases COMMAND`")
        };
        let administration = Url::parse(&text).expect("a database URL");
        let name = format!("quoron_test_{}_{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        run(&mut client(&administration, &format!("CREATE DATABASE {name}"))).success();
        let mut url = administration.clone();
        url.set_path(&name);
        Self { administration, url, removal: format!("DROP DATABASE {name} {removal_options}") }
    }

    /// For `--datasource`.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// A relay to its server, and a URL that leads through it, without TLS so that the relay can read along.
    pub fn relayed(&self) -> (Relay, String) {
        let relay = Relay::to(&self.url[Position::BeforeHost..Position::AfterPort]);
        let plain = if self.url.scheme().starts_with("postgres") { "sslmode=disable" } else { "ssl-mode=DISABLED" };
        let (start, path) = (&self.url[..Position::BeforeHost], self.url.path());
        let url = format!("{start}{}{path}?{plain}", relay.address());
        (relay, url)
    }

    /// Runs statements, and returns a line for each row, with tabs between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        query(&self.url, sql)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A failure here must not hide the test's own.
        let _ = client(&self.administration, &self.removal).output();
    }
}

#[track_caller]
pub(crate) fn query(url: &Url, sql: &str) -> Vec<String> {
    run(&mut client(url, sql)).success().lines().map(str::to_owned).collect()
}

fn client(url: &Url, sql: &str) -> Command {
    if url.scheme().starts_with("postgres") {
        let mut command = Command::new("psql");
        command.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--field-separator=\t"]);
        command.args(["--command", sql, url.as_str()]);
        return command;
    }
    let mut command = Command::new("mariadb");
    command.args(["--no-defaults", "--protocol=tcp", "--default-character-set=utf8mb4"]);
    command.args(["--batch", "--raw", "--skip-column-names", "--user", url.username()]);
    command.args(url.host_str().map(|host| format!("--host={host}")));
    command.args(url.port().map(|port| format!("--port={port}")));
    command.envs(url.password().map(|password| ("MYSQL_PWD", password)));
    command.args(["--execute", sql, url.path().trim_start_matches('/')]);
    command
}
