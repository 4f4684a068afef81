use prost_types::Timestamp;
use quoron_proto::v1::*;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::mock::{Mock, assert_has};

fn task(name: &str, active: bool) -> Task {
    let status = TaskStatus {
        next_fire_time: Some(Timestamp::date(2100, 1, 1).unwrap()),
        counts: Some(Counts { succeeded: 3, dropped_missed: 1, ..Counts::default() }),
        ..TaskStatus::default()
    };
    Task { name: name.into(), active: Some(active), etag: "1".into(), status: Some(status.into()), ..Task::default() }
}

fn two_pages(mock: &Mock) {
    mock.reply(ListTasksResponse { tasks: vec![task("a", true)], next_page_token: "more".into() });
    mock.reply(ListTasksResponse { tasks: vec![task("b", false)], next_page_token: String::new() });
}

#[test]
fn apply_sends_a_folder_as_one_request_and_prints_the_changes() {
    let mock = Mock::start();
    mock.file("jobs/a.YML", "tasks: [{name: a, steps: [{shell: date}]}]");
    mock.file("jobs/deep/b.json", r#"{"tasks": [{"name": "b", "steps": [{"shell": "date"}]}]}"#);
    mock.file("jobs/.hidden.yaml", "[");
    mock.file("jobs/notes.txt", "[");
    std::os::unix::fs::symlink("..", mock.home.path().join("jobs/deep/circle")).unwrap();
    let change = TaskChange {
        name: "a".into(),
        kind: ChangeKind::Updated.into(),
        fields: vec![FieldChange { field: "schedule".into(), before: String::new(), after: "\"@daily\"".into() }],
        next_fire_time: Some(Timestamp::date(2100, 1, 1).unwrap()),
    };
    mock.reply(ApplyTasksResponse { changes: vec![change], updated: 1, unchanged: 1, ..Default::default() });
    let output = mock.succeed(&["apply", "-f", "jobs", "--dry-run", "--prune", "-l", "team=a"]);
    assert_has(
        &output,
        &["updated a  next 2100-01-01 09:00:00 +09:00 (in ", "  schedule: (unset) -> \"@daily\"", "Dry run"],
    );
    let request: ApplyTasksRequest = mock.request();
    assert_eq!(request.tasks.iter().map(|task| &task.name).collect::<Vec<_>>(), ["a", "b"]);
    assert!(request.validate_only && request.prune_selector == "team=a" && !request.request_id.is_empty());
}

#[test]
fn a_blank_file_among_others_prunes_nothing() {
    let mock = Mock::start();
    mock.file("jobs/a.yaml", "tasks: [{name: a, steps: [{shell: date}]}]");
    mock.file("jobs/b.yaml", "# generated\n");
    let (code, _, errors) = mock.run(&["apply", "-f", "jobs", "--prune", "-l", "team=a"]);
    assert!(code == 1 && errors.contains("b.yaml is blank"), "{errors}");
}

#[test]
fn an_export_of_pools_alone_has_its_list_of_tasks() {
    let mock = Mock::start();
    mock.reply(ListTasksResponse::default());
    mock.reply(ListPoolsResponse {
        pools: vec![Budget { name: "db".into(), capacity: "1".into(), ..Default::default() }],
    });
    assert_eq!(mock.json(&["export"]), serde_json::json!({"tasks": [], "pools": {"db": "1"}}));
}

#[test]
fn a_stream_of_json_lines_stays_json() {
    let mock = Mock::start();
    let message = "a\u{2028}\u{9b}b";
    mock.stream(&[ReadOutputResponse { note: message.into(), ..Default::default() }]);
    assert_eq!(mock.json(&["logs", "a.1"])["note"], message);
}

#[test]
fn the_servers_violations_get_their_lines() {
    let mock = Mock::start();
    mock.file("t.yaml", "tasks:\n- name: a\n  steps:\n  - sql: SELECT 1\n");
    let details = ErrorDetails::with_bad_request_violation("tasks[0].steps[0].sql", "does nothing");
    mock.refuse(Status::with_error_details(Code::InvalidArgument, "a problem", details));
    let (code, _, errors) = mock.run(&["apply", "-f", "t.yaml"]);
    assert_eq!(
        (code, errors.as_str()),
        (1, "error: nothing was applied:\nt.yaml:4: tasks[0].steps[0].sql: does nothing\n")
    );
}

#[test]
fn lists_follow_pages_and_export_keeps_only_definitions() {
    let mock = Mock::start();
    two_pages(&mock);
    mock.reply(ListPoolsResponse::default());
    assert_eq!(mock.succeed(&["export"]), "tasks:\n  - name: a\n\n  - name: b\n    active: false\n");
    assert_eq!([(); 2].map(|()| mock.request::<ListTasksRequest>().page_token), ["", "more"]);
    two_pages(&mock);
    assert_eq!(mock.json(&["list"])["tasks"][1]["status"]["nextFireTime"], "2100-01-01T00:00:00Z");
    two_pages(&mock);
    assert_has(&mock.succeed(&["list"]), &["NAME  SCHEDULE  STATE     LAST RUN", "b     -         inactive  -"]);
}

#[test]
fn show_lets_no_control_character_out() {
    let mock = Mock::start();
    for format in ["json", "text"] {
        mock.reply(Task { description: "\u{1b}[2J\u{9b}\r".into(), ..task("a", true) });
        if format == "text" {
            mock.reply(Durations::default());
        }
        let output = mock.succeed(&["show", "a", "-o", format]);
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\r']), "{output:?}");
        assert_has(
            &output,
            &[if format == "text" { "3 succeeded, 1 dropped (missed)" } else { "\"droppedMissed\": \"1\"" }],
        );
    }
}

#[test]
fn bulk_commands_send_their_action() {
    let mock = Mock::start();
    for (command, action) in
        [("delete", TaskAction::Delete), ("activate", TaskAction::Activate), ("deactivate", TaskAction::Deactivate)]
    {
        mock.reply(ChangeTasksResponse { names: vec!["a".into(), "b".into()], count: 2, ..Default::default() });
        assert_has(&mock.succeed(&[command, "a", "-l", "x"]).to_lowercase(), &[&format!("{command}d 2 tasks.")]);
        let request: ChangeTasksRequest = mock.request();
        assert_eq!((request.action(), request.names.concat(), request.selector), (action, "a".into(), "x".into()));
    }
}
