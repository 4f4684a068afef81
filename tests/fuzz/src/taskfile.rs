//! The text is a task file.

use quoron_engine::validate;
use quoron_proto::v1::{ApplyTasksRequest, Task};
use quoron_taskfile::{Problems, Source, TaskFile, disturbs_terminal};

pub fn read(text: &str) -> Result<TaskFile, Problems> {
    quoron_taskfile::parse(&[Source { name: "tasks.yaml".to_owned(), text: text.to_owned() }])
}

pub fn check(text: &str) {
    let lines = 1..=text.split(['\n', '\r']).count() + 1;
    let file = match read(text) {
        Ok(file) => file,
        Err(Problems(problems)) => {
            assert!(!problems.is_empty());
            return problems.iter().for_each(|problem| assert!(lines.contains(&problem.location.line), "{problem:?}"));
        }
    };
    let written = quoron_taskfile::write(&file.request);
    assert!(!written.contains(|letter| disturbs_terminal(letter) && !matches!(letter, '\n' | '\t')), "{written:?}");
    let definition = |task: &Task| Task { etag: String::new(), status: None, ..task.clone() };
    let expected =
        ApplyTasksRequest { tasks: file.request.tasks.iter().map(definition).collect(), ..file.request.clone() };
    assert_eq!(read(&written).expect(&written).request, expected, "{written}");
    let from_windows = format!("\u{feff}{}", written.replace('\n', "\r\n"));
    assert_eq!(read(&from_windows).expect(&from_windows).request, expected, "{from_windows:?}");

    let Ok(checked) = validate::apply(file.request.clone()) else { return };
    for problem in checked.problems().iter().filter(|problem| problem.field.starts_with("tasks[")) {
        assert!(file.locate(&problem.field).is_some_and(|place| lines.contains(&place.line)), "{problem:?}");
    }
}
