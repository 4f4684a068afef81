//! Working in the web console, in a real browser.

use quoron_proto::v1::RunState;
use quoron_tests::{Browser, Cluster, SECRET, run, wait_for};
use serde_json::json;

use crate::support::*;

const LOAD: &str = "équipe/読込";
const MARKUP: &str = "</textarea></pre><img id=planted src=x onerror=alert(1)><script>alert(2)</script>&amp;";

pub fn sign_in_link(cluster: &Cluster, address: &str, token: &str) -> String {
    let mut command = cluster.quoron();
    let printed = run(command.env("QUORON_ADDR", address).env("QUORON_TOKEN", token).args(["console", "-o", "json"]));
    printed.json()["link"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn sign_in(browser: &Browser, link: &str) {
    browser.open(link);
    browser.see(".who", "");
}

fn administrator(cluster: &Cluster, address: &str) -> Browser {
    let browser = Browser::start(address);
    sign_in(&browser, &sign_in_link(cluster, address, SECRET));
    browser
}

#[track_caller]
fn act(browser: &Browser, action: &str) {
    browser.click(&format!("button[value={action}]"));
}

#[track_caller]
fn preview(browser: &Browser, text: &str) {
    browser.fill("textarea", text);
    assert!(browser.texts("#save").is_empty(), "only what was previewed can be saved");
    act(browser, "preview");
}

/// Fails if the page is loaded again meanwhile.
#[track_caller]
fn without_reload(browser: &Browser, work: impl FnOnce()) {
    browser.evaluate("window.isSamePage = true", json!([]));
    work();
    assert_eq!(browser.evaluate("return window.isSamePage", json!([])), true);
}

fn node(name: &str) -> String {
    format!("a.node[data-task='{name}']")
}

#[test]
fn tasks_are_created_edited_and_switched_off_and_markup_stays_text() {
    let cluster = servers(1).start();
    let browser = administrator(&cluster, &cluster.servers[0].address());
    let definition = |schedule: &str, more: &str| {
        format!(
            "tasks:\n  - name: {LOAD}\n    schedule: {schedule}\n    timezone: Asia/Tokyo\n    description: '{MARKUP}'\n    \
             steps:\n      - shell: echo '{MARKUP}'\n{more}"
        )
    };
    let see_as_text = |selector: &str, text: &str| {
        browser.see(selector, text);
        assert!(browser.texts("#planted, body script").is_empty());
    };
    browser.open("/console/tasks");
    browser.click("a[href='/console/edit']");
    preview(&browser, &definition("61 2 * * *", ""));
    browser.see(".problem", "Line 3, schedule");
    see_as_text("textarea", MARKUP);
    preview(&browser, &definition("30 2 * * *", "    labels: {team: '<img id=planted>'}\n"));
    see_as_text(".problem", "team=<img id=planted>");
    preview(&browser, &definition("30 2 * * *", ""));
    browser.see(".fires li", "02:30:00 Asia/Tokyo");
    assert!(cluster.tasks().is_empty());
    act(&browser, "save");
    see_as_text(".description", MARKUP);
    assert_eq!(cluster.task(LOAD).description, MARKUP);
    act(&browser, "run");
    see_as_text("#output", MARKUP);
    see_as_text("#run code", "</textarea></pre><img");

    browser.click("a[href^='/console/edit']");
    preview(&browser, &definition("45 3 * * *", ""));
    browser.see("ins", "45 3 * * *");
    assert_eq!(browser.texts("del").len(), 1);
    browser.see("del", "30 2 * * *");
    assert_eq!(cluster.task(LOAD).schedule, "30 2 * * *");
    act(&browser, "save");
    browser.see("#summary .fires li", "03:45:00");

    // A change made by someone else meanwhile is not overwritten.
    browser.click("a[href^='/console/edit']");
    preview(&browser, &definition("0 4 * * *", ""));
    browser.see("#save", "");
    cluster.apply(&definition("0 5 * * *", ""));
    act(&browser, "save");
    browser.see(".problem", "Your text is kept");
    assert_eq!(cluster.task(LOAD).schedule, "0 5 * * *");

    create(&cluster, "kept");
    browser.open("/console/tasks");
    browser.click("#all");
    browser.click("td input[value=kept]");
    // Ticks outlast a refresh, even one that moves their rows.
    create(&cluster, "added");
    browser.see("#tasks", "added");
    act(&browser, "deactivate");
    browser.see("#toast", "Deactivated 1 task");
    browser.see("#tasks .badge", "inactive");
    let inactive = cluster.tasks().into_iter().filter(|task| task.active == Some(false)).map(|task| task.name);
    assert_eq!(Vec::from_iter(inactive), [LOAD]);

    for page in
        ["", "/graph", "/history", "/tasks?search=%22%3E%3Cimg+id=planted%3E", "/task?name=%3Cimg+id=planted%3E"]
    {
        browser.open(&format!("/console{page}"));
        see_as_text("h1", "");
    }
    assert_eq!(browser.faults(), [""; 0]);
}

#[test]
fn a_graph_is_linked_run_and_watched_across_a_change_of_leader() {
    let mut cluster = servers_without_agents(3).start();
    let _agent = cluster.start_agent("worker", &[], &[]);
    let script = "echo begun; until [ -e half ]; do sleep 0.1; done; echo halfway; \
                  until [ -e end ]; do sleep 0.1; done; echo finished";
    define(
        &cluster,
        [
            shell_task(LOAD, "until [ -e open ]; do sleep 0.1; done"),
            shell_task("report", script),
            shell_task("spare", "true"),
        ],
    );
    let browser = administrator(&cluster, &cluster.server(&cluster.follower()).address());
    let colour = || {
        let script = "return getComputedStyle(document.querySelector(arguments[0] + ' rect')).fill";
        browser.evaluate(script, json!([node(LOAD)]))
    };

    browser.open("/console/graph");
    without_reload(&browser, || {
        let link = |parent: &str, child: &str, outcome: &str| {
            browser.fill("input[name=parent][list]", parent);
            browser.fill("input[name=child][list]", child);
            act(&browser, "link");
            browser.see("#toast", outcome);
        };
        link(LOAD, "report", "report now runs after");
        link("report", "spare", "spare now runs after");
        link("spare", LOAD, "cycle");
        browser.click(&node("spare"));
        act(&browser, "unlink");
        wait_for("one edge to be left", || browser.texts("path.edge").len() == 1);
        assert!(cluster.task("spare").after.is_empty());

        let idle = colour();
        browser.click(&node(LOAD));
        browser.see("#panel h2", LOAD);
        act(&browser, "run");
        browser.see(&format!("{}.running", node(LOAD)), "running");
        wait_for("another colour", || colour() != idle);
        release(&cluster);
        browser.see(&format!("{}.succeeded", node(LOAD)), "succeeded");
        browser.see(&format!("{}.running", node("report")), "running");

        let view = || browser.evaluate("return document.getElementById('view').getAttribute('transform')", json!([]));
        let before = view();
        browser.press("#picture", "+");
        assert_ne!(view(), before);
    });

    browser.open("/console/task?name=report");
    let leader = cluster.leader();
    without_reload(&browser, || {
        browser.see("#output", "begun");
        act(&browser, "cancel");
        browser.see("#run .heading .badge", "cancelled");
        act(&browser, "retry");
        wait_for("the second attempt's output", || browser.texts("#output")[0].matches("begun").count() == 2);
        cluster.server_mut(&leader).kill();
        cluster.sandbox.write("half", "");
        browser.see("#output", "halfway");
        cluster.sandbox.write("end", "");
        browser.see("#output", "finished");
        browser.see("#run .heading .badge", "succeeded");
        assert_eq!(browser.texts("#output")[0].matches("halfway").count(), 1);
        act(&browser, "run");
        browser.see("#run h2", "Run 2");
        browser.see("#connection[hidden]", "");
    });
    cluster.wait_for_state("report", 2, RunState::Succeeded);

    browser.open("/console/graph?select=report");
    act(&browser, "delete");
    browser.confirm();
    browser.see("#toast", "Deleted 1 task");
    assert_eq!(task_names(&cluster), ["spare", LOAD]);
    assert_eq!(browser.faults(), [""; 0]);
}
