//! Who gets into the web console, and what they can see and do there.

use std::process::Command;

use quoron_tests::{Browser, SECRET, run, wait_for};
use serde_json::{Value, json};

use crate::access::token;
use crate::console::{sign_in, sign_in_link};
use crate::support::*;

/// The status of a POST from the page, with its cookie.
fn post(browser: &Browser, path: &str, fields: Value) -> Value {
    let script = "return fetch(arguments[0], {method: 'POST', body: new URLSearchParams(arguments[1])})
                      .then((response) => response.status)";
    browser.evaluate(script, json!([path, fields]))
}

fn proof(browser: &Browser) -> Value {
    browser.evaluate("return document.querySelector('[name=proof]').value", json!([]))
}

#[test]
fn sessions_begin_by_a_link_keep_to_their_rights_and_end() {
    let cluster = servers(1).start();
    let child = with(shell_task("team/child", "true"), json!({"after": ["team/job"]}));
    let hidden_child = with(shell_task("hidden/child", "true"), json!({"after": ["hidden/job"]}));
    define(&cluster, [shell_task("team/job", "false"), child, shell_task("hidden/job", "false"), hidden_child]);
    fail_run(&cluster, "team/job");
    fail_run(&cluster, "hidden/job");
    let address = cluster.servers[0].address();
    let browser = Browser::start(&address);
    let pages = ["", "/tasks", "/graph?select=team/job", "/history", "/task?name=team/job"];
    let pages = pages.map(|page| format!("/console{page}"));
    let see_signed_out = || browser.see("#sign-in", "Token");
    let run_with = |proof: &Value, task: &str| {
        post(&browser, "/console/act", json!({"action": "run", "task": task, "proof": proof}))
    };

    browser.open("/");
    see_signed_out();
    let link = sign_in_link(&cluster, &address, SECRET);
    sign_in(&browser, &link);
    let cookie = browser.cookies()[0].clone();
    assert_eq!(json!([cookie["httpOnly"], cookie["sameSite"], cookie["path"]]), json!([true, "Lax", "/console"]));
    assert!(!cookie["value"].as_str().unwrap().contains(SECRET));
    for path in ["/console/act", "/console/edit", "/console/sign-out"] {
        assert_eq!(post(&browser, path, json!({"action": "run", "task": "team/job"})), 403, "{path}");
    }
    let first_proof = proof(&browser);
    assert_eq!(run_with(&first_proof, "absent"), 404);

    browser.click("form[action$=sign-out] button");
    see_signed_out();
    assert_eq!(browser.cookies(), json!([]));
    browser.set_cookie(&cookie);
    browser.open("/console");
    see_signed_out();
    browser.open(&link);
    browser.see(".problem", "used up");

    browser.fill("[name=token]", &token(&cluster, "reader", &["--role", "viewer"]));
    browser.click("#sign-in button");
    browser.see(".who", "viewer");
    for page in &pages {
        browser.open(page);
        browser.see("main", "job");
        assert_eq!(browser.texts("[name=action], [type=checkbox], a[href^='/console/edit']"), [""; 0], "{page}");
    }
    assert_eq!(run_with(&proof(&browser), "team/job"), 403);
    let text = json!({"tasks": [shell_task("forged", "true")]}).to_string();
    post(&browser, "/console/edit", json!({"action": "save", "text": text, "proof": proof(&browser)}));
    assert_eq!(cluster.tasks().len(), 4);

    let team = token(&cluster, "team", &["--role", "admin", "--prefix", "team/"]);
    sign_in(&browser, &sign_in_link(&cluster, &address, &team));
    for page in &pages {
        browser.open(page);
        browser.see("main", "team/job");
        let source = browser.evaluate("return document.body.innerHTML", json!([]));
        assert!(!source.as_str().unwrap().contains("hidden/"), "{page}: {source}");
    }
    let status = |path: &str| browser.evaluate("return fetch(arguments[0]).then((it) => it.status)", json!([path]));
    assert_eq!(status("/console/task?name=hidden/job"), 403);
    assert_eq!(status("/console/output?name=hidden/job&run=1"), 403);
    assert_eq!(run_with(&proof(&browser), "hidden/job"), 403);
    assert_eq!(run_with(&first_proof, "team/job"), 403);
    assert_eq!([run_numbers(&cluster, "team/job"), run_numbers(&cluster, "hidden/job")], [[1], [1]]);

    // The open page notices by itself.
    cluster.cli(&["token", "revoke", "team"]).success();
    see_signed_out();
    assert_eq!(browser.faults(), [""; 0]);

    // An error would have been noticed.
    browser.open("/console/sign-in");
    browser.evaluate("reportError(new Error('on purpose'))", json!([]));
    assert_eq!(browser.faults().len(), 1);
}

#[test]
fn only_the_consoles_own_page_signs_in_and_over_tls_the_cookie_is_secure() {
    let mut cluster = servers(1).flags(["--tls-dir", "tls"]).prepare();
    run(cluster.sandbox.quoron().args(["certs", "tls", "a"])).success();
    cluster.servers[0].start();
    let origin = format!("https://{}", cluster.servers[0].address());
    let answer = |header: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-sSi", "--http1.1", "--noproxy", "*", "--cacert"]).arg(cluster.sandbox.path("tls/ca.pem"));
        run(curl.args(["-H", header, "-d", &format!("token={SECRET}"), &format!("{origin}/console/sign-in")])).success()
    };
    wait_for("a leader", || !answer("Sec-Fetch-Site: same-origin").starts_with("HTTP/1.1 503"));
    for header in ["Sec-Fetch-Site: same-origin", &format!("Origin: {origin}")] {
        assert_mentions(&answer(header), &["HTTP/1.1 303", "; HttpOnly", "; Secure"]);
    }
    for header in
        ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: https://localhost", "Origin: null"]
    {
        assert_mentions(&answer(header), &["HTTP/1.1 403"]);
    }
}
