use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quoron_proto::time::proto_duration;
use quoron_proto::v1::{ApplyTasksRequest, Step, Task};

use crate::tasks;

fn write(tasks: &[Task]) -> String {
    quoron_taskfile::write(&ApplyTasksRequest { tasks: tasks.to_vec(), ..Default::default() })
}

#[test]
fn a_tidy_file_is_written_as_it_was_read_without_the_clusters_fields() {
    let text = r#"tasks:
  - name: load
    labels:
      version: "1.10"
    schedule: "0 2 * * *"
    jitter: 2h30m
    active: false
    steps:
      - shell: |
          cd /srv

          ./fetch.sh "$QUORON_RUN"
      - exec: [ls, "-l"]

  - name: other
    keep: 0
"#;
    let mut tasks = tasks(text);
    tasks[0].etag = "1".to_owned();
    tasks[0].status = Some(Box::default());
    assert_eq!(write(&tasks), text);
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => "[-a:#'\"\\\\,\\[{|>&*!%? \n]{0,8}",
        4 => "a[a \n\t#]{0,8}",
        4 => vec(any::<char>(), 0..5).prop_map(String::from_iter),
        2 => "null|~|<<|---|\\.\\.\\.|true|1\\.10|a\n---\n|a\u{85}|a\u{a0}|\u{feff}",
        1 => Just("long".repeat(300)),
    ]
}

fn task() -> impl Strategy<Value = Task> {
    let step = (text(), vec(text(), 0..3), btree_map(text(), text(), 0..3)).prop_map(|(shell, exec, env)| Step {
        shell,
        exec,
        env,
        ..Step::default()
    });
    let jitter = option::of(any::<u64>().prop_map(|nanos| proto_duration(Duration::from_nanos(nanos))));
    (text(), jitter, any::<Option<bool>>(), any::<Option<u32>>(), vec(step, 0..3))
        .prop_map(|(name, jitter, active, keep, steps)| Task { name, jitter, active, keep, steps, ..Task::default() })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_reads_back_equal(original in vec(task(), 0..3)) {
        let text = write(&original);
        prop_assert!(!text.contains(|character| quoron_taskfile::disturbs_terminal(character) && !"\n\t".contains(character)));
        prop_assert_eq!(tasks(&text), original, "{}", text);
    }
}

#[test]
fn policies_and_http_steps_are_written_as_they_were_read() {
    let text = r#"tasks:
  - name: call
    overlap: skip
    retry_backoff: 1.5
    on_lost: fail
    steps:
      - http: http://localhost/{{day}}?a=b#c
      - http:
          url: http://localhost/
          method: POST
          accepted_statuses: [200, 404]
"#;
    let read = tasks(text);
    assert_eq!(read[0].steps[0].http.as_ref().unwrap().url, "http://localhost/{{day}}?a=b#c");
    assert_eq!(write(&read), text);
}
