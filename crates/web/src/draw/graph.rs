//! Tasks and their edges.

use std::collections::HashMap;

use maud::{Html, html};
use quoron_proto::v1::Task;

use super::layout::{Frame, Layouts, NODE_HEIGHT, Shape};
use crate::widgets::Look;

const SHOWN_CHARS: usize = 32;
/// The sign lies before it.
const LABEL_LEFT: f64 = 19.0;
const LABEL_MARGIN: f64 = 6.0;
/// More would only make a grey sheet, and a slow one.
const MAX_EDGES: usize = 5000;
/// A longer edge passes behind other nodes, so it is drawn faintly.
const LONG_EDGE: f64 = 400.0;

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

/// About what a label needs in the style sheet's font. The browser fits the text to exactly this.
fn label_width(label: &str) -> f64 {
    let width = |letter| match letter {
        'i' | 'j' | 'l' | 'I' => 3.0,
        'f' | 'r' | 't' | '/' | '-' => 4.0,
        'm' | 'w' | 'A'..='Z' => 10.0,
        '…' | '\u{2e80}'.. => 13.0,
        _ => 7.0,
    };
    label.chars().map(width).sum()
}

pub async fn graph(layouts: &Layouts, nodes: &[Node<'_>], selected: &str) -> Html {
    let places: HashMap<&str, usize> =
        nodes.iter().enumerate().map(|(place, node)| (&*node.task.name, place)).collect();
    let shape: Shape = nodes
        .iter()
        .map(|node| node.task.after.iter().filter_map(|edge| places.get(&*edge.task).copied()).collect())
        .collect();
    let labels: Vec<String> = nodes.iter().map(|node| label(&node.task.name)).collect();
    let widths = labels.iter().map(|label| LABEL_LEFT + label_width(label) + LABEL_MARGIN).collect();
    let layout = layouts.of(shape, widths).await;
    let edges = nodes
        .iter()
        .zip(&layout.frames)
        .flat_map(|(node, frame)| node.task.after.iter().map(move |edge| (node, *frame, edge)));
    let edges = edges.filter_map(|(node, Frame { x, y, .. }, edge)| {
        let parent = layout.frames.get(*places.get(&*edge.task)?)?;
        let from = parent.x + parent.width;
        let bend = (x - from).abs() / 2.0;
        let (top, y) = (parent.y + NODE_HEIGHT / 2.0, y + NODE_HEIGHT / 2.0);
        let path = format!("M{from:.0} {top:.0}C{:.0} {top:.0} {:.0} {y:.0} {x:.0} {y:.0}", from + bend, x - bend);
        Some((
            path,
            x - from > LONG_EDGE,
            edge.ignore_failure || edge.data == Some(false),
            edge.task == selected || node.task.name == selected,
        ))
    });
    html! {
        div.canvas {
            svg #picture tabindex="0" role="group" aria-label="The graph. Arrow keys move it, plus and minus zoom, and 0 fits it." {
                g #view { g #scene data-live data-width=(layout.width) data-height=(layout.height) {
                    @for (path, is_long, is_loose, is_near) in edges.take(MAX_EDGES) { path.edge.long[is_long].loose[is_loose].near[is_near] d=(path) {} }
                    @for ((node, label), Frame { x, y, width }) in nodes.iter().zip(&labels).zip(&layout.frames) {
                        @let Look { class, sign, word } = node.look;
                        a class={"node " (class) @if node.task.name == selected { " selected" }} href=(node.link) data-task=(node.task.name) {
                            title { (node.task.name) ": " (word) @if !node.note.is_empty() { "; " (node.note) } }
                            g transform=(format!("translate({x:.0} {y:.0})")) {
                                rect width=(width) height=(NODE_HEIGHT) rx="4" {}
                                text.sign x="10" y="13.5" { (sign) }
                                text.label x=(LABEL_LEFT) y="13.5" textLength=(label_width(label)) lengthAdjust="spacingAndGlyphs" { (label) }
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
