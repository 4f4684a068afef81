//! Any past day: the graph's outcomes, and the runs on each agent.

use std::collections::HashSet;

use chrono::{NaiveDate, Utc};
use maud::html;
use quoron_proto::v1::{Counts, GetDayRequest, RunState, Task, TaskDay};

use super::graph::legend;
use crate::draw::{self, Node, timeline};
use crate::fields::{link, run_link, task_link};
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::{IDLE, Look, badge, delta, length, outcomes, strip, table, task_name};

const SHOWN_ROWS: usize = 300;

/// The day's last run or, where that is no longer in the journal, the worst of its outcomes.
fn look(day: &TaskDay) -> Look {
    if let Some(run) = day.runs.iter().rfind(|run| run.dropped.is_none()) {
        return run.state().into();
    }
    let Some(Counts { failed, upstream_failed, cancelled, succeeded, skipped, .. }) = counts(day) else {
        return Look { word: "no result", ..IDLE };
    };
    let worst_first = [
        (failed, RunState::Failed),
        (upstream_failed, RunState::UpstreamFailed),
        (cancelled, RunState::Cancelled),
        (succeeded, RunState::Succeeded),
        (skipped, RunState::Skipped),
    ];
    worst_first.into_iter().find(|(count, _)| *count > 0).map_or(RunState::Dropped, |(_, state)| state).into()
}

fn counts(day: &TaskDay) -> Option<Counts> {
    day.summary.as_ref()?.counts
}

pub async fn history(visit: Visit) -> Page {
    let [date, focus, labels] = ["date", "focus", "labels"].map(|name| visit.query.word(name));
    let today = Utc::now().date_naive();
    let date = if date.is_empty() { today.to_string() } else { date };
    let request = GetDayRequest { date: date.clone(), focus: focus.clone(), selector: labels.clone() };
    let day = visit.overview().get_day(request).await?.into_inner();
    let days: Vec<(&Task, &TaskDay)> = day.tasks.iter().filter_map(|day| Some((day.task.as_ref()?, day))).collect();

    let parents: HashSet<&str> = days.iter().flat_map(|(task, _)| &task.after).map(|edge| &*edge.task).collect();
    let linked = days.iter().filter(|(task, _)| !task.after.is_empty() || parents.contains(&*task.name));
    let nodes = linked.map(|(task, day)| {
        let link = day.runs.last().map_or_else(|| task_link(&task.name), |run| run_link(&task.name, run.number));
        Node { task, look: look(day), note: counts(day).map_or_default(outcomes), link }
    });
    let nodes: Vec<Node> = nodes.collect();
    let picture = draw::graph(&visit.console.0.layouts, &nodes, "").await;
    let mut active: Vec<_> = days.iter().filter(|(_, day)| day.summary.is_some()).collect();
    active
        .sort_by_key(|(_, day)| ["failed", "upstream"].iter().position(|class| *class == look(day).class).unwrap_or(2));

    let shown = date.parse::<NaiveDate>().unwrap_or(today);
    let other = |date: Option<NaiveDate>| {
        link("history", &[("date", &date.unwrap_or(today).to_string()), ("focus", &focus), ("labels", &labels)])
    };
    let content = html! {
        div.heading {
            h1 { "History" }
            form.filters {
                a.button href=(other(shown.pred_opt())) aria-label="The day before" { "←" }
                label { "Day in UTC" input type="date" name="date" value=(date) max=(today); }
                @if shown < today { a.button href=(other(shown.succ_opt())) aria-label="The day after" { "→" } }
                label { "Focus on" input type="search" name="focus" value=(focus) placeholder="A task's name"; }
                label { "Labels" input name="labels" value=(labels) placeholder="team=data"; }
                button { "Show" }
            }
        }
        @if day.is_cut { p.note { "These are the first " (days.len()) " tasks; a focus or labels choose others." } }
        @if !nodes.is_empty() { div.still { (legend(nodes.iter().map(|node| node.look))) (picture) } }
        section.card {
            h2 { "Runs by agent" }
            div.scroll { (timeline(days.iter().flat_map(|(task, day)| day.runs.iter().map(|run| (&*task.name, run))))) }
        }
        section.card {
            h2 { "Outcomes" }
            (table(&["Task", "Ended as", "Last runs", "The whole day", "Longest"], &active[..active.len().min(SHOWN_ROWS)], "Nothing was recorded that day.", |(task, day)| html! {
                td { (task_name(&task.name)) }
                td { (badge(look(day))) }
                td { @if day.runs.is_empty() { span.muted { "trimmed from the journal" } } @else { (strip(day.runs.iter().map(|run| run.state()))) } }
                td.text { (counts(day).map_or_default(outcomes)) }
                td { @if let Some(longest) = day.summary.as_ref().and_then(|summary| summary.longest_duration) { (length(delta(Some(longest)))) } }
            }))
            @if active.len() > SHOWN_ROWS { p.note { "and " (active.len() - SHOWN_ROWS) " more tasks" } }
        }
    };
    visit.page("History", &format!("History of {date}"), content)
}
