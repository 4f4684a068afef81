//! One task: its schedule, durations and journal, and one of its runs.

use chrono::{DateTime, Utc};
use maud::{Html, html};
use quoron_proto::time::duration;
use quoron_proto::v1::{ExplainTaskRequest, GetRunRequest, GetTaskRequest, ListRunsRequest, Run, Task};
use quoron_schedule::{Schedule, Spec, Zone};
use tonic::Code;

use super::run::details;
use crate::draw::durations;
use crate::fields::{link, run_link};
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::{badge, length, moment, outcomes, prose, run_took, status, table, task_name, time, words};

const JOURNAL_PAGE: i32 = 30;
const SHOWN_FIRES: usize = 5;
const SHOWN_PARENTS: usize = 12;

pub fn schedule_of(task: &Task) -> Option<Schedule> {
    let Task { name, schedule: expression, timezone, start, end, except, .. } = task;
    Schedule::new(&Spec { name, expression, timezone, start, end, except, jitter: duration(task.jitter) }).ok()
}

fn next_fires(schedule: &Schedule) -> Vec<DateTime<Utc>> {
    let fires =
        std::iter::successors(schedule.next_after(Utc::now() - schedule.offset()), |fire| schedule.next_after(*fire));
    fires.take(SHOWN_FIRES).map(|fire| fire + schedule.offset()).collect()
}

/// A schedule in words, with its next fires.
pub fn timetable(schedule: &Schedule) -> Html {
    html! {
        p.sentence { (schedule.describe()) }
        ol.fires aria-label="Next fires" { @for fire in next_fires(schedule) { li { (moment(fire, schedule.zone())) } } }
    }
}

pub async fn task(visit: Visit) -> Page {
    let (name, page) = (visit.query.word("name"), visit.query.word("page"));
    let chosen = visit.query.get("run").parse().unwrap_or(0);
    let journal = ListRunsRequest { task: name.clone(), page_size: JOURNAL_PAGE, page_token: page.clone() };
    let (task, journal, why, run) = tokio::try_join!(
        async { visit.tasks().get_task(GetTaskRequest { name: name.clone() }).await },
        async { visit.runs().list_runs(journal).await },
        async { visit.insights().explain_task(ExplainTaskRequest { task: name.clone(), at: String::new() }).await },
        async {
            match visit.runs().get_run(GetRunRequest { task: name.clone(), number: chosen }).await {
                Err(status) if status.code() == Code::NotFound => Ok(None),
                answer => answer.map(|run| Some(run.into_inner())),
            }
        },
    )?;
    let (task, journal) = (task.into_inner(), journal.into_inner());
    let schedule = schedule_of(&task);
    let zone = schedule
        .as_ref()
        .map_or_else(|| Zone::named(&task.timezone).unwrap_or_default(), |schedule| schedule.zone().clone());
    let interval =
        schedule.as_ref().and_then(|schedule| next_fires(schedule).windows(2).map(|pair| pair[1] - pair[0]).min());
    let content = html! {
        div #summary data-live {
            div.heading { h1 { (task.name) } (badge(&task)) (controls(&visit, &task)) }
            @if !task.description.is_empty() { p.description { (task.description) } }
            @if !task.labels.is_empty() { p { @for (key, value) in &task.labels { span.tag { (key) "=" (value) } } } }
            div.columns {
                section.card {
                    h2 { "When it starts" }
                    @if let Some(schedule) = &schedule { (timetable(schedule)) }
                    @else if task.after.is_empty() { p { "Only by hand." } }
                    @if !task.after.is_empty() {
                        p { "After " @for (place, edge) in task.after.iter().take(SHOWN_PARENTS).enumerate() { @if place > 0 { ", " } (task_name(&edge.task)) }
                            @if task.after.len() > SHOWN_PARENTS { " and " (task.after.len() - SHOWN_PARENTS) " more" } "." }
                    }
                    h2 { "Now" }
                    @for sentence in &why.get_ref().sentences { p.line { (prose(sentence)) } }
                }
                section.card {
                    h2 { "Durations" } (durations(&journal.runs, interval))
                    @if let Some(counts) = status(&task).counts.filter(|counts| *counts != Default::default()) { p.note { "In all: " (outcomes(counts)) "." } }
                }
            }
        }
        (details(&visit, &task, run.as_ref(), &zone))
        section #journal.card data-live {
            h2 { "Journal" }
            (records(&journal.runs, run.as_ref().map(|run| run.number), &zone))
            nav.pages aria-label="Pages" {
                @if !page.is_empty() { a href=(link("task", &[("name", &name)])) { "Newest" } }
                @if !journal.next_page_token.is_empty() { a href=(link("task", &[("name", &name), ("page", &journal.next_page_token)])) { "Older" } }
            }
        }
    };
    visit.page("Tasks", &name, content)
}

fn controls(visit: &Visit, task: &Task) -> Html {
    let buttons = html! {
        a.button href=(link("graph", &[("focus", &task.name), ("select", &task.name)])) { "Graph" }
        @if visit.may_define() { a.button href=(link("edit", &[("name", &task.name)])) { "Edit" } }
        @if visit.may_operate() {
            @if status(task).paused { button name="action" value="resume" { "Resume" } }
            @if task.active == Some(false) || status(task).held_by_run > 0 { button name="action" value="activate" { "Activate" } }
            @else { button name="action" value="deactivate" { "Deactivate" } }
            button.primary name="action" value="run" { "Run now" }
        }
    };
    visit.actions(&[("task", &task.name)], buttons)
}

fn records(runs: &[Run], shown: Option<u64>, zone: &Zone) -> Html {
    table(&["Run", "State", "Scheduled", "Took", "Cause", "Agent", "Note"], runs, "No runs yet.", |run| {
        html! {
            td { a href=(run_link(&run.task, run.number)) aria-current=[(shown == Some(run.number)).then_some("true")] { (run.number) } }
            td { (badge(run.state())) }
            td { (time(run.scheduled_time, zone)) }
            td { (run_took(run).map_or_default(length)) }
            td { (words(run.cause())) }
            td { (run.agent) }
            td.text { (prose(&run.message)) }
        }
    })
}
