//! A day's runs along a time axis, by agent.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use maud::{Html, html};
use quoron_proto::time::date_time;
use quoron_proto::v1::{Run, RunState};

use crate::fields::run_link;
use crate::widgets::{Look, length};

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 130.0;
const RIGHT: f64 = 44.0;
const AXIS: f64 = 26.0;
const LANE: f64 = 11.0;
const AGENT_GAP: f64 = 14.0;
const TICKS: i32 = 6;
/// Further runs at once share the last lane.
const MAX_LANES: usize = 40;
const MAX_BARS: usize = 4000;

struct Bar<'a> {
    task: &'a str,
    run: &'a Run,
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    lane: usize,
}

pub fn timeline<'a>(runs: impl Iterator<Item = (&'a str, &'a Run)>) -> Html {
    let bar = |(task, run): (&'a str, &'a Run)| {
        Some(Bar { task, run, start: date_time(run.start_time?)?, end: date_time(run.end_time?)?, lane: 0 })
    };
    let mut bars: Vec<Bar> = runs.filter_map(bar).collect();
    bars.sort_by_key(|bar| bar.start);
    bars.drain(..bars.len().saturating_sub(MAX_BARS));
    let (Some(first), Some(last)) = (bars.first().map(|bar| bar.start), bars.iter().map(|bar| bar.end).max()) else {
        return html! { p.empty { "The journals have no ended run of that day." } };
    };
    let whole = (last - first).max(chrono::TimeDelta::seconds(1));
    let x =
        |time: DateTime<Utc>| LEFT + (WIDTH - LEFT - RIGHT) * (time - first).as_seconds_f64() / whole.as_seconds_f64();

    // For each agent, when each of its lanes is free again.
    let mut lanes: BTreeMap<&str, Vec<DateTime<Utc>>> = BTreeMap::new();
    for bar in &mut bars {
        let ends = lanes.entry(&bar.run.agent).or_default();
        bar.lane = ends.iter().position(|end| *end <= bar.start).unwrap_or(ends.len().min(MAX_LANES - 1));
        ends.resize(ends.len().max(bar.lane + 1), bar.end);
        ends[bar.lane] = bar.end;
    }
    // What went wrong is drawn last, so that its neighbours do not cover it.
    bars.sort_by_key(|bar| bar.run.state() != RunState::Succeeded);
    let mut height = AXIS + AGENT_GAP / 2.0;
    let mut top_of = |lanes: usize| {
        let top = height;
        height += lanes as f64 * LANE + AGENT_GAP;
        top
    };
    let tops: BTreeMap<&str, f64> = lanes.iter().map(|(agent, ends)| (*agent, top_of(ends.len()))).collect();
    html! {
        svg.chart.timeline viewBox=(format!("0 0 {WIDTH} {height}")) role="group" aria-label="Runs by agent" {
            text x="0" y="14" { "UTC" }
            @for time in (0..=TICKS).map(|tick| first + whole * tick / TICKS) {
                line.grid x1=(x(time)) x2=(x(time)) y1=(AXIS - 6.0) y2=(height) {}
                text.middle x=(x(time)) y="14" { (time.format("%H:%M:%S")) }
            }
            @for (agent, top) in &tops {
                line.grid x1="0" x2=(WIDTH) y1=(top - AGENT_GAP / 2.0) y2=(top - AGENT_GAP / 2.0) {}
                text.strong x="0" y=(top + 10.0) { (agent.chars().take(18).collect::<String>()) }
            }
            @for Bar { task, run, start, end, lane } in &bars {
                @let (look, is_marked) = (Look::from(run.state()), run.state() != RunState::Succeeded);
                a href=(run_link(task, run.number)) tabindex="-1" {
                    title { (task) "." (run.number) ": " (look.word) ", " (length(*end - *start)) }
                    rect class=(look.class) x=(format!("{:.1}", x(*start))) y=(tops[&*run.agent] + *lane as f64 * LANE)
                        width=(format!("{:.1}", (x(*end) - x(*start) - 1.0).max(if is_marked { LANE } else { 2.0 }))) height=(LANE - 3.0) rx="2" {}
                    @if is_marked {
                        text.mark.middle x=(format!("{:.1}", x(*start) + LANE / 2.0)) y=(tops[&*run.agent] + (*lane + 1) as f64 * LANE - 4.0) { (look.sign) }
                    }
                }
            }
        }
    }
}
