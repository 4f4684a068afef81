//! Imported jobs apply, and run as they did. The rules for each source are tested in their own crate.

use std::env;
use std::process::Command;

use quoron_tests::run;
use serde_json::json;

use crate::support::*;

#[test]
fn a_crontab_line_runs_with_its_input_and_without_stopping_at_a_failure() {
    let cluster = servers(1).start();
    let home = tempfile::tempdir().unwrap();
    let home = home.path().canonicalize().unwrap().display().to_string();
    let line = r#"false; false | true; echo "$PWD $GREETING. 5\% {{.ID}}"; cat; (sleep 0.2; echo late) &%one%two"#;
    let crontab = format!("{home}/crontab");
    std::fs::write(&crontab, format!("HOME={home}\r\nGREETING = 'a b '\r\n30 2 1 1 * {line}\r\n@reboot up\r\n"))
        .unwrap();

    let outcome = run(cluster.quoron().env("TZ", "Asia/Tokyo").args(["import", "crontab", &crontab]));
    assert_mentions(&outcome.stderr, &["crontab:4: not imported", "Imported 1 of 2 jobs"]);
    cluster.apply(&outcome.success());

    let task = cluster.tasks().remove(0);
    assert_eq!([&task.schedule, &task.timezone], ["30 2 1 1 *", "Asia/Tokyo"]);
    assert_eq!(
        cluster.complete_run(&task.name).steps[0].output,
        format!("{home} a b . 5% {{{{.ID}}}}\none\ntwo\nlate\n")
    );
}

#[test]
fn pg_crons_jobs_apply_with_the_same_fires_and_stay_one_transaction() {
    // pg_cron lives in one database of a server.
    let url = env::var("QUORON_TEST_POSTGRES").expect("run this through `scripts/databases`");
    let query = |sql: &str| run(Command::new("psql").args(["-XqAt", "--command", sql, &url])).success();
    let cluster = servers(1).datasource("postgres-quoron", &url).start();
    assert_mentions(&cluster.cli(&["import", "pg-cron", &url]).failure(), &["no pg_cron"]);
    let long = "x".repeat(5000);
    query(&format!(
        "CREATE EXTENSION pg_cron; CREATE TABLE imported (note text);
         SELECT cron.schedule('odd fridays', '30 2 */2 * fri', $$SELECT '{long}'$$);
         SELECT cron.schedule('hourly', '*/90 * * * *', 'SELECT 1');
         SELECT cron.schedule('whole', '0 0 1 1 *', $$INSERT INTO imported VALUES ('half'); SELECT 1/0$$);
         SELECT cron.schedule('load', '0 0 1 1 *', $$INSERT INTO imported VALUES ('a'); INSERT INTO imported VALUES ('b')$$);
         UPDATE cron.job SET active = false WHERE jobname IN ('whole', 'load')"
    ));

    cluster.apply(&cluster.cli(&["import", "pg-cron", &url]).success());

    let fires = |task: &quoron_proto::v1::Task| {
        cluster.cli_json(&[
            "next",
            &task.schedule,
            "--tz",
            &task.timezone,
            "--after",
            "2027-01-02T00:10:00Z",
            "-n",
            "2",
        ])
    };
    let [hourly, load, fridays, whole] = &cluster.tasks()[..] else { panic!("expected four tasks") };
    assert_eq!(fires(hourly)["times"], json!(["2027-01-02T01:00:00Z", "2027-01-02T02:00:00Z"]));
    assert_eq!(fires(fridays)["times"], json!(["2027-01-15T02:30:00Z", "2027-01-29T02:30:00Z"]));
    assert_eq!((&fridays.steps[0].sql, load.active), (&format!("SELECT '{long}'"), Some(false)));
    fail_run(&cluster, &whole.name);
    cluster.complete_run(&load.name);
    assert_eq!(query("TABLE imported ORDER BY 1"), "a\nb\n");
    query("DROP EXTENSION pg_cron; DROP TABLE imported");
}
