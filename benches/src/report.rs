//! Figures as a table or as JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::figures::{Bound, Figures, Goal, Metric, Row, Series, Subject, Verdict, entry};
use crate::jobs::greatest;
use crate::workloads::Workload;

/// Parts a title into the row and the column of a grid.
pub const COLUMN_MARK: &str = " @ ";

pub fn table(workload: &Workload, figures: &Figures, took: Duration) -> String {
    let checks = if figures.failures.is_empty() { "checks held" } else { "FAILED" };
    let mut lines = vec![format!("{}: {} ({checks}; took {took:.0?})", workload.name, workload.title)];
    lines.extend(figures.failures.iter().map(|failure| format!("  FAILED: {failure}")));
    lines.extend(grid(&figures.rows));
    for row in figures.rows.iter().filter(|row| !row.metric.title.contains(COLUMN_MARK)) {
        let heading = format!("{}, {}", row.metric.title, row.metric.unit);
        lines.push(format!("  {heading:<52}{:>9}{:>9}{:>9}{:>9}", "median", "least", "most", "samples"));
        lines.extend(row.series.iter().map(series_line));
        lines.extend(row.verdict().map(|verdict| goal_line(row, &verdict)));
    }
    lines.join("\n") + "\n"
}

/// The medians of the rows that have a column, in lines: those with a miss first, the worst at the top.
fn grid(rows: &[Row]) -> Vec<String> {
    let (mut columns, mut lines) = (Vec::new(), Vec::<(&str, Vec<_>)>::new());
    for row in rows {
        let Some((title, column)) = row.metric.title.split_once(COLUMN_MARK) else { continue };
        entry(&mut columns, |known| *known == column, column);
        entry(&mut lines, |(known, _)| *known == title, (title, Vec::new())).1.push((column, row));
    }
    let miss = |row: &Row| row.verdict().filter(|verdict| !verdict.met).map(|verdict| verdict.ratio_to_goal);
    let worst = |cells: &[(&str, &Row)]| greatest(cells.iter().filter_map(|(_, row)| miss(row)));
    lines.sort_by(|(_, one), (_, other)| worst(other).total_cmp(&worst(one)));
    let line = |(title, cells): &(&str, Vec<(&str, &Row)>)| {
        let cell = |column| {
            let row = cells.iter().find(|(known, _)| known == column).map(|(_, row)| row);
            let figure = row.map_or_default(|row| number(row.series[0].median()));
            format!("{figure:>15}{}", if row.is_some_and(|row| miss(row).is_some()) { '!' } else { ' ' })
        };
        let Metric { unit, goal, .. } = cells[0].1.metric;
        format!("  {:<52}{}  {}", format!("{title}, {unit}"), columns.iter().map(cell).collect::<String>(), rule(goal))
    };
    let heads: String = columns.iter().map(|column| format!("{column:>15} ")).collect();
    let heading = (!lines.is_empty()).then(|| format!("  {:<52}{heads}  goal", "! marks a miss"));
    heading.into_iter().chain(lines.iter().map(line)).collect()
}

fn series_line(series: &Series) -> String {
    let (role, name) = describe(series.subject);
    let (least, most) = series.range();
    let [median, least, most] = [series.median(), least, most].map(number);
    format!("    {role:<6}{name:<44}{median:>9}{least:>9}{most:>9}{:>9}", series.samples.len())
}

fn goal_line(row: &Row, verdict: &Verdict) -> String {
    let to_peer = verdict.ratio_to_peer.map_or_default(|ratio| format!(", {ratio:.2} × the peer"));
    format!(
        "    goal  {:<44}{:>9}   {}: Quoron is at {:.2} × the goal{to_peer}",
        rule(row.metric.goal),
        number(verdict.goal),
        if verdict.met { "met" } else { "MISSED" },
        verdict.ratio_to_goal,
    )
}

pub fn json(workload: &Workload, figures: &Figures) -> Value {
    let metrics: Value = figures.rows.iter().map(row_json).collect();
    json!({"name": workload.name, "title": workload.title, "failures": figures.failures, "metrics": metrics})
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

pub fn number(value: f64) -> String {
    if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") }
}
