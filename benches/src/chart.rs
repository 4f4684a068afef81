//! How far each figure is from its goal and its peer, as an SVG drawn from the JSON report.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// All three have a contrast of over 3.5 to 1 with white and with near black, so the chart needs no background.
const INK: &str = "#777f89";
const MET: &str = "#2b8a9e";
const MISSED: &str = "#d1611f";

const WIDTH: usize = 920;
const TOP: usize = 74;
const ROW_HEIGHT: usize = 21;
const FIGURE_END: usize = 520;
const MIDDLE: f64 = 720.0;
/// The axis goes from 2⁻⁴ to 2⁴.
const DOUBLINGS: i32 = 4;
const DOUBLING_WIDTH: f64 = 44.0;
/// Of a workload with more goals than this, only the worst row for each goal is drawn.
const MOST_ROWS: usize = 10;

struct Bar {
    workload: String,
    title: String,
    figure: String,
    rule: String,
    /// Above 1 is better.
    to_goal: f64,
    to_peer: Option<f64>,
}

pub fn draw(reports: &[Value]) -> Result<String> {
    let mut bars = Vec::new();
    for report in reports {
        bars.extend(report["workloads"].as_array().context("this is not what --json prints")?.iter().flat_map(bars_of));
    }
    ensure!(!bars.is_empty(), "no figure has a goal");
    let (bottom, height) = (TOP + bars.len() * ROW_HEIGHT, TOP + bars.len() * ROW_HEIGHT + 8);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#
        ),
        format!(r#" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">"#),
        "<title>Quoron's figures against their goals and peers</title>".to_owned(),
        r#"<text x="8" y="22" font-size="15" font-weight="600">Against the goal and the best peer</text>"#.to_owned(),
        format!(
            r#"<text x="8" y="42"><tspan fill="{MET}">■ goal met</tspan><tspan dx="14" fill="{MISSED}">■ goal missed</tspan>"#
        ),
        r#"<tspan dx="14">○ against the best peer</tspan></text>"#.to_owned(),
        format!(r#"<text x="{MIDDLE}" y="42" dx="-12" text-anchor="end">← times worse</text>"#),
        format!(r#"<text x="{MIDDLE}" y="42" dx="12">times better →</text>"#),
    ];
    for doubling in -DOUBLINGS..=DOUBLINGS {
        let (x, opacity) = (place(2f64.powi(doubling)), if doubling == 0 { 1.0 } else { 0.25 });
        let more = if doubling.abs() == DOUBLINGS { "+" } else { "" };
        parts.push(format!(r#"<path d="M{x} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#));
        parts.push(format!(
            r#"<text x="{x}" y="{TOP}" dy="-7" text-anchor="middle">{}{more}</text>"#,
            1 << doubling.abs()
        ));
    }
    for (row, bar) in bars.iter().enumerate() {
        parts.push(format!(r#"<g transform="translate(0 {})">"#, TOP + row * ROW_HEIGHT));
        if row == 0 || bars[row - 1].workload != bar.workload {
            parts.push(format!(r#"<path d="M8 0H{}" stroke="{INK}" opacity="0.25"/>"#, WIDTH - 8));
            parts.push(format!(r#"<text x="8" y="15" font-weight="600">{}</text>"#, escape(&bar.workload)));
        }
        parts.push(row_of(bar) + "</g>");
    }
    Ok(parts.join("\n") + "\n</svg>\n")
}

fn row_of(bar: &Bar) -> String {
    let (end, colour) = (place(bar.to_goal), if bar.to_goal >= 1.0 { MET } else { MISSED });
    let (left, width) = (end.min(MIDDLE), (end - MIDDLE).abs().max(2.0));
    let peer = bar
        .to_peer
        .map(place)
        .map(|x| format!(r#"<circle cx="{x:.1}" cy="10.5" r="7" fill="none" stroke="{INK}" stroke-width="2"/>"#));
    format!(
        r#"<text x="84" y="15">{}</text><text x="{FIGURE_END}" y="15" text-anchor="end">{}</text><rect x="{left:.1}" y="6" width="{width:.1}" height="9" fill="{colour}"/>{}"#,
        escape(&bar.title),
        escape(&bar.figure),
        peer.unwrap_or_default()
    )
}

fn bars_of(workload: &Value) -> Vec<Bar> {
    let bar = |metric: &Value| {
        let (goal, series) = (&metric["goal"], metric["series"].as_array()?);
        let ours = series.iter().find(|series| series["role"] == "ours")?["median"].as_f64()?;
        let rule = goal["rule"].as_str()?;
        let better = |ratio: f64| if rule.starts_with("at least") { ratio } else { ratio.recip() };
        Some(Bar {
            workload: workload["name"].as_str()?.to_owned(),
            title: metric["title"].as_str()?.to_owned(),
            figure: format!("{} {}", crate::report::number(ours), metric["unit"].as_str()?),
            rule: rule.to_owned(),
            to_goal: better(goal["ratio_to_goal"].as_f64()?),
            to_peer: goal["ratio_to_peer"].as_f64().map(better),
        })
    };
    let mut bars: Vec<_> = workload["metrics"].as_array().into_iter().flatten().filter_map(bar).collect();
    if bars.len() > MOST_ROWS {
        bars.sort_by(|one, other| one.rule.cmp(&other.rule).then(one.to_goal.total_cmp(&other.to_goal)));
        bars.dedup_by(|one, other| one.rule == other.rule);
        bars.iter_mut().for_each(|bar| bar.title.insert_str(0, "worst: "));
    }
    bars
}

fn place(ratio: f64) -> f64 {
    MIDDLE + DOUBLING_WIDTH * ratio.log2().clamp((-DOUBLINGS).into(), DOUBLINGS.into())
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figures::{Bound, Figures, Goal, Metric, Subject};
    use crate::workloads::WORKLOADS;

    #[test]
    fn better_is_always_to_the_right() {
        let mut figures = Figures::default();
        for (title, goal) in
            [("time", Goal::AtMost(Bound::TimesPeer(0.5))), ("rate", Goal::AtLeast(Bound::TimesPeer(2.0)))]
        {
            figures.record(Metric { title, unit: "", goal }, Subject::Quoron, 1.0);
            figures.record(Metric { title, unit: "", goal }, Subject::Peer("peer"), 4.0);
        }
        let bars = bars_of(&crate::report::json(&WORKLOADS[0], &figures));
        let ratios: Vec<_> = bars.iter().map(|bar| (bar.to_goal, bar.to_peer)).collect();
        assert_eq!(ratios, [(2.0, Some(4.0)), (0.125, Some(0.25))]);
    }
}
