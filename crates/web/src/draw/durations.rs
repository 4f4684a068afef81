//! How long a task's runs took, against the time between its fires.

use chrono::TimeDelta;
use maud::{Html, html};
use quoron_proto::v1::Run;

use crate::fields::run_link;
use crate::widgets::{Look, length, run_took};

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 64.0;
const TOP: f64 = 18.0;
/// An interval this many times the longest run would flatten the bars, and is only named.
const FAR_ABOVE: i32 = 8;

/// `runs` are newest first.
pub fn durations(runs: &[Run], interval: Option<TimeDelta>) -> Html {
    let bars: Vec<(&Run, TimeDelta)> = runs.iter().rev().filter_map(|run| Some((run, run_took(run)?))).collect();
    let Some(longest) = bars.iter().map(|(_, took)| *took).max() else {
        return html! { p.empty { "No run has started yet." } };
    };
    let line = interval.filter(|interval| *interval / FAR_ABOVE <= longest);
    let top = longest.max(line.unwrap_or_default()).max(TimeDelta::milliseconds(2));
    let y = |span: TimeDelta| TOP + HEIGHT * (1.0 - span.as_seconds_f64().max(0.0) / top.as_seconds_f64());
    let step = (WIDTH - LEFT) / bars.len().max(12) as f64;
    html! {
        svg.chart viewBox=(format!("0 0 {WIDTH} {}", TOP + HEIGHT + 20.0)) role="group" aria-label="Durations of the runs, oldest first" {
            @for mark in [TimeDelta::zero(), top / 2, top] {
                line.grid x1=(LEFT) x2=(WIDTH) y1=(y(mark)) y2=(y(mark)) {}
                text.end x=(LEFT - 8.0) y=(y(mark) + 4.0) { (length(mark)) }
            }
            @for (place, (run, took)) in bars.iter().enumerate() {
                @let (look, height) = (Look::from(run.state()), (TOP + HEIGHT - y(*took)).max(2.0));
                a href=(run_link(&run.task, run.number)) tabindex="-1" {
                    title { "Run " (run.number) ": " (look.word) ", " (length(*took)) }
                    rect class=(look.class) x=(LEFT + (place as f64 + 0.15) * step) y=(TOP + HEIGHT - height) width=(0.7 * step) height=(height) rx="2" {}
                    text class={"middle sign " (look.class)} x=(LEFT + (place as f64 + 0.5) * step) y=(TOP + HEIGHT + 15.0) { (look.sign) }
                }
            }
            @if let Some(interval) = interval {
                @if line.is_some() { line.limit x1=(LEFT) x2=(WIDTH) y1=(y(interval)) y2=(y(interval)) {} }
                text.end x=(WIDTH) y=(y(interval.min(top)) - 5.0) {
                    "fires every " (length(interval)) @if line.is_none() { ", far above" }
                }
            }
        }
    }
}
