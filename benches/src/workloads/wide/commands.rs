//! Each command of the CLI, from the start of its process to the end.

use std::process::Stdio;

use anyhow::{Result, ensure};
use quoron_tests::{Cluster, Sandbox, run};

use super::Kind::{self, One, Other, Page};
use super::{Stage, bulk};

/// A pass leaves the tasks as it found them.
const COMMANDS: &[(&str, Kind)] = &[
    ("--version", Other),
    ("show subject", One),
    ("export subject", One),
    ("list -l rare", Page),
    ("apply -f new.yaml", Other),
    ("deactivate new", Other),
    ("activate new", Other),
    ("link child new", Other),
    ("unlink child new", Other),
    ("delete new", Other),
    ("graph child", Page),
    ("graph", Other),
    ("pools", Page),
    ("run parent --wait", Other),
    ("retry stuck.1", Other),
    ("cancel stuck", Other),
    ("backfill loose --from 2021-01-01 --to 2021-01-01", Other),
    ("pause parent", Other),
    ("resume parent", Other),
    ("runs subject", Page),
    ("runs subject.1", One),
    ("runs subject --days", Page),
    ("logs parent", One),
    ("truncate loose", Other),
    ("why subject", One),
    ("check subject", One),
    ("simulate subject --for 1h", Other),
    ("console", Other),
    ("agents", Page),
    ("drain a --undo", Other),
    ("cluster status", One),
    ("cluster settings", One),
    ("cluster remove c --dry-run", Other),
    ("token create token --role viewer", Other),
    ("token list", Page),
    ("token revoke token", Other),
    ("audit", Page),
];

const NO_CLUSTER: &str = "it reads nothing of a cluster";
const EXCLUDED: &[(&str, &str)] = &[
    ("serve", "it is timed as a restart"),
    ("agent", "it never ends"),
    ("events", "it never ends; WatchEvents is timed"),
    ("cluster transfer", "it only calls TransferLeadership, which is timed"),
    ("cluster recover", "it ends the cluster, and builds a folder as `restore` does"),
    ("push", NO_CLUSTER),
    ("import", NO_CLUSTER),
    ("schema", NO_CLUSTER),
    ("next", NO_CLUSTER),
    ("certs", NO_CLUSTER),
    ("completions", NO_CLUSTER),
    ("token show", NO_CLUSTER),
];

pub fn check_coverage() -> Result<()> {
    let sandbox = Sandbox::default();
    let below = |parent: &str| {
        let help = run(sandbox.quoron().args(parent.split_whitespace()).arg("--help")).success();
        let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        names.map(|name| format!("{parent}{name} ")).collect::<Vec<_>>()
    };
    let known = COMMANDS.iter().map(|(line, _)| *line).chain(EXCLUDED.iter().map(|(line, _)| *line));
    let known: Vec<_> = known.chain(bulk::COMMANDS).chain([bulk::RESTORE]).map(|line| format!("{line} ")).collect();
    let mut missing = ["", "cluster ", "token "].map(below).concat();
    ensure!(!missing.is_empty(), "the help lists no commands");
    missing.retain(|command| !known.iter().any(|line| line.starts_with(command)));
    ensure!(missing.is_empty(), "neither timed nor excluded: {missing:?}");
    Ok(())
}

pub fn time_all(stage: &mut Stage) {
    stage.cluster.sandbox.write("new.yaml", "tasks: [{name: new, steps: [{shell: ':'}]}]");
    for (line, kind) in COMMANDS {
        stage.time(&title(line), *kind, |cluster| execute(cluster, line));
    }
}

pub fn title(line: &str) -> String {
    format!("quoron {}", line.split(" --from").next().unwrap_or(line))
}

/// The harness's own way polls for the end, which is too coarse.
pub fn execute(cluster: &Cluster, line: &str) -> Result<()> {
    let output = cluster.quoron().args(line.split(' ')).stdout(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
