//! Dependency graphs and resources.

use quoron_proto::v1::{RunState, WaitReason};
use quoron_tests::{Cluster, wait_for};

use crate::support::*;

fn states(cluster: &Cluster, task: &str) -> Vec<RunState> {
    cluster.runs(task).iter().rev().map(|run| run.state()).collect()
}

/// Gives tasks one fire, together, a moment from now.
fn fire_together(cluster: &Cluster, file: &str) {
    wait_for("a fire that is still ahead when it arrives", || {
        let soon = chrono::Utc::now() + chrono::TimeDelta::seconds(2);
        cluster.sandbox.write("graph.yaml", &file.replace("SOON", &format!("'@at {}'", soon.to_rfc3339())));
        let outcome = cluster.cli(&["apply", "-f", "graph.yaml"]);
        assert!(outcome.status.success() || outcome.stderr.contains("never fires"), "{}", outcome.stderr);
        outcome.status.success()
    });
}

#[test]
fn a_repeat_follows_the_descendants_on_three_servers_whose_leader_is_killed_along_the_way() {
    let mut cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("worker", &[], &[]);
    let file = r#"
tasks:
  - {name: A, schedule: SOON, if_changed: true, steps: [shell: quoron push 5]}
  - name: B
    schedule: SOON
    if_changed: true
    repeat: 1
    steps: [shell: 'echo B >> order; test "$QUORON_RUN" != 2; quoron push 0']
  - name: C
    after: [A, B]
    if_changed: true
    steps: [shell: 'echo C >> order; until test -e go; do sleep 0.05; done']
  - {name: D, after: [B], if_changed: true, steps: [shell: echo D >> order]}
  - {name: E, after: [C], if_changed: true, steps: [shell: echo E >> order]}
"#;
    fire_together(&cluster, file);
    wait_for("C to start", || cluster.sandbox.read("order").contains('C'));
    assert_eq!(cluster.run("B", 2).wait_reason(), WaitReason::Descendants);
    let leader = cluster.leader();
    cluster.server_mut(&leader).kill();
    cluster.sandbox.write("go", "");

    wait_for("D to fail upstream", || states(&cluster, "D") == [RunState::Skipped, RunState::UpstreamFailed]);
    assert_eq!(cluster.sandbox.read("order"), "B\nC\nE\nB\n");
    assert_eq!(states(&cluster, "B"), [RunState::Succeeded, RunState::Failed]);
    assert_eq!([states(&cluster, "C"), states(&cluster, "E")], [[RunState::Succeeded]; 2]);

    fire_together(&cluster, file);
    wait_for("the next cycle", || states(&cluster, "E").len() == 2);
    assert_eq!(states(&cluster, "C"), [RunState::Succeeded; 2]);
}

#[test]
fn counts_pushed_at_once_by_many_processes_are_all_summed() {
    let cluster = Cluster::builder(1).start();
    cluster.apply(
        r#"
tasks:
  - name: many
    steps:
      - shell: seq 200 | xargs -P8 -n1 quoron push
      - shell: echo 7 >> "$QUORON_CHANGES"
  - {name: garbled, steps: [shell: 'echo lots >> "$QUORON_CHANGES"']}
"#,
    );
    let run = cluster.complete_run("many");
    assert_eq!((run.changes, run.changes_unknown), (20_107, false));
    assert_mentions(&cluster.cli(&["run", "--wait", "garbled"]).stdout, &["\"lots\" is not a whole number"]);
    assert_mentions(&cluster.cli(&["push", "1"]).failure(), &["QUORON_CHANGES is not set"]);
}

