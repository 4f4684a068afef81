use quoron_proto::v1::{Cluster, Server, Settings, UpdateSettingsRequest};
use serde_json::json;

use crate::mock::{Mock, assert_has};

#[test]
fn next_gives_utc_in_json_and_the_zone_in_text() {
    let mock = Mock::start();
    let daily = ["next", "0 9 * * *", "--tz", "Europe/Berlin", "--after", "2027-03-27", "-n", "2"];
    assert_eq!(mock.json(&daily), json!({"times": ["2027-03-27T08:00:00Z", "2027-03-28T07:00:00Z"]}));
    assert_has(&mock.succeed(&daily), &["Sat 2027-03-27 09:00:00 +01:00", "Sun 2027-03-28 09:00:00 +02:00"]);
    let fast = ["next", "@every 500ms", "--after", "2027-01-01T00:00:00Z", "-n", "2"];
    assert_eq!(mock.json(&fast), json!({"times": ["2027-01-01T00:00:00.500Z", "2027-01-01T00:00:01Z"]}));
    assert_eq!(mock.run(&["next", "61 * * * *"]).0, 1);
    assert_has(&mock.run(&["next", "0", "9", "a.txt"]).2, &["in quotes"]);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let mock = Mock::start();
    for arguments in [&["next", "@daily"], &["completions", "bash"], &["token", "show"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        // Another test's child may hold the reader for a moment, between its fork and its exec.
        while std::io::Write::write(&mut &writer, b"x").is_ok() {}
        let output = mock.command(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(141), vec![]));
    }
}

#[test]
fn the_token_is_found_in_the_data_folder_and_a_wrong_one_gets_advice() {
    let mock = Mock::start();
    mock.file("other/secret", "wrong");
    assert_eq!(mock.succeed(&["token", "show"]), "key\n");
    assert_eq!(mock.succeed(&["token", "show", "--data-dir", "other"]), "wrong\n");
    let (code, _, errors) = mock.run(&["--data-dir", "other", "list"]);
    assert_eq!(code, 1);
    assert_has(&errors, &["wrong token", "QUORON_TOKEN"]);
    // `token show` connects to nothing.
    assert_has(&mock.run(&["token", "show", "--addr", "127.0.0.1:1,far.invalid:1"]).2, &["no token was found"]);
}

#[test]
fn an_empty_or_missing_target_never_means_all() {
    let mock = Mock::start();
    for arguments in [
        &["delete"][..],
        &["run"],
        &["pause", ""],
        &["truncate", "-l", " "],
        &["cancel", "a.0"],
        &["apply", "-f", "a", "--prune"],
        &["apply", "-f", "a", "-l", "a=b"],
    ] {
        assert_eq!(mock.run(arguments).0, 2, "{arguments:?}");
    }
}

#[test]
fn settings_are_set_and_reset_through_the_mask() {
    let mock = Mock::start();
    let settings = Settings { log_budget_bytes: Some(2 << 30), ..Settings::default() };
    mock.reply(settings);
    assert_eq!(
        mock.succeed(&["cluster", "settings", "log_budget_bytes=2GiB", "concurrent="]),
        "log_budget_bytes  2GiB\n"
    );
    let request: UpdateSettingsRequest = mock.request();
    assert_eq!(request.settings, Some(settings));
    assert_eq!(request.update_mask.unwrap().paths, ["log_budget_bytes", "concurrent"]);
    assert_has(&mock.run(&["cluster", "settings", "concurent=1"]).2, &["did you mean `concurrent`?"]);
}

#[test]
fn status_names_the_leader() {
    let mock = Mock::start();
    let server = Server { name: "a".into(), address: "h:1".into(), voter: true, reachable: true, lag: 0 };
    let cluster = Cluster { leader: "a".into(), servers: vec![server], ..Cluster::default() };
    mock.reply(cluster.clone());
    mock.reply(cluster);
    assert_eq!(mock.json(&["cluster", "status"])["leader"], "a");
    assert_has(&mock.succeed(&["cluster", "status"]), &["a       h:1      leader  ok      0"]);
}
