//! Each source, from its text to the tasks that the written file reads back as.

use chrono::DateTime;
use quoron_proto::v1::{Overlap, Task};
use quoron_schedule::{Schedule, Spec};
use quoron_taskfile::Source;
use serde_json::json;

use crate::crontab::{self, Machine, Owner};
use crate::job::seconds;
use crate::{Import, Options, dkron, kubernetes, pg_cron};

fn options() -> Options {
    Options { now: "2027-01-01T00:00:00Z".parse().unwrap(), ..Options::default() }
}

fn file(name: &str, text: &str) -> [Source; 1] {
    [Source { name: name.to_owned(), text: text.to_owned() }]
}

fn tasks(import: &Import) -> Vec<Task> {
    let read = quoron_taskfile::parse(&file("tasks.yaml", &import.file())).unwrap().request;
    assert_eq!(read, import.request());
    assert!(quoron_engine::validate::apply(read.clone()).unwrap().problems().is_empty());
    read.tasks
}

#[track_caller]
fn assert_notes(import: &Import, parts: &[&str]) {
    let report = import.report().join("\n");
    parts.iter().for_each(|part| assert!(report.contains(part), "no {part:?} in:\n{report}"));
}

fn crontab_at(path: &str, text: &str) -> Result<Import, String> {
    let home = |user: &str| (user == "ada").then(|| "/home/ada".to_owned());
    let machine = Machine { timezone: "Europe/Berlin", is_user: &|user| ["ada", "www"].contains(&user), home: &home };
    crontab::import(&file(path, text), &Owner::Unstated("ada".to_owned()), &machine, &options())
}

fn crontab(text: &str) -> Import {
    crontab_at("mine", text).unwrap()
}

#[test]
fn a_line_runs_as_cron_ran_it_with_the_variables_above_it() {
    let import = crontab(
        "@daily a {{.ID}} # b\nA = \" x \"\nB=y # z\nSHELL=/bin/bash\nHOME=/srv\nCRON_TZ=Asia/Tokyo\nMAILTO=ops\n\
         5\t4 * * *  X=1 b\n@reboot c",
    );
    let [first, second] = &tasks(&import)[..] else { panic!() };
    assert_eq!(
        (&*first.timezone, first.overlap(), first.start_deadline),
        ("Europe/Berlin", Overlap::Allow, seconds(60))
    );
    let step = &first.steps[0];
    assert_eq!(step.exec, ["/bin/sh", "-c", "a {{.ID}} # b"]);
    assert_eq!([&step.user, &step.workdir, &step.env["PATH"]], ["ada", "/home/ada", "/usr/bin:/bin"]);
    assert!(!step.env.contains_key("A"));
    let step = &second.steps[0];
    assert_eq!(step.exec, ["/bin/bash", "-c", "X=1 b"]);
    assert_eq!(
        [&second.timezone, &step.workdir, &step.env["A"], &step.env["B"]],
        ["Asia/Tokyo", "/srv", " x ", "y # z"]
    );
    assert_notes(&import, &["mine:7: MAILTO=ops", "mine:9: not imported", "@reboot c"]);
}

#[test]
fn percent_signs_and_backslashes_act_as_in_debians_cron() {
    let exec = &tasks(&crontab(r"* * * * * p \% a\\b c\d%one\%two%a\\b\c\\%d"))[0].steps[0].exec;
    assert_eq!(exec[4..], ["one%two\na\\\\b\\c\\%d\n", "/bin/sh", "-c", r"p % a\b c\d"]);
}

#[test]
fn a_crontab_saved_on_windows_gives_the_same_tasks() {
    let clean = "A=1\n* * * * * a\n";
    assert_eq!(tasks(&crontab("\u{feff}A=1\r\n \r\n\r\n  * * * * * a\r\n")), tasks(&crontab(clean)));
    assert!(crontab_at("mine", "# old Mac\r* * * * * a\r").unwrap_err().contains("mine:1: a carriage return"));
}

#[test]
fn the_user_comes_from_the_column_or_the_path_and_is_never_guessed() {
    let user = |path, text| tasks(&crontab_at(path, text).unwrap())[0].steps[0].user.clone();
    assert_eq!(user("/etc/crontab", "@daily www a"), "www");
    assert_eq!(user("/var/spool/cron/crontabs/www", "@daily a"), "www");
    assert!(crontab_at("copy", "@daily www a").unwrap_err().contains("--system"));
    assert!(crontab_at("/etc/cron.d/a", "@daily /bin/a b").unwrap_err().contains("--user"));
    assert!(crontab_at("mine", "* * * * *").unwrap_err().contains("a command"));
    assert_eq!(tasks(&crontab_at("/etc/cron.d/a.dpkg-old", "@daily www a").unwrap())[0].active, Some(false));
}

