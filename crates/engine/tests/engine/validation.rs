use crate::world::{World, file};

fn problems(tasks: &str) -> String {
    World::without_agents().try_apply(file(tasks)).unwrap_err().to_string()
}

#[test]
fn every_problem_is_listed_at_once_and_nothing_is_applied() {
    let found = problems(
        "- {name: fine, steps: [shell: ok]}
  - {name: fine, steps: []}
  - {name: 'a b', schedule: '61 * * * *', steps: [{shell: x, sql: y}]}
  - {name: past, schedule: '@at 2020-01-01T00:00:00Z', steps: [shell: ok]}",
    );
    let fields: Vec<_> = found.lines().map(|line| line.split(':').next().unwrap()).collect();
    let expected = [
        "tasks[1].name",
        "tasks[1].steps",
        "tasks[2].name",
        "tasks[2].schedule",
        "tasks[2].steps[0]",
        "tasks[3].schedule",
    ];
    assert_eq!(fields, expected, "{found}");
}

#[test]
fn each_mistake_is_named() {
    for (fields, cause) in [
        ("steps: [{}]", "the step is empty"),
        ("steps: [{shell: x, datasource: d}]", "is for sql steps"),
        ("steps: [{sql: SELECT 1, workdir: /}]", "is for shell and exec steps"),
        ("steps: [{sql: SELECT 1, datasource: 'postgres://u:p@h/d'}]", "is a name, not a URL"),
        ("steps: [{shell: x, env: {'A=B': c}}]", "not a variable's name"),
        ("steps: [sql: 'SELECT {{nope}}']", "nope"),
        ("params: {run: 1}, steps: [shell: x]", "built-in"),
        ("params: {day: 1, DAY: 2}, steps: [shell: x]", "only in case"),
        ("labels: {'a,b': c}, steps: [shell: x]", "no selector could match"),
        ("timezone: Mars/Olympus, steps: [shell: x]", "Mars/Olympus"),
        ("timeout: 0s, steps: [shell: x]", "from 1ms to 365d; for no limit, leave it out"),
        ("steps: [shell: 'echo {{scheduled_date}}']", "$QUORON_SCHEDULED_DATE"),
        ("params: {day: 1}, steps: [exec: [echo, '{{ day }}']]", "$QUORON_PARAM_DAY"),
        ("steps: [{shell: x, on_stop: 'echo {{task}}'}]", "write {'{'task}} for"),
        ("notify: [command: 'echo {{message}}'], steps: [shell: x]", "$QUORON_PARAM_MESSAGE"),
        ("jitter: 5m, steps: [shell: x]", "without a `schedule`"),
    ] {
        let found = problems(&format!("- {{name: a, {fields}}}"));
        assert!(found.contains(cause), "{fields}: {found}");
    }
}

#[test]
fn names_take_any_script() {
    let mut world = World::without_agents();
    for name in ["загрузка/заказы", "夜間_バッチ", "हिन्दी-1", &"é".repeat(128)] {
        assert_eq!(world.apply(&format!("- {{name: {name}, steps: [shell: ok]}}")).created, 1);
    }
    assert!(problems(&format!("- {{name: {}, steps: [shell: ok]}}", "é".repeat(129))).contains("limit of 128"));
    assert!(problems("- {name: a.b, steps: [shell: ok]}").contains("holds '.'"));
}

#[test]
fn a_script_may_hold_other_braces() {
    let task = r#"- {name: a, steps: [shell: "docker ps --format '{{.ID}} {{other}}' {'{'task}}"]}"#;
    assert_eq!(World::without_agents().apply(task).created, 1);
}
