use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parse, source, tasks};

const SAMPLE: &str = "\
tasks:
  - name: load
    jitter: 2h30m
    active: no
    labels: {version: 1.10, country: no, agent: 007, nightly: }
    except: [2027-01-01]
    steps:
      - shell: true
      - sql: |
          SELECT 1;
          SELECT '😀';
";

fn problems(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn plain_scalars_keep_their_text() {
    let task = &tasks(SAMPLE)[0];
    assert_eq!(task.labels.values().collect::<Vec<_>>(), ["007", "no", "", "1.10"]);
    assert_eq!((task.jitter.unwrap().seconds, task.active), (9000, Some(false)));
    assert_eq!(task.except, ["2027-01-01"]);
    assert_eq!(task.steps[0].shell, "true");
    assert_eq!(task.steps[1].sql, "SELECT 1;\nSELECT '😀';\n");
}

#[test]
fn json_a_bom_and_crlf_mean_the_same() {
    let json = r#"{"tasks":[{"name":"load","jitter":"9000s","active":false,"description":null,
	"labels":{"version":"1.10","country":"no","agent":"007","nightly":""},"except":["2027-01-01"],
	"steps":[{"shell":"true"},{"sql":"SELECT 1;\nSELECT '\ud83d\ude00';\n"}]}]}"#;
    for text in [SAMPLE, json] {
        assert_eq!(tasks(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), tasks(SAMPLE));
    }
}

#[test]
fn both_spellings_of_a_field_are_read_but_not_together() {
    let text = |fields: &str| format!("tasks: [{{status: {{{fields}}}}}]");
    let (snake, camel) = ("create_time: 2027-01-01T00:00:00Z", "createTime: 2027-01-01T00:00:00Z");
    assert_eq!(tasks(&text(snake)), tasks(&text(camel)));
    assert!(problems(&text(&format!("{snake}, {camel}"))).contains("cannot be set together"));
    assert!(parse(&text(camel)).unwrap().locate("tasks[0].status.create_time").is_some());
}

#[test]
fn anchors_merge_under_a_maps_own_keys() {
    let text = "x-a: &a {keep: 1, timezone: UTC}\nx-b: &b {keep: 2, schedule: '@daily'}\n\
                tasks:\n- {timezone: Asia/Tokyo, <<: [*a, *b]}";
    let task = &tasks(text)[0];
    assert_eq!((task.keep, task.timezone.as_str(), task.schedule.as_str()), (Some(1), "Asia/Tokyo", "@daily"));
}

#[test]
fn expansion_and_depth_are_limited() {
    let chain = |levels: usize, width: usize| {
        let level = |level: usize| format!("x-{0}: &a{0} [{1}]\n", level + 1, format!("*a{level}, ").repeat(width));
        format!("x-0: &a0 text\n{}", (0..levels).map(level).collect::<String>())
    };
    assert!(problems(&chain(30, 9)).contains("limit of 128 MiB"));
    assert!(problems(&chain(500, 1)).contains("limit of 64 levels"));
    assert!(problems("tasks: &a [*a]").contains("itself"));
    assert!(parse(&"[".repeat(100_000)).is_err());
}

#[test]
fn every_problem_is_listed_with_its_line() {
    let text = "tasks:\n- name: a\n  shedule: x\n  jitter: soon\n  name: b\n  steps:\n  - exec: ls -l\nrequest_id: x\n";
    let found = problems(text);
    let expected = [
        "t.yaml:3: unknown field `shedule`; did you mean `schedule`?",
        "t.yaml:4: `jitter`: expected a duration",
        "t.yaml:5: `name` is given twice",
        "t.yaml:7: `exec`: expected a list",
        "t.yaml:8: unknown field `request_id`",
    ];
    assert_eq!(found.lines().count(), expected.len(), "{found}");
    assert!(found.lines().zip(expected).all(|(line, start)| line.starts_with(start)), "{found}");
}

#[test]
fn what_yaml_would_misread_gets_advice() {
    for (line, advice) in [
        ("schedule: * * * * *", r#"as in "* * * * *""#),
        ("schedule: */5 * * * * # often", r#"as in "*/5 * * * *""#),
        ("schedule: @daily", r#"as in "@daily""#),
        ("description: note: this", "needs quotes"),
        ("description: ! grep x", "needs quotes"),
        ("description: [ -f x ]", "needs quotes"),
        ("description: {{name}}", "needs quotes"),
        ("description: ~", r#"write "~""#),
        ("params: {day: null}", r#"write "null""#),
    ] {
        let found = problems(&format!("tasks:\n- name: a\n  {line}\n  keep: 1\n"));
        assert!(found.starts_with("t.yaml:3: ") && found.contains(advice), "{line}: {found}");
    }
}

#[test]
fn invisible_and_foreign_syntax_is_named() {
    assert!(problems("tasks:\n- name: a\n  description:\u{a0}x\n  keep: 1\n").contains("no-break space"));
    assert!(problems("// nightly\n{\n  \"tasks\": []\n}").contains("`#`"));
}

#[test]
fn having_no_tasks_must_be_said() {
    for text in ["", "# nothing\n", "tasks:\n", "{}", "- name: a", "name: a"] {
        assert!(problems(text).contains("starts with `tasks:`"), "{text}");
    }
    assert_eq!(tasks("tasks: []"), []);
}

#[test]
fn paths_lead_to_lines_across_documents_and_files() {
    let sources =
        [source("a", "tasks: [{name: a}]\n---\n---\ntasks:\n- name: b\n"), source("blank", ""), source("b", SAMPLE)];
    let file = quoron_taskfile::parse(&sources).unwrap();
    assert_eq!(file.request.tasks.len(), 3);
    for (path, place) in [
        ("tasks[1].name", Some("a:5")),
        ("tasks[2].steps[1].sql", Some("b:9")),
        ("tasks[2].labels[\"version\"]", Some("b:5")),
        ("tasks[2].schedule", Some("b:2")),
        ("tasks[3]", None),
        ("prune_selector", None),
    ] {
        assert_eq!(file.locate(path).map(|location| location.to_string()).as_deref(), place, "{path}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line(place in 0..SAMPLE.len() - 12, damage in "[-:&*!|>{}\\[\\]<?'\"a1 \n\r\t\0]{1,6}") {
        let text = format!("{}{damage}{}", &SAMPLE[..place], &SAMPLE[place..]);
        if let Err(problems) = parse(&text) {
            prop_assert!(!problems.0.is_empty() && problems.0.iter().all(|problem| problem.location.line > 0));
        }
    }
}
