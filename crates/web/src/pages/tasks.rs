//! The list of tasks.

use maud::{Html, html};
use quoron_proto::v1::{ListTasksRequest, Task, TaskCondition};

use crate::fields::link;
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::{badge, count, status, strip, table, task_name, utc, words};

const PAGE_SIZE: i32 = 50;
const SHOWN_LABELS: usize = 3;
const CONDITIONS: [TaskCondition; 5] = [
    TaskCondition::Running,
    TaskCondition::Waiting,
    TaskCondition::Failing,
    TaskCondition::Stopped,
    TaskCondition::Inactive,
];

pub async fn tasks(visit: Visit) -> Page {
    let [search, labels, state, page] = ["search", "labels", "state", "page"].map(|name| visit.query.word(name));
    let request = ListTasksRequest {
        page_size: PAGE_SIZE,
        page_token: page.clone(),
        selector: labels.clone(),
        omit_steps: true,
        name_part: search.clone(),
        condition: CONDITIONS.into_iter().find(|condition| words(condition) == state).unwrap_or_default().into(),
        focus: String::new(),
    };
    let list = visit.tasks().list_tasks(request).await?.into_inner();
    let page_link =
        |page: &str| link("tasks", &[("search", &search), ("labels", &labels), ("state", &state), ("page", page)]);
    let empty = if [&search, &labels, &state].iter().all(|field| field.is_empty()) {
        "No tasks yet."
    } else {
        "No task matches."
    };
    let headings = ["", "Task", "State", "Recent runs", "Starts", "Next fire", "Labels"];
    let rows = html! {
        div #tasks data-live {
            (table(&headings[usize::from(!visit.may_operate())..], &list.tasks, empty, |task| row(task, visit.may_operate())))
            @if !page.is_empty() || !list.next_page_token.is_empty() {
                nav.pages aria-label="Pages" {
                    @if !page.is_empty() { a href=(page_link("")) { "First page" } }
                    @if !list.next_page_token.is_empty() { a href=(page_link(&list.next_page_token)) { "Next page" } }
                }
            }
        }
    };
    let content = html! {
        div.heading { h1 { "Tasks" } @if visit.may_define() { a.button.primary href="/console/edit" { "New task" } } }
        form.filters role="search" {
            label { "Name" input type="search" name="search" value=(search) placeholder="Any part of it"; }
            label { "Labels" input name="labels" value=(labels) placeholder="team=data,tier!=test"; }
            label { "State" select name="state" {
                option value="" { "any" }
                @for condition in CONDITIONS.map(words) { option selected[condition == state] { (condition) } }
            } }
            button { "Filter" }
        }
        section.card {
            @if visit.may_operate() && !list.tasks.is_empty() {
                (visit.actions(&[], html! {
                    div.bulk {
                        label.inline { input #all type="checkbox"; "All on this page" }
                        button name="action" value="activate" { "Activate" }
                        button name="action" value="deactivate" { "Deactivate" }
                    }
                    (rows)
                }))
            } @else { (rows) }
        }
    };
    visit.page("Tasks", "Tasks", content)
}

fn row(task: &Task, may_tick: bool) -> Html {
    html! {
        @if may_tick { td.tick { input type="checkbox" name="task" value=(task.name) aria-label=(task.name); } }
        td { (task_name(&task.name)) }
        td title=(status(task).waiting) { (badge(task)) }
        td { (strip(status(task).recent_states())) }
        td {
            @if !task.schedule.is_empty() { code { (task.schedule) } " " }
            @match &task.after[..] {
                [] if task.schedule.is_empty() => span.muted { "by hand" },
                [] => {},
                [parent] => { span.muted { "after " } (parent.task) },
                parents => span.muted { "after " (count(parents.len(), "task")) },
            }
        }
        td { (utc(status(task).next_fire_time)) }
        td {
            @for (key, value) in task.labels.iter().take(SHOWN_LABELS) {
                @let label = format!("{key}={value}");
                a.tag href=(link("tasks", &[("labels", &label)])) tabindex="-1" { (label) }
            }
        }
    }
}
