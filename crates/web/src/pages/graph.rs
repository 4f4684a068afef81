//! The graph, live, with a panel for the chosen task.

use maud::{Html, html};
use quoron_proto::v1::{GetGraphRequest, RunState, Task};

use crate::draw::{self, Node};
use crate::fields::{link, task_link};
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::{IDLE, Look, badge, count, prose, status, strip};

const SHOWN_EDGES: usize = 30;

pub fn legend(looks: impl Iterator<Item = Look>) -> Html {
    let mut counts: Vec<(Look, usize)> = Vec::new();
    for look in looks {
        match counts.iter_mut().find(|(known, _)| *known == look) {
            Some((_, count)) => *count += 1,
            None => counts.push((look, 1)),
        }
    }
    counts.sort_by_key(|(look, _)| (*look != RunState::Running.into(), look.class == IDLE.class, look.word));
    html! { div #legend.legend data-live { @for (look, count) in counts { span { (badge(look)) " " (count) } } } }
}

pub async fn graph(visit: Visit) -> Page {
    let [focus, labels, selected] = ["focus", "labels", "select"].map(|name| visit.query.word(name));
    let graph = visit
        .overview()
        .get_graph(GetGraphRequest { focus: focus.clone(), selector: labels.clone() })
        .await?
        .into_inner();
    let nodes = graph.tasks.iter().map(|task| {
        let link = link("graph", &[("focus", &focus), ("labels", &labels), ("select", &task.name)]);
        Node { task, look: task.into(), note: status(task).waiting.clone(), link }
    });
    let nodes: Vec<Node> = nodes.collect();
    let picture = draw::graph(&visit.console.0.layouts, &nodes, &selected).await;
    let content = html! {
        div.heading {
            h1 { "Graph" }
            form.filters role="search" {
                label { "Focus on" input type="search" name="focus" value=(focus) list="names" placeholder="A task's name"; }
                label { "Labels" input name="labels" value=(labels) placeholder="team=data"; }
                button { "Show" }
                @if !focus.is_empty() || !labels.is_empty() { a.button href="/console/graph" { "Whole graph" } }
            }
        }
        (legend(nodes.iter().map(|node| node.look)))
        div.workbench {
            (picture)
            aside.card {
                div #panel data-live {
                    @if let Some(task) = graph.tasks.iter().find(|task| task.name == selected) { (panel(&visit, task, &graph.tasks)) }
                    @else if graph.tasks.is_empty() { h2 { "No graph yet" } p.note { "Tasks appear here once one runs after another." } }
                    @else {
                        h2 { (count(graph.tasks.len(), "task")) }
                        p.note { @if graph.is_cut { "There are more: narrow it by a focus or labels. " } "Choose a task to act on it. Drag to move, and scroll to zoom." }
                    }
                }
                @if visit.may_define() {
                    h2 { "Add" }
                    (visit.actions(&[], html! { div.stack {
                        label { "Parent" input name="parent" list="names" required; }
                        label { "Child" input name="child" list="names" required; }
                        div { button name="action" value="link" { "Add edge" } " " a.button href="/console/edit" { "New task" } }
                    } }))
                }
            }
        }
        datalist #names { @for task in &graph.tasks { option value=(task.name) {} } }
    };
    visit.page("Graph", "Graph", content)
}

fn panel(visit: &Visit, task: &Task, all: &[Task]) -> Html {
    let name = task.name.as_str();
    let children = all.iter().filter(|other| other.after.iter().any(|edge| edge.task == name));
    let edges = [
        ("Parents", task.after.iter().map(|edge| (&*edge.task, name)).collect::<Vec<_>>()),
        ("Children", children.map(|child| (name, &*child.name)).collect()),
    ];
    html! {
        h2 { a href=(task_link(name)) { (name) } }
        p { (badge(task)) " " (prose(&status(task).waiting)) }
        @if status(task).recent_states().next().is_some() { p { span.muted { "Recent runs " } (strip(status(task).recent_states())) } }
        (visit.actions(&[("task", name)], html! {
            @if visit.may_operate() { button.primary name="action" value="run" { "Run now" } }
            a.button href=(link("graph", &[("focus", name), ("select", name)])) { "Focus" }
            @if visit.may_define() {
                a.button href=(link("edit", &[("after", name)])) { "New child" }
                button.danger name="action" value="delete" data-confirm={"Delete " (name) " and its journal?"} { "Delete" }
            }
        }))
        @for (title, edges) in edges.iter().filter(|(_, edges)| !edges.is_empty()) {
            h2 { (title) }
            ul.edges { @for (parent, child) in edges.iter().take(SHOWN_EDGES) { li {
                @let other = if *parent == name { child } else { parent };
                span { (other) }
                @if visit.may_define() {
                    (visit.actions(&[("parent", parent), ("child", child)], html! {
                        button.quiet name="action" value="unlink" aria-label={"Remove the edge with " (other)} { "Remove" }
                    }))
                }
            } } }
            @if edges.len() > SHOWN_EDGES { p.note { "and " (edges.len() - SHOWN_EDGES) " more" } }
        }
    }
}
