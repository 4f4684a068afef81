//! Tasks and their edges.

use std::collections::HashMap;

use maud::{Markup, html};
use quoron_proto::v1::Task;

use super::layout::{Layouts, NODE_HEIGHT, NODE_WIDTH, Shape};
use crate::widgets::Look;

const SHOWN_CHARS: usize = 23;
/// More would only make a grey sheet, and a slow one.
const MAX_EDGES: usize = 5000;

pub struct Node<'a> {
    pub task: &'a Task,
    pub look: Look,
    pub note: String,
    pub link: String,
}

/// The end of a name tells most.
fn label(name: &str) -> String {
    match name.chars().count().checked_sub(SHOWN_CHARS) {
        Some(surplus @ 1..) => format!("…{}", name.chars().skip(surplus + 1).collect::<String>()),
        _ => name.to_owned(),
    }
}

pub async fn graph(layouts: &Layouts, nodes: &[Node<'_>], selected: &str) -> Markup {
    let places: HashMap<&str, usize> =
        nodes.iter().enumerate().map(|(place, node)| (&*node.task.name, place)).collect();
    let shape: Shape = nodes
        .iter()
        .map(|node| node.task.after.iter().filter_map(|edge| places.get(&*edge.task).copied()).collect())
        .collect();
    let layout = layouts.of(&shape).await;
    let edges = nodes
        .iter()
        .zip(&layout.corners)
        .flat_map(|(node, corner)| node.task.after.iter().map(move |edge| (node, *corner, edge)));
    let edges = edges.filter_map(|(node, (x, y), edge)| {
        let (left, top) = *layout.corners.get(*places.get(&*edge.task)?)?;
        let (from, bend) = (left + NODE_WIDTH, ((x - left - NODE_WIDTH) / 2.0).max(40.0).min((x - left).abs() / 3.0));
        let (top, y) = (top + NODE_HEIGHT / 2.0, y + NODE_HEIGHT / 2.0);
        let path = format!("M{from:.0} {top:.0}C{:.0} {top:.0} {:.0} {y:.0} {x:.0} {y:.0}", from + bend, x - bend);
        Some((
            path,
            edge.ignore_failure || edge.data == Some(false),
            edge.task == selected || node.task.name == selected,
        ))
    });
    html! {
        div.canvas {
            svg #picture tabindex="0" role="group" aria-label="The graph. Arrow keys move it, plus and minus zoom, and 0 fits it." {
                g #view { g #scene data-live data-width=(layout.width) data-height=(layout.height) {
                    @for (path, is_loose, is_near) in edges.take(MAX_EDGES) { path.edge.loose[is_loose].near[is_near] d=(path) {} }
                    @for (node, (x, y)) in nodes.iter().zip(&layout.corners) {
                        @let Look { class, sign, word } = node.look;
                        a class={"node " (class) @if node.task.name == selected { " selected" }} href=(node.link) data-task=(node.task.name) {
                            title { (node.task.name) ": " (word) @if !node.note.is_empty() { "; " (node.note) } }
                            g transform=(format!("translate({x:.0} {y:.0})")) {
                                rect width=(NODE_WIDTH) height=(NODE_HEIGHT) rx="7" {}
                                text.sign x="18" y="26" { (sign) }
                                text.label x="34" y="17" { (label(&node.task.name)) }
                                text.state x="34" y="32" { (word) }
                            }
                        }
                    }
                } }
            }
            div.zoom {
                button type="button" data-zoom="1.4" aria-label="Zoom in" { "+" }
                button type="button" data-zoom="0.7" aria-label="Zoom out" { "−" }
                button type="button" data-zoom="0" { "Fit" }
            }
        }
    }
}