#[test]
fn names_are_unique_and_outlast_edits_elsewhere() {
    let names = |text| tasks(&crontab(text)).into_iter().map(|task| task.name).collect::<Vec<_>>();
    let before = names("@daily cd /x && ./back.sh\n@weekly cd /x && ./back.sh");
    assert!(before[0].starts_with("cron/ada/back-sh-"));
    assert_eq!(before[1], format!("{}-2", before[0]));
    assert_eq!(names("@daily new\n@hourly cd /x && ./back.sh")[1], before[0]);
}

#[test]
fn expressions_that_quoron_would_read_differently_are_rewritten() {
    let import = crontab("*/90 1,22-2 */40 * */9 a\n0 0 * * fri-sun b\n0 0 31 2 * c");
    let tasks = tasks(&import);
    assert_eq!((&*tasks[0].schedule, tasks[1].active, tasks.len()), ("*/60 1 */31 * */7", Some(false), 2));
    assert_notes(&import, &["`22-2` is left out", "mine:3: not imported"]);
}

/// The days of January 2027, which begins on a Friday.
fn days(task: &Task) -> Vec<String> {
    let schedule = Schedule::new(&Spec { expression: &task.schedule, ..Spec::default() }).unwrap();
    let fires = std::iter::successors(schedule.next_after(options().now), |&fire| schedule.next_after(fire));
    fires.take(5).map(|fire: DateTime<_>| fire.format("%-d").to_string()).collect()
}

fn cron_job(spec: &str, pod: &str) -> String {
    format!(
        "kind: CronJob\nmetadata: {{name: a}}\nspec: {{{spec}, jobTemplate: {{spec: {{template: {{spec: {{{pod}}}}}}}}}}}\n"
    )
}

fn kubernetes(text: &str) -> Import {
    kubernetes::import(&file("jobs.yaml", text), None, &options()).unwrap()
}

#[test]
fn a_star_with_a_step_combines_days_differently_in_cron_and_kubernetes() {
    assert_eq!(days(&tasks(&crontab("0 9 */10 * MON a"))[0])[0], "11");
    let manifest = cron_job("schedule: '0 9 */10 * MON'", "containers: [{command: [a]}]");
    assert_eq!(days(&tasks(&kubernetes(&manifest))[0]), ["1", "4", "11", "18", "21"]);
}

#[test]
fn a_cron_job_keeps_its_policies_and_names_the_rest() {
    let spec = "schedule: '0 2 ? * 1/2', timeZone: Asia/Tokyo, concurrencyPolicy: Replace, \
                startingDeadlineSeconds: 90, failedJobsHistoryLimit: 1";
    let pod = "activeDeadlineSeconds: 30, nodeName: n, containers: [{image: 'i:1', command: [a], \
               args: ['$(B)', '$$(B)', '$(C)'], env: [{name: A, value: x}, {name: B, value: '$(A)y'}]}]";
    let import = kubernetes(&format!("kind: List\nitems: [{{kind: Secret}}]\n---\n{}", cron_job(spec, pod)));
    let task = &tasks(&import)[0];
    assert_eq!([&task.name, &task.schedule, &task.timezone], ["kubernetes/default/a", "0 2 * * 1-6/2", "Asia/Tokyo"]);
    assert_eq!((task.overlap(), task.retries, task.active), (Overlap::Replace, 6, None));
    assert_eq!((task.start_deadline, task.timeout), (seconds(90), seconds(30)));
    assert_eq!(task.steps[0].exec, ["a", "xy", "$(B)", "$(C)"]);
    assert_notes(&import, &["Secret", "image i:1", "pod nodeName", "spec failedJobsHistoryLimit"]);
}

#[test]
fn a_cron_job_that_is_suspended_or_needs_its_pod_is_inactive() {
    for (spec, container) in [
        ("suspend: true", "command: [a]"),
        ("suspend: false", "image: i, args: [a]"),
        ("suspend: false", "command: [a], volumeMounts: [{name: v}]"),
        ("suspend: false", "command: [a], env: [{name: A, valueFrom: {fieldRef: {fieldPath: x}}}]"),
    ] {
        let manifest = cron_job(&format!("schedule: '@daily', {spec}"), &format!("containers: [{{{container}}}]"));
        assert_eq!(tasks(&kubernetes(&manifest))[0].active, Some(false), "{container}");
    }
}

