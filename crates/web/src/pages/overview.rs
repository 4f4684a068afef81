//! What runs, waits, has failed and is due; advice; servers and agents.

use maud::{Html, html};
use quoron_proto::v1::{
    Agent, AgentState, CheckTasksRequest, CheckTasksResponse, Cluster, Finding, FindingKind, GetClusterRequest,
    GetOverviewRequest, ListAgentsRequest, ListPoolsRequest, Overview, RunState,
};

use crate::fields::link;
use crate::response::Page;
use crate::visit::Visit;
use crate::widgets::{
    Look, badge, budget, count, length, prose, run_name, status, strip, table, task_name, took, utc, words,
};

const SHOWN_ROWS: usize = 8;
const CHECKED_TASKS: i32 = 500;

pub async fn overview(visit: Visit) -> Page {
    let check = CheckTasksRequest { page_size: CHECKED_TASKS, ..Default::default() };
    let (work, cluster, agents, pools, advice) = tokio::try_join!(
        async { visit.overview().get_overview(GetOverviewRequest {}).await },
        async { visit.cluster().get_cluster(GetClusterRequest {}).await },
        async { visit.agents().list_agents(ListAgentsRequest::default()).await },
        async { visit.tasks().list_pools(ListPoolsRequest {}).await },
        async { visit.insights().check_tasks(check).await },
    )?;
    let (work, cluster, pools) = (work.into_inner(), cluster.into_inner(), pools.into_inner().pools);
    let content = html! {
        div #overview data-live {
            div.heading {
                h1 { "Overview" }
                @if cluster.paused { span.badge.stopped { "‖ The cluster is paused" } }
                @if visit.may_operate() && visit.prefix().is_empty() {
                    (visit.actions(&[], html! {
                        @if cluster.paused { button.primary name="action" value="resume" { "Resume" } }
                        @else { button name="action" value="pause" data-confirm="Stop all new starts in the cluster?" { "Pause all" } }
                    }))
                }
            }
            (totals(&work, &cluster))
            @if cluster.tasks == 0 { (welcome(&visit)) }
            div.columns { (runs(&work)) (tasks(&work)) }
            section.card { h2 { "Advice" } (findings(advice.get_ref())) }
            div.columns {
                section.card {
                    h2 { "Servers" } (servers(&cluster))
                    @if !pools.is_empty() { h2 { "Pools" } @for pool in pools.iter().take(50) { (budget(pool)) } }
                }
                section.card { h2 { "Agents" } (agent_table(&agents.get_ref().agents)) }
            }
        }
    };
    visit.page("Overview", "Overview", content)
}

fn totals(work: &Overview, cluster: &Cluster) -> Html {
    let totals = [
        ("running", "Running", cluster.running, "running"),
        ("waiting", "Waiting", cluster.queued, "waiting"),
        ("failed", "Failing", work.failing_count, "failing"),
        ("idle", "Tasks", cluster.tasks, ""),
    ];
    html! { div.totals {
        @for (class, title, number, condition) in totals {
            a class={"total " (if number > 0 { class } else { "idle" })} href=(link("tasks", &[("state", condition)])) { strong { (number) } (title) }
        }
    } }
}

fn welcome(visit: &Visit) -> Html {
    html! { section.card {
        h2 { "No tasks yet" }
        p { "Apply a file with " code { "quoron apply -f tasks.yaml" } @if visit.may_define() { ", or " a href="/console/edit" { "create a task here" } } "." }
    } }
}

fn card<T>(title: &str, condition: &str, items: &[T], list: impl Fn(&[T]) -> Html) -> Html {
    html! { section.card {
        h2 { (title) @if items.len() > SHOWN_ROWS { a.more href=(link("tasks", &[("state", condition)])) { "Show all" } } }
        (list(&items[..items.len().min(SHOWN_ROWS)]))
    } }
}

fn runs(work: &Overview) -> Html {
    html! {
        (card("Running", "running", &work.running, |runs| table(&["Run", "Agent", "For", "State"], runs, "Nothing is running.", |run| html! {
            td { (run_name(run)) } td { (run.agent) } td { (took(run.start_time, None).map_or_default(length)) } td { (badge(run.state())) }
        })))
        (card("Waiting", "waiting", &work.waiting, |runs| table(&["Run", "Why"], runs, "Nothing is waiting.", |run| html! {
            td { (run_name(run)) } td.text { (prose(&run.message)) }
        })))
    }
}

fn tasks(work: &Overview) -> Html {
    // Causes come before their consequences.
    let mut failing: Vec<_> = work.failing.iter().collect();
    failing.sort_by_key(|task| status(task).last_state() == RunState::UpstreamFailed);
    html! {
        (card("Failing", "failing", &failing, |tasks| table(&["Task", "State", "Recent runs"], tasks, "Nothing has failed.", |task| html! {
            td { (task_name(&task.name)) } td { (badge(*task)) } td { (strip(status(task).recent_states())) }
        })))
        (card("Due next", "", &work.due, |tasks| table(&["Task", "At", "In"], tasks, "Nothing is scheduled.", |task| {
            let due = status(task).next_fire_time;
            html! { td { (task_name(&task.name)) } td { (utc(due)) } td { (took(due, None).map_or_default(|since| length(-since))) } }
        })))
    }
}

fn findings(advice: &CheckTasksResponse) -> Html {
    let (untimed, others): (Vec<&Finding>, Vec<&Finding>) =
        advice.findings.iter().partition(|finding| finding.kind() == FindingKind::NoTimeout);
    let empty = if untimed.is_empty() { "Nothing to advise." } else { "Nothing is going wrong." };
    html! {
        (table(&["Task", "About", "Advice"], &others[..others.len().min(SHOWN_ROWS)], empty, |finding| html! {
            td { (task_name(&finding.task)) } td { (words(finding.kind())) } td.text { (prose(&finding.message)) }
        }))
        @if let Some(first) = untimed.first() {
            p.note { (count(untimed.len(), "task")) " without a timeout, such as " (task_name(&first.task)) ": nothing would stop a run that hangs." }
        }
        @if others.len() > SHOWN_ROWS || !advice.next_page_token.is_empty() { p.note { code { "quoron check" } " has the rest." } }
    }
}

fn health(is_well: bool, word: &'static str) -> Html {
    badge(Look { word, ..if is_well { RunState::Succeeded } else { RunState::Failed }.into() })
}

fn servers(cluster: &Cluster) -> Html {
    table(&["Name", "Address", "Role", "Health"], &cluster.servers, "", |server| {
        let role = if server.name == cluster.leader {
            "leader"
        } else if server.voter {
            "follower"
        } else {
            "learner"
        };
        html! { td { (server.name) } td { (server.address) } td { (role) } td { (health(server.reachable, if server.reachable { "up" } else { "down" })) } }
    })
}

fn agent_table(agents: &[Agent]) -> Html {
    table(&["Name", "State", "Runs", "In use"], agents, "No agent is attached, so nothing can run.", |agent| {
        let word = match agent.state() {
            AgentState::Alive if agent.drained => "drained",
            AgentState::Alive => "alive",
            AgentState::Stopping => "stopping",
            _ => "silent",
        };
        html! { td { (agent.name) } td { (health(word == "alive", word)) } td { (agent.running) } td { @for resource in &agent.resources { (budget(resource)) } } }
    })
}