#[test]
fn a_branch_is_run_edited_and_drawn_from_the_command_line() {
    let cluster = Cluster::builder(1).datasource("default", "sqlite:graph.db").start();
    cluster.apply(
        "
tasks:
  - {name: setup, steps: [sql: CREATE TABLE t (n INTEGER)]}
  - {name: load, steps: [sql: DELETE FROM t]}
  - {name: sum, after: [load], if_changed: true, steps: [shell: 'true']}
  - {name: mail, steps: [shell: test -e ready]}
",
    );
    cluster.complete_run("setup");
    assert_mentions(&cluster.cli(&["run", "--wait", "load"]).success(), &["sum.1 skipped"]);
    cluster.cli(&["link", "sum", "mail"]).success();
    assert_mentions(&cluster.cli(&["run", "--wait", "load"]).failure(), &["1 of 3"]);
    cluster.cli(&["run", "--wait", "--only", "load"]).success();

    assert_mentions(&cluster.cli(&["graph", "sum"]).success(), &["└─ sum", "skipped", "└─ mail", "failed"]);
    assert_mentions(&cluster.cli(&["graph", "--format", "dot"]).success(), &["\"load\" -> \"sum\""]);
    assert_mentions(
        &cluster.cli(&["link", "mail", "load"]).failure(),
        &["cycle: load after mail after sum after load"],
    );
    assert_mentions(&cluster.cli(&["delete", "sum"]).failure(), &["followed by mail"]);
    assert_mentions(&cluster.cli(&["deactivate", "load"]).success(), &["sum, mail"]);
    cluster.cli(&["unlink", "sum", "mail"]).success();
    cluster.cli(&["delete", "sum"]).success();
}

#[test]
fn claims_are_kept_within_an_agents_capacity_and_a_pool() {
    let cluster = Cluster::builder(1).flags(["--resource", "units=3"]).start();
    let alone = "mkdir lock; sleep 0.1; rmdir lock";
    let tasks = |claim: &str| {
        (0..3)
            .map(|n| {
                format!(
                    "  - {{name: {}{n}, resources: {{{claim}}}, labels: {{by: {0}}}, steps: [shell: '{alone}']}}\n",
                    &claim[..3]
                )
            })
            .collect::<String>()
    };
    let huge = "  - {name: huge, priority: 9, resources: {units: 4}, steps: [shell: 'true']}\n";
    cluster.apply(&format!("pools: {{dwh: 1}}\ntasks:\n{}{}{huge}", tasks("units: 2"), tasks("dwh: 1")));
    cluster.start_run("huge");
    for selector in ["by=uni", "by=dwh"] {
        cluster.cli(&["run", "--wait", "-l", selector]).success();
    }
    assert_mentions(&cluster.run("huge", 1).message, &["claims units=4"]);
    assert_mentions(&cluster.cli(&["agents"]).success(), &["units 0/3"]);

    let exported = cluster.cli(&["export"]).success();
    assert_mentions(&exported, &["pools:\n  dwh: \"1\""]);
    assert_eq!(cluster.apply(&exported)["unchanged"], 7);
    cluster.sandbox.write("typo.yaml", "tasks:\n  - {name: x, resources: {dhw: 1}, steps: [shell: 'true']}");
    assert_mentions(&cluster.cli(&["apply", "-f", "typo.yaml"]).failure(), &["typo.yaml:2", "no pool \"dhw\""]);
}

#[test]
fn the_example_pipeline_runs_and_skips() {
    let builder = Cluster::builder(1).datasource("default", "sqlite:example.db");
    let cluster = builder.flags(["--tasks", &in_repository("config/pipeline.yaml")]).start();
    wait_for("the example's tasks", || !cluster.tasks().is_empty());
    cluster.cli(&["deactivate", "fetch/prices", "fetch/news"]).success();
    wait_for("a cycle with changes and one without", || {
        cluster.cli(&["run", "--wait", "fetch/prices", "fetch/news"]).success();
        [RunState::Succeeded, RunState::Skipped].iter().all(|state| states(&cluster, "cache").contains(state))
    });
    let built = cluster.runs("cache").into_iter().find(|run| run.state() == RunState::Succeeded).unwrap();
    assert!(built.peak_memory_bytes > 0 && built.cpu_time.is_some());
}
