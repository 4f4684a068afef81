//! Programs that run to their end.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fmt};

use serde_json::Value;

use crate::process::OwnedChild;

/// `QUORON_BIN`, or else the `quoron` of the profile that the running executable was built with.
pub fn default_binary() -> PathBuf {
    let binary = env::var_os("QUORON_BIN").map(PathBuf::from).or_else(|| {
        let executable = env::current_exe().ok()?;
        // A test lies in `build/PACKAGE/HASH/out` below the profile's folder.
        executable.ancestors().skip(1).take(5).map(|folder| folder.join("quoron")).find(|path| path.is_file())
    });
    binary.expect("there is no quoron binary: run `cargo build -p quoron` first, or name one in QUORON_BIN")
}

/// How a program ended, and what it printed.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a program to its end, or kills it and panics after [`PATIENCE`](crate::PATIENCE).
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
    let share = |file: &File| file.try_clone().expect("a second handle");
    command.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let status = OwnedChild::spawn(command).wait(&line);
    let [stdout, stderr] =
        [stdout, stderr].map(|mut file| file.rewind().and_then(|()| io::read_to_string(file)).expect("text"));
    Outcome { command: line, status, stdout, stderr }
}

impl Outcome {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }

    /// The standard error of a program that must have exited with an error, and not crashed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(self.status.code().is_some_and(|code| code != 0) && !self.stderr.contains("panicked"), "{self}");
        self.stderr
    }

    /// The JSON printed by a program that must have succeeded.
    #[track_caller]
    pub fn json(self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) if self.status.success() => value,
            _ => panic!("expected success and JSON from {self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` ({})\n{}{}", self.command, self.status, self.stdout, self.stderr)
    }
}
