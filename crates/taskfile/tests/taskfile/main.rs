mod reading;
mod writing;

use quoron_proto::v1::Task;
use quoron_taskfile::{Problems, Source, TaskFile};

fn source(name: &str, text: &str) -> Source {
    Source { name: name.to_owned(), text: text.to_owned() }
}

fn parse(text: &str) -> Result<TaskFile, Problems> {
    quoron_taskfile::parse(&[source("t.yaml", text)])
}

fn tasks(text: &str) -> Vec<Task> {
    parse(text).unwrap_or_else(|problems| panic!("{problems}\nin:\n{text}")).request.tasks
}
