//! What the buttons do. The script shows the outcome in place; without it, it is a page of its own.

use axum::body::Body;
use maud::{Html, html};
use quoron_proto::v1::{
    CancelRunRequest, ChangeTasksRequest, LinkTasksRequest, PauseRequest, ResumeRequest, RetryRunRequest,
    RunTasksRequest, TaskAction, UnlinkTasksRequest,
};
use tonic::Status;

use crate::fields::Fields;
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::count;

impl Visit {
    /// A form whose buttons are named `action`.
    pub fn actions(&self, fields: &[(&str, &str)], content: Html) -> Html {
        html! {
            form.actions method="post" action="/console/act" {
                (self.proof())
                @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
                (content)
            }
        }
    }
}

pub async fn act(visit: Visit, body: Body) -> Page {
    let outcome = carry_out(&visit, &visit.form(body).await?).await?;
    visit.page("", "Done", html! { section.card { p #outcome { (outcome) } a href="/console" { "To the overview" } } })
}

async fn carry_out(visit: &Visit, form: &Fields) -> Result<String, Status> {
    let (task, parent, child) = (form.word("task"), form.word("parent"), form.word("child"));
    let number = || form.get("run").parse().map_err(|_| Status::invalid_argument("no run is named"));
    Ok(match form.get("action") {
        "run" => {
            let runs = visit.runs().run_tasks(RunTasksRequest { names: vec![task], ..Default::default() }).await?;
            format!("Queued {}.", count(runs.get_ref().runs.len(), "run"))
        }
        "cancel" => {
            let run =
                visit.runs().cancel_run(CancelRunRequest { task, number: number()?, ..Default::default() }).await?;
            format!("Stopping run {}.", run.get_ref().number)
        }
        "retry" => {
            let run = visit.runs().retry_run(RetryRunRequest { task, number: number()?, ..Default::default() }).await?;
            format!("Run {} is queued again.", run.get_ref().number)
        }
        "pause" => {
            visit.cluster().pause(PauseRequest { task, ..Default::default() }).await.map(|_| "Paused.")?.to_owned()
        }
        "resume" => {
            visit.cluster().resume(ResumeRequest { task, ..Default::default() }).await.map(|_| "Resumed.")?.to_owned()
        }
        "activate" => change(visit, form, TaskAction::Activate, "Activated").await?,
        "deactivate" => change(visit, form, TaskAction::Deactivate, "Deactivated").await?,
        "delete" => change(visit, form, TaskAction::Delete, "Deleted").await?,
        "link" => {
            let outcome = format!("{child} now runs after {parent}.");
            visit.tasks().link_tasks(LinkTasksRequest { parent, child, ..Default::default() }).await.map(|_| outcome)?
        }
        "unlink" => {
            let outcome = format!("{child} no longer runs after {parent}.");
            visit
                .tasks()
                .unlink_tasks(UnlinkTasksRequest { parent, child, ..Default::default() })
                .await
                .map(|_| outcome)?
        }
        _ => return Err(Status::invalid_argument("there is no such action")),
    })
}

async fn change(visit: &Visit, form: &Fields, action: TaskAction, done: &str) -> Result<String, Status> {
    let names = form.all("task");
    if names.is_empty() {
        return Err(Status::invalid_argument("tick some tasks first"));
    }
    let changed = visit
        .tasks()
        .change_tasks(ChangeTasksRequest { action: action.into(), names, ..Default::default() })
        .await?
        .into_inner();
    let below = match changed.affected.len() {
        0 => String::new(),
        affected => format!(" That affects {} below.", count(affected, "task")),
    };
    Ok(format!("{done} {}.{below}", count(changed.count as usize, "task")))
}
