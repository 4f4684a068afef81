//! The disk under coreutils, which write and sync through the C library as a server does.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use quoron_test_disk::{Disk, Loss};
use tempfile::TempDir;

const SEEDS: u64 = 40;

struct Machine {
    disk: Disk,
    data: PathBuf,
    _parent: TempDir,
}

impl Machine {
    fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let data = parent.path().join("data");
        fs::create_dir(&data).unwrap();
        fs::write(data.join("old"), "old").unwrap();
        Self { disk: Disk::new(&data), data, _parent: parent }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.data).envs(self.disk.environment()).env("LC_ALL", "C");
        command
    }

    fn run(&self, words: &[&str]) {
        assert!(self.command(words).status().unwrap().success(), "{words:?}");
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.data.join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.data.join(name)).ok()
    }
}

/// What a file holds after a power cut, over many seeds.
fn outcomes(name: &str, prepare: impl Fn(&Machine)) -> BTreeSet<Option<String>> {
    let outcome = |seed| {
        let machine = Machine::new();
        prepare(&machine);
        machine.disk.cut_power(seed);
        assert_eq!(machine.disk.cut_power(seed + 1), Loss::default(), "what survived a cut is on the disk");
        machine.read(name)
    };
    (0..SEEDS).map(outcome).collect()
}

fn texts<const N: usize>(texts: [Option<&str>; N]) -> BTreeSet<Option<String>> {
    texts.into_iter().map(|text| text.map(str::to_owned)).collect()
}

#[test]
fn synced_bytes_stay_and_others_are_dropped_or_torn() {
    let left = outcomes("log", |machine| {
        machine.write("log", "synced");
        machine.run(&["sync", "log", "."]);
        machine.write("log", "synced, and more");
    });
    assert!(left.is_superset(&texts([Some("synced"), Some("synced, and more"), Some("synced\0\0\0\0\0\0\0\0\0\0")])));
    let kept: BTreeSet<_> = left.iter().map(|text| text.as_ref().unwrap().trim_end_matches('\0')).collect();
    assert!(kept.iter().all(|text| text.starts_with("synced") && "synced, and more".starts_with(text)), "{kept:?}");
    assert!(kept.len() > 2, "nothing was torn");
}

#[test]
fn bytes_written_into_zeroed_space_are_lost_by_sector() {
    let left = outcomes("log", |machine| {
        machine.write("log", &format!("synced{}", "\0".repeat(2042)));
        machine.run(&["sync", "log", "."]);
        // It changes the file through `ftruncate64`, as the log does through `pwrite64`.
        machine.run(&["perl", "-e", r#"open(F, "+<", "log"); truncate(F, 6) or die"#]);
        machine.write("log", &format!("synced{}{}", "x".repeat(1530), "\0".repeat(512)));
    });
    let left: Vec<_> = left.into_iter().map(Option::unwrap).collect();
    assert!(left.iter().all(|text| text.starts_with("synced") && text.len() == 2048));
    assert!(left.iter().any(|text| !text.contains('x')) && left.iter().any(|text| text.contains("\0x")));
}

#[test]
fn a_name_lasts_only_once_its_folder_is_synced() {
    let create = |machine: &Machine| {
        machine.write("new", "new");
        machine.run(&["sync", "--data", "new"]);
    };
    let replace = |machine: &Machine| {
        create(machine);
        machine.run(&["mv", "new", "old"]);
    };
    assert_eq!(outcomes("new", create), texts([None, Some("new")]));
    assert_eq!(outcomes("old", replace), texts([Some("old"), Some("new")]));
    assert_eq!(outcomes("old", |machine| machine.run(&["rm", "old"])), texts([Some("old"), None]));
    let replace_and_sync = |machine: &Machine| {
        replace(machine);
        machine.run(&["sync", "."]);
    };
    assert_eq!(outcomes("old", replace_and_sync), texts([Some("new")]));
}

#[test]
fn a_running_process_finds_the_disk_full_and_then_free() {
    let machine = Machine::new();
    // The shell's own `echo` goes through stdio, which the C library keeps to itself; Perl's `syswrite` does not.
    let script = r#"$| = 1; open(F, ">", "file"); while (<STDIN>) { print syswrite(F, "x") ? "written\n" : "$!\n" }"#;
    let mut child =
        machine.command(&["perl", "-e", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (is_full, answer) in [(false, "written"), (true, "No space left on device"), (false, "written")] {
        machine.disk.fill(is_full);
        writeln!(child.stdin.as_ref().unwrap()).unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), answer);
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(machine.read("file").unwrap(), "xx");
}

#[test]
fn children_and_other_folders_get_the_real_disk() {
    let machine = Machine::new();
    machine.disk.fill(true);
    assert!(!machine.command(&["dd", "if=old", "of=copy"]).output().unwrap().status.success());
    machine.run(&["dd", "if=old", "of=../copy", "status=none"]);
    machine.run(&["sh", "-c", r#"dd if=old of=copy status=none && test -z "$LD_PRELOAD$TEST_DISK_FOLDER""#]);
    assert_eq!(machine.read("copy").unwrap(), "old");
}

#[test]
fn each_sync_is_delayed() {
    let (machine, delay) = (Machine::new(), Duration::from_millis(100));
    machine.disk.slow(delay);
    let start = Instant::now();
    machine.run(&["sync", "old", "."]);
    assert!(start.elapsed() >= 2 * delay);
}
