//! One run: each step's result, and the output as it comes.

use axum::body::{Body, Bytes};
use futures::StreamExt;
use maud::{Html, html};
use quoron_proto::v1::{ReadOutputRequest, ReadOutputResponse, Run, RunState, StepResult, Task};
use quoron_schedule::Zone;

use crate::fields::link;
use crate::response::{Page, typed};
use crate::visit::Visit;
use crate::widgets::{badge, length, prose, table, time, took};

const SHOWN_RESULTS: usize = 100;
const SHOWN_CHARS: usize = 70;

pub fn details(visit: &Visit, task: &Task, run: Option<&Run>, zone: &Zone) -> Html {
    html! {
        section.card {
            div #run data-live {
                @if let Some(run) = run {
                    div.heading {
                        h2 { "Run " (run.number) } (badge(run.state())) span.muted { "for " } (time(run.scheduled_time, zone))
                        @if visit.may_operate() { (controls(visit, run)) }
                    }
                    @if !run.message.is_empty() { p.line { (prose(&run.message)) } }
                    @let results = &run.steps[run.steps.len().saturating_sub(SHOWN_RESULTS)..];
                    (table(&["Step", "Does", "State", "Took", "Agent", "Result"], results, "No step has started.", |result| row(task, result)))
                    @if run.attempts > 0 {
                        // A retry of the run changes the address, which makes the script read the output again.
                        @let address = link("output", &[("name", &run.task), ("run", &run.number.to_string()), ("attempt", &run.attempts.to_string())]);
                        h2 { "Output" a #output-source.more href=(address) { "As plain text" } }
                    }
                } @else {
                    h2 { "Last run" } p.empty { "There is no run to show." }
                }
            }
            pre #output tabindex="0" aria-label="Output" hidden {}
        }
    }
}

fn controls(visit: &Visit, run: &Run) -> Html {
    let button = match run.state() {
        RunState::Queued | RunState::Running | RunState::Unknown => {
            html! { button.danger name="action" value="cancel" { "Cancel" } }
        }
        RunState::Succeeded | RunState::Skipped | RunState::Dropped => html! {},
        _ => html! { button name="action" value="retry" { "Retry" } },
    };
    visit.actions(&[("task", &run.task), ("run", &run.number.to_string())], button)
}

/// What the step is in the task's present definition.
fn purpose(task: &Task, result: &StepResult) -> String {
    let Some(step) = (result.step as usize).checked_sub(1).and_then(|place| task.steps.get(place)) else {
        return String::new();
    };
    let (command, url) = (step.exec.join(" "), step.http.as_ref().map_or_default(|http| http.url.clone()));
    let texts = if result.cleanup {
        vec![&step.on_stop]
    } else {
        vec![&step.name, &step.shell, &step.sql, &step.handler, &command, &url]
    };
    let text = texts.into_iter().flat_map(|text| text.lines()).find(|line| !line.trim().is_empty()).unwrap_or_default();
    text.chars().take(SHOWN_CHARS).chain(text.chars().nth(SHOWN_CHARS).map(|_| '…')).collect()
}

fn row(task: &Task, result: &StepResult) -> Html {
    html! {
        td { (result.step) @if result.cleanup { span.muted { " clean-up" } } @else if result.attempt > 1 { span.muted { " attempt " (result.attempt) } } }
        td.text { code { (purpose(task, result)) } }
        td { (badge(result.state())) }
        td { (took(result.start_time, result.end_time).map_or_default(length)) }
        td { (result.agent) }
        td.text {
            (result.error)
            @if result.http_status != 0 && result.error.is_empty() { "HTTP " (result.http_status) }
            @if let Some(changes) = result.changes { " " (changes) " changed" }
            @if !result.diagnosis.is_empty() { pre { (result.diagnosis) } }
        }
    }
}

/// Streams until the run ends. If it breaks, the script starts it again.
pub async fn output(visit: Visit) -> Page {
    let request = ReadOutputRequest {
        task: visit.query.word("name"),
        number: visit.query.get("run").parse().unwrap_or(0),
        follow: true,
    };
    let mut execution = 0;
    let mut text = move |piece: ReadOutputResponse| {
        let mut text = Vec::new();
        if std::mem::replace(&mut execution, piece.execution) != piece.execution {
            let what = if piece.cleanup { "clean-up after step" } else { "step" };
            text.extend(format!("── {what} {}, attempt {}\n", piece.step, piece.attempt).bytes());
        }
        if !piece.note.is_empty() {
            text.extend(format!("── {}\n", piece.note).bytes());
        }
        Bytes::from([text, piece.data.to_vec()].concat())
    };
    let pieces = visit.runs().read_output(request).await?.into_inner();
    Ok(typed("text/plain", Body::from_stream(pieces.map(move |piece| piece.map(&mut text)))))
}
