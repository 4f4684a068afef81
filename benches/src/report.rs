//! Figures as a table or as JSON.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::figures::{Bound, Figures, Goal, Row, Series, Subject, Verdict};
use crate::workloads::Workload;

pub fn table(workload: &Workload, figures: &Figures, took: Duration) -> String {
    let mut lines = vec![format!("{}: {} (checks held; took {took:.0?})", workload.name, workload.title)];
    for row in &figures.rows {
        let heading = format!("{}, {}", row.metric.title, row.metric.unit);
        lines.push(format!("  {heading:<52}{:>9}{:>9}{:>9}{:>9}", "median", "least", "most", "samples"));
        lines.extend(row.series.iter().map(series_line));
        lines.extend(row.verdict().map(|verdict| goal_line(row, &verdict)));
    }
    lines.join("\n") + "\n"
}

fn series_line(series: &Series) -> String {
    let (role, name) = describe(series.subject);
    let (least, most) = series.range();
    let [median, least, most] = [series.median(), least, most].map(number);
    format!("    {role:<6}{name:<44}{median:>9}{least:>9}{most:>9}{:>9}", series.samples.len())
}

fn goal_line(row: &Row, verdict: &Verdict) -> String {
    let to_peer = verdict.ratio_to_peer.map(|ratio| format!(", {ratio:.2} × the peer")).unwrap_or_default();
    format!(
        "    goal  {:<44}{:>9}   {}: Quoron is at {:.2} × the goal{to_peer}",
        rule(row.metric.goal),
        number(verdict.goal),
        if verdict.met { "met" } else { "MISSED" },
        verdict.ratio_to_goal,
    )
}

pub fn json(workload: &Workload, outcome: Result<Figures>) -> Value {
    let mut value = json!({"name": workload.name, "title": workload.title});
    match outcome {
        Ok(figures) => value["metrics"] = figures.rows.iter().map(row_json).collect(),
        Err(error) => value["error"] = format!("{error:#}").into(),
    }
    value
}

fn row_json(row: &Row) -> Value {
    let series = row.series.iter().map(|series| {
        let ((role, name), (least, most)) = (describe(series.subject), series.range());
        json!({
            "role": role, "name": name,
            "median": series.median(), "least": least, "most": most, "samples": series.samples,
        })
    });
    let goal = row.verdict().map(|Verdict { goal, ratio_to_goal, ratio_to_peer, met }| {
        json!({
            "rule": rule(row.metric.goal), "value": goal,
            "ratio_to_goal": ratio_to_goal, "ratio_to_peer": ratio_to_peer, "met": met,
        })
    });
    json!({"title": row.metric.title, "unit": row.metric.unit, "series": series.collect::<Value>(), "goal": goal})
}

fn describe(subject: Subject) -> (&'static str, &'static str) {
    match subject {
        Subject::Quoron => ("ours", "Quoron"),
        Subject::Peer(name) => ("peer", name),
        Subject::Floor(name) => ("floor", name),
    }
}

fn rule(goal: Goal) -> String {
    let (words, bound) = match goal {
        Goal::AtMost(bound) => ("at most", bound),
        Goal::AtLeast(bound) => ("at least", bound),
        Goal::None => return "none".to_owned(),
    };
    match bound {
        Bound::Fixed(value) => format!("{words} {value}"),
        Bound::TimesPeer(factor) => format!("{words} {factor} × the best peer"),
        Bound::PlusPeer(margin) => format!("{words} the best peer + {margin}"),
    }
}

fn number(value: f64) -> String {
    if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") }
}
