//! A graph as text. A task's name has no character that DOT or Mermaid would read as syntax inside quotes.

use std::fmt::Write;

use quoron_proto::v1::{Parent, RunState, Task};

use super::Edges;
use crate::cli::print::{self, Table};
use crate::cli::tasks::activity;

/// Deeper levels are not indented further, or a long chain would fill the square of its length.
const MAX_INDENT: usize = 16;

fn state(task: &Task) -> String {
    let status = task.status.as_deref().cloned().unwrap_or_default();
    activity(task, &status).unwrap_or_else(|| match status.last_state() {
        _ if !status.waiting.is_empty() => "waiting".to_owned(),
        RunState::Unspecified => "not run yet".to_owned(),
        last => print::words(last),
    })
}

/// A task with several parents is drawn in full under the last of them, and only named under the others.
pub fn tree(edges: &Edges) -> String {
    let mut table = Table::new(&["TASK", "STATE", "NOTE"]);
    let mut unseen: Vec<usize> = edges.parents.iter().map(Vec::len).collect();
    let roots = (0..edges.tasks.len()).rev().filter(|place| edges.parents[*place].is_empty());
    let mut stack: Vec<(usize, String, &str)> = roots.map(|place| (place, String::new(), "")).collect();
    while let Some((place, indent, branch)) = stack.pop() {
        let task = &edges.tasks[place];
        unseen[place] = unseen[place].saturating_sub(1);
        if unseen[place] > 0 {
            table.row(&[format!("{indent}{branch}{} ↓", task.name), String::new(), String::new()]);
            continue;
        }
        let waiting = task.status.as_ref().map(|status| status.waiting.clone()).filter(|text| !text.is_empty());
        table.row(&[
            format!("{indent}{branch}{}", task.name),
            state(task),
            waiting.unwrap_or_else(|| task.schedule.clone()),
        ]);
        let indent = match branch {
            _ if indent.chars().count() >= 3 * MAX_INDENT => indent,
            "├─ " => indent + "│  ",
            "└─ " => indent + "   ",
            _ => indent,
        };
        let children = edges.children[place].iter().rev().enumerate();
        stack.extend(
            children.map(|(from_end, child)| (*child, indent.clone(), if from_end == 0 { "└─ " } else { "├─ " })),
        );
    }
    table.to_string()
}

/// Parent, child and what is special about the edge.
fn arrows<'a>(edges: &'a Edges) -> impl Iterator<Item = (usize, usize, String)> + 'a {
    edges.tasks.iter().enumerate().flat_map(move |(child, task)| {
        // The parents are in the order of `after`, less those that are not shown.
        let mut after = task.after.iter();
        edges.parents[child].iter().filter_map(move |parent| {
            let Parent { ignore_failure, data, .. } = after.find(|edge| edge.task == edges.tasks[*parent].name)?;
            let notes = [ignore_failure.then_some("ignore failure"), (*data == Some(false)).then_some("order only")];
            Some((*parent, child, notes.into_iter().flatten().collect::<Vec<_>>().join(", ")))
        })
    })
}

pub fn dot(edges: &Edges) -> String {
    let mut text = "digraph quoron {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
    for task in edges.tasks {
        let _ = writeln!(text, "  \"{0}\" [label=\"{0}\\n{1}\"];", task.name, state(task));
    }
    for (parent, child, note) in arrows(edges) {
        let style = if note.is_empty() { note } else { format!(" [style=dashed, label=\"{note}\"]") };
        let _ = writeln!(text, "  \"{}\" -> \"{}\"{style};", edges.tasks[parent].name, edges.tasks[child].name);
    }
    text + "}\n"
}

/// Nodes go by number, as a name such as `end` is a keyword there.
pub fn mermaid(edges: &Edges) -> String {
    let mut text = "flowchart LR\n".to_owned();
    for (place, task) in edges.tasks.iter().enumerate() {
        let _ = writeln!(text, "  t{place}[\"{}<br>{}\"]", task.name, state(task));
    }
    for (parent, child, note) in arrows(edges) {
        let arrow = if note.is_empty() { "-->".to_owned() } else { format!("-.->|\"{note}\"|") };
        let _ = writeln!(text, "  t{parent} {arrow} t{child}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(after: &[(&str, &[&str])]) -> Vec<Task> {
        let parent = |task: &&str| Parent { task: (*task).into(), ignore_failure: *task == "b", data: None };
        after
            .iter()
            .map(|(name, parents)| Task {
                name: (*name).into(),
                after: parents.iter().map(parent).collect(),
                ..Task::default()
            })
            .collect()
    }

    #[test]
    fn a_join_is_drawn_in_full_under_its_last_parent() {
        let tasks = tasks(&[("a", &[]), ("b", &["a"]), ("c", &["a"]), ("d", &["b", "c"]), ("e", &["d"])]);
        let edges = Edges::new(&tasks);
        let drawn = tree(&edges).replace("not run yet", "");
        let lines: Vec<&str> = drawn.lines().skip(1).map(str::trim_end).collect();
        assert_eq!(lines, ["a", "├─ b", "│  └─ d ↓", "└─ c", "   └─ d", "      └─ e"]);
        assert!(dot(&edges).contains("\"b\" -> \"d\" [style=dashed, label=\"ignore failure\"];"));
        assert!(mermaid(&edges).contains("t2 --> t3"));
    }

    #[test]
    fn a_long_chain_takes_room_in_proportion_to_its_length() {
        let after = |n: usize| Parent { task: format!("t{}", n - 1), ..Parent::default() };
        let tasks: Vec<Task> =
            (1..=5000).map(|n| Task { name: format!("t{n}"), after: vec![after(n)], ..Task::default() }).collect();
        assert!(tree(&Edges::new(&tasks)).len() < 5000 * 100);
    }
}