#[test]
fn pg_crons_jobs_keep_their_schedules_logins_and_transactions() {
    let row = |schedule: &str, command: &str, active: &str| {
        let fixed = [("jobid", "7"), ("username", "ada"), ("database", "shop")];
        let columns = fixed.into_iter().chain([("schedule", schedule), ("command", command), ("active", active)]);
        columns.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let rows = [
        row("0 12 $ * *", "VACUUM", "f"),
        row("5 seconds", "SELECT ';'; SELECT 2 -- end", "t"),
        row("*/5 * * * * *", "SELECT '{{task}}'", "t"),
    ];
    let import = pg_cron::import(&rows, "Asia/Tokyo", true, &options());
    let [monthly, often] = &tasks(&import)[..] else { panic!() };
    assert_eq!(days(monthly), ["31", "28", "31", "30", "31"]);
    assert_eq!((monthly.active, monthly.overlap(), &*monthly.timezone), (Some(false), Overlap::Queue, "Asia/Tokyo"));
    assert_eq!([&monthly.steps[0].sql, &monthly.steps[0].datasource], ["VACUUM", "shop-ada"]);
    assert_eq!([&often.schedule, &often.steps[0].sql], ["@every 5s", "BEGIN;\nSELECT ';';\nSELECT 2;\nCOMMIT;\n"]);
    assert_notes(&import, &["only its own jobs", "datasource shop-ada", "ignores `*`", "not imported: steps[0].sql"]);
}

#[test]
fn dkrons_jobs_keep_their_schedules_parents_and_executors() {
    let shell = |name: &str, schedule: &str, parent: &str| {
        json!({"name": name, "schedule": schedule, "parent_job": parent, "executor": "shell",
            "executor_config": {"command": "a 'b c' $D \"\"", "env": "E=1,F=2", "timeout": "1m"}})
    };
    let http = json!({"name": "call", "schedule": "@every 1h30m", "timezone": "Asia/Tokyo", "disabled": true,
        "concurrency": "forbid", "retries": 2, "owner": "ops", "status": "success", "executor": "http",
        "executor_config": {"method": "POST", "url": "http://localhost/", "body": "a {{task}} {{x}}",
            "headers": "[\"A: b\"]", "expectCode": "200,404", "expectBody": "ok"}});
    let other = json!({"name": "queue", "schedule": "@daily", "executor": "kafka"});
    let past = shell("past", "@at 2020-01-01T00:00:00Z", "");
    let jobs =
        json!([shell("a", "0 30 2 * * ?", ""), http, shell("b", "@daily", "a"), shell("c", "", "queue"), past, other]);
    let import = dkron::import(&file("jobs.json", &format!("\u{feff}{jobs}")), "Europe/Berlin", &options()).unwrap();
    let [first, call, child, orphan, past] = &tasks(&import)[..] else { panic!() };
    assert_eq!([&first.schedule, &first.timezone, &first.steps[0].env["F"]], ["30 2 * * *", "Europe/Berlin", "2"]);
    assert_eq!(first.steps[0].exec, ["a", "b c", "$D", ""]);
    assert_eq!([&child.after[0].task, &child.schedule, &past.schedule], ["dkron/a", "", ""]);
    assert!(orphan.after.is_empty());
    assert_eq!(
        (&*call.schedule, call.overlap(), call.retries, call.active),
        ("@every 5400s", Overlap::Skip, 2, Some(false))
    );
    let request = call.steps[0].http.as_ref().unwrap();
    assert_eq!([&request.body, &call.params["braces"]], ["a {{braces}}task}} {{braces}}x}}", "{{"]);
    assert_eq!(request.accepted_statuses, [200, 404]);
    assert_notes(&import, &["executor_config.expectBody, owner", "`kafka`", "parent dkron/queue", "no fire left"]);
}

#[test]
fn a_command_with_a_built_in_placeholder_is_named_and_left_out() {
    let import = crontab("@daily a {{task}}\n@daily b");
    assert_eq!(import.tasks().count(), 1);
    assert!(import.report().iter().any(|note| note.contains("not imported") && note.contains("{{task}}")));
}
