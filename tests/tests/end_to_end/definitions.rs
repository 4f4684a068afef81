//! `apply` and `export`.

use crate::support::*;

const FILE: &str = r#"
tasks:
  - name: отчёт/daily
    description: "Two lines,\nand a colon: here"
    labels: {team: data}
    schedule: 0 2 * * MON-FRI
    timezone: Europe/Moscow
    jitter: 2m30s
    except: [2099-12-24..2099-12-26]
    params: {limit: "010"}
    steps:
      - shell: |
          echo one
          echo two
        env: {MODE: "no"}
      - {sql: "SELECT {{limit}}", datasource: dwh}
  - {name: spare, labels: {team: data}, steps: [{exec: ["true"]}]}
  - {name: unrelated, labels: {team: web}, steps: [{shell: date}]}
"#;

#[test]
fn applying_again_changes_nothing_and_keeps_a_deactivation() {
    let cluster = servers(1).start();
    assert_eq!(cluster.apply(FILE)["created"], 3);
    cluster.cli(&["deactivate", "--selector", "team=data"]).success();
    let before = cluster.tasks();
    assert_eq!(before.iter().filter(|task| task.active == Some(false)).count(), 2);
    assert_eq!(cluster.apply(FILE)["unchanged"], 3);
    assert_eq!(cluster.apply(&format!("\u{feff}{}", FILE.replace('\n', "\r\n")))["unchanged"], 3);
    assert_eq!(cluster.tasks(), before);
}

#[test]
fn a_dry_run_shows_what_pruning_within_a_selector_then_does() {
    let cluster = servers(1).start();
    cluster.apply(FILE);
    let before = cluster.tasks();
    let kept: Vec<&str> = FILE.lines().filter(|line| !line.starts_with("  - {name")).collect();
    cluster.sandbox.write("edited.yaml", &kept.join("\n").replace("0 2 * *", "0 3 * *"));
    let apply = ["apply", "-f", "edited.yaml", "--prune", "--selector", "team=data"];
    let expected = ["deleted spare", "updated отчёт/daily", "0 2 * *", "0 3 * *", "next "];

    assert_mentions(&cluster.cli(&[&apply[..], &["--dry-run"]].concat()).success(), &expected);
    assert_eq!(cluster.tasks(), before);
    assert_mentions(&cluster.cli(&apply).success(), &expected);
    assert_eq!(task_names(&cluster), ["unrelated", "отчёт/daily"]);
    assert_eq!(cluster.task("отчёт/daily").schedule, "0 3 * * MON-FRI");
}

#[test]
fn an_export_applies_with_no_change_and_restores_deleted_tasks() {
    let cluster = servers(1).start();
    cluster.apply(FILE);
    cluster.cli(&["deactivate", "spare"]).success();
    for export in [&["export"][..], &["export", "-o", "json"]] {
        let file = cluster.cli(export).success();
        assert_eq!(cluster.apply(&file)["unchanged"], 3, "{file}");
        cluster.cli(&["delete", "--selector", "team"]).success();
        assert_eq!(cluster.apply(&file)["created"], 3);
        assert_eq!(cluster.cli(export).success(), file);
        assert_eq!(cluster.task("spare").active, Some(false));
    }
}

#[test]
fn apply_lists_a_files_own_problems_together_with_those_that_only_the_cluster_knows() {
    let mut cluster = servers(1).start();
    let task = "{name: a, schedule: '61 * * * *', after: [ghost], resources: {nopool: 1}, steps: [shell: ok]}";
    cluster.sandbox.write("bad.yaml", &format!("tasks: [{task}, {{name: b, steps: [shell: ok]}}]"));
    let refusal = cluster.cli(&["apply", "-f", "bad.yaml"]).failure();
    for problem in ["tasks[0].schedule", "\"ghost\"", "no pool \"nopool\""] {
        assert_eq!(refusal.matches(problem).count(), 1, "{refusal}");
    }
    assert!(cluster.tasks().is_empty());

    let many: Vec<_> = (0..60).map(|n| format!("{{name: t{n}, schedule: '61 * * * *', steps: [shell: ok]}}")).collect();
    cluster.sandbox.write("many.yaml", &format!("tasks: [{}]", many.join(", ")));
    assert_eq!(cluster.cli(&["apply", "-f", "many.yaml"]).failure().matches("many.yaml:").count(), many.len());

    cluster.server_mut("a").kill();
    assert_mentions(&cluster.cli(&["apply", "-f", "bad.yaml"]).failure(), &["minutes go from 0 to 59"]);
}
