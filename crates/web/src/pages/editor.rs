//! Creating and editing a task, as the YAML of a task file. The API validates it and tells the difference.

use axum::body::Body;
use axum::response::{IntoResponse, Redirect};
use maud::{Html, html};
use quoron_proto::v1::{
    ApplyTasksRequest, ApplyTasksResponse, ChangeKind, CreateTaskRequest, GetTaskRequest, Parent, Step, Task,
};
use quoron_taskfile::{Source, TaskFile};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::task::{schedule_of, timetable};
use crate::fields::{link, task_link};
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::table;

/// The text being edited. `name` and `etag` are those of the stored task, and empty for a new one.
struct Draft {
    name: String,
    etag: String,
    text: String,
}

pub async fn editor(visit: Visit) -> Page {
    if !visit.may_define() {
        return Err(Status::permission_denied("defining tasks needs the role admin").into());
    }
    let (name, parent) = (visit.query.word("name"), visit.query.word("after"));
    let mut task = match name.as_str() {
        "" => Task {
            name: format!("{}my-task", visit.prefix()),
            schedule: if parent.is_empty() { "0 2 * * *" } else { "" }.to_owned(),
            after: Vec::from_iter((!parent.is_empty()).then(|| Parent { task: parent, ..Parent::default() })),
            timeout: Some(prost_types::Duration { seconds: 3600, nanos: 0 }),
            steps: vec![Step { shell: "echo hello".to_owned(), ..Step::default() }],
            ..Task::default()
        },
        _ => visit.tasks().get_task(GetTaskRequest { name: name.clone() }).await?.into_inner(),
    };
    task.active = task.active.filter(|active| !active);
    let etag = std::mem::take(&mut task.etag);
    let text = quoron_taskfile::write(&ApplyTasksRequest { tasks: vec![task], ..Default::default() });
    show(
        &visit,
        &Draft { name, etag, text },
        html! { p.empty { "Preview shows what would change, and the next fires." } },
        false,
    )
}

pub async fn save(visit: Visit, body: Body) -> Page {
    let form = visit.form(body).await?;
    // Browsers send a text area with CRLF, whatever it held.
    let draft =
        Draft { name: form.word("name"), etag: form.word("etag"), text: form.get("text").replace("\r\n", "\n") };
    let is_preview = form.get("action") != "save";
    match submit(&visit, &draft, is_preview).await {
        Ok((task, changes)) if is_preview => show(&visit, &draft, preview(&task, &changes), true),
        Ok((task, _)) => {
            let in_graph = link("graph", &[("select", &task.name)]);
            Ok(Redirect::to(&if draft.name.is_empty() && !task.after.is_empty() {
                in_graph
            } else {
                task_link(&task.name)
            })
            .into_response())
        }
        Err(problems) => show(
            &visit,
            &draft,
            html! { ul.problem role="alert" { @for problem in problems { li { (problem) } } } },
            false,
        ),
    }
}

async fn submit(visit: &Visit, draft: &Draft, validate_only: bool) -> Result<(Task, ApplyTasksResponse), Vec<String>> {
    let parsed = quoron_taskfile::parse(&[Source { name: String::new(), text: draft.text.clone() }]);
    let file = parsed.map_err(|all| {
        all.0.iter().map(|it| format!("Line {}: {}", it.location.line, it.message)).collect::<Vec<_>>()
    })?;
    let ([task], true) = (&file.request.tasks[..], file.request.pools.is_empty()) else {
        return Err(vec!["Give exactly one task here; `quoron apply` takes whole files.".to_owned()]);
    };
    if !draft.name.is_empty() && task.name != draft.name {
        return Err(vec![format!("A task keeps its name. To copy {}, create a new task.", draft.name)]);
    }
    let task = Task { etag: draft.etag.clone(), ..task.clone() };
    let answer = if draft.name.is_empty() {
        // Unlike an apply, this cannot overwrite a task of the same name.
        let request = CreateTaskRequest { task: Some(task.clone()), validate_only, ..Default::default() };
        visit.tasks().create_task(request).await.map(|_| ApplyTasksResponse { created: 1, ..Default::default() })
    } else {
        let request = ApplyTasksRequest { tasks: vec![task.clone()], validate_only, ..Default::default() };
        visit.tasks().apply_tasks(request).await.map(tonic::Response::into_inner)
    };
    answer.map(|changes| (task, changes)).map_err(|status| problems(&status, &file))
}

fn problems(status: &Status, file: &TaskFile) -> Vec<String> {
    let Some(details) = status.get_details_bad_request() else {
        let advice = if status.code() == Code::Aborted {
            ". Your text is kept here; open the task in another tab to compare"
        } else {
            ""
        };
        return vec![format!("{}{advice}.", status.message())];
    };
    let located = |violation: tonic_types::FieldViolation| {
        let field = violation.field.split_once('.').map_or("", |(_, field)| field);
        let line = file.locate(&format!("tasks[0].{field}")).map_or_default(|place| format!("Line {}, ", place.line));
        format!("{line}{field}: {}", violation.description)
    };
    details.field_violations.into_iter().map(located).collect()
}

fn preview(task: &Task, changes: &ApplyTasksResponse) -> Html {
    let fields = changes
        .changes
        .iter()
        .find(|change| change.kind() == ChangeKind::Updated)
        .map_or(&[][..], |change| &change.fields);
    html! {
        @if changes.created > 0 { p { "This creates " strong { (task.name) } "." } } @else {
            (table(&["Field", "Before", "After"], fields, "Nothing would change.", |change| html! {
                td { code { (change.field) } } td.text { del { (change.before) } } td.text { ins { (change.after) } }
            }))
        }
        @if let Some(schedule) = schedule_of(task) { h2 { "Next fires" } (timetable(&schedule)) }
    }
}

fn show(visit: &Visit, draft: &Draft, outcome: Html, is_previewed: bool) -> Page {
    let title = if draft.name.is_empty() { "New task".to_owned() } else { format!("Edit {}", draft.name) };
    let content = html! {
        div.heading { h1 { (title) } }
        form #editor.columns method="post" action="/console/edit" {
            section.card {
                (visit.proof())
                input type="hidden" name="name" value=(draft.name);
                input type="hidden" name="etag" value=(draft.etag);
                // A text area drops a first line break, so it is given one to drop.
                label { h2 { "Definition" } textarea name="text" rows="24" spellcheck="false" autofocus { "\n" (draft.text) } }
                div.actions {
                    button.primary[!is_previewed] name="action" value="preview" { "Preview" }
                    @if is_previewed { button #save.primary name="action" value="save" { "Save" } }
                }
            }
            section.card { h2 { "Preview" } (outcome) }
        }
    };
    visit.page("Tasks", &title, content)
}
