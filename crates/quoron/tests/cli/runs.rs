use std::assert_matches;

use quoron_proto::v1::*;
use serde_json::json;

use crate::mock::{Mock, assert_has};

fn run(number: u64, state: RunState) -> Run {
    Run { task: "a".into(), number, state: state.into(), ..Run::default() }
}

#[test]
fn waiting_fails_unless_the_run_succeeds_and_says_why() {
    let mock = Mock::start();
    let step =
        StepResult { step: 2, error: "exit code 3".into(), output: "disk full\u{1b}\n".into(), ..Default::default() };
    for (state, expected) in
        [(RunState::Succeeded, 0), (RunState::Cancelled, 1), (RunState::Replaced, 1), (RunState::Failed, 1)]
    {
        mock.reply(RunTasksResponse { runs: vec![run(4, RunState::Queued)] });
        mock.reply(Run { steps: vec![step.clone()], ..run(4, state) });
        let (code, output, _) = mock.run(&["run", "a", "-p", "day=x=y", "--wait"]);
        assert_eq!(code, expected);
        assert_eq!(mock.request::<RunTasksRequest>().params["day"], "x=y");
        assert_eq!(mock.request::<WaitRunRequest>().number, 4);
        if state == RunState::Failed {
            assert_has(&output, &["a.4 failed", "| disk full\\u{1b}", "step 2: exit code 3"]);
        }
    }
}

#[test]
fn runs_are_paged_up_to_the_limit_and_json_always_has_its_key() {
    let mock = Mock::start();
    mock.reply(ListRunsResponse::default());
    assert_eq!(mock.json(&["runs", "a"]), json!({"runs": []}));
    assert_eq!(mock.request::<ListRunsRequest>().page_size, 1000);
    for number in [9, 8] {
        mock.reply(ListRunsResponse { runs: vec![run(number, RunState::Failed)], next_page_token: "more".into() });
    }
    let runs = &mock.json(&["runs", "a", "-n", "2"])["runs"];
    assert_eq!(runs[1], json!({"task": "a", "number": "8", "state": "RUN_STATE_FAILED"}));
}

#[test]
fn one_run_shows_its_statements() {
    let mock = Mock::start();
    let rows = vec![Row { values: vec!["1".into(), "x".into()] }];
    let columns = vec!["id".into(), "name".into()];
    let select = StatementResult {
        statement: 1,
        command: "SELECT".into(),
        columns,
        rows,
        rows_returned: 1,
        ..Default::default()
    };
    let step = StepResult {
        step: 1,
        id: "a.4.1".into(),
        state: StepState::Succeeded.into(),
        statements: vec![select],
        ..Default::default()
    };
    mock.reply(Run { steps: vec![step], ..run(4, RunState::Succeeded) });
    let expected = "Step 1 (a.4.1): succeeded\n  1. SELECT, 1 row returned\n    id  name\n    1   x\n";
    assert_has(&mock.succeed(&["runs", "a.4"]), &[expected]);
}

#[test]
fn logs_are_raw_with_headings_apart() {
    let mock = Mock::start();
    let piece = |step, offset, data: &'static [u8]| ReadOutputResponse {
        number: 4,
        step,
        attempt: 1,
        offset,
        data: data.into(),
        execution: step,
        ..Default::default()
    };
    mock.stream(&[piece(1, 0, b"\xff\x1b"), piece(1, 7, b"tail"), piece(2, 0, b"two")]);
    let output = mock.command(&["logs", "a", "-f"]).output().unwrap();
    assert_eq!(output.stdout, b"\xff\x1btailtwo");
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "--- a.4, step 1\n--- 5 bytes not kept\n--- a.4, step 2\n");
}

#[test]
fn cancel_pause_and_truncate_pass_their_arguments_on() {
    let mock = Mock::start();
    mock.reply(run(4, RunState::Cancelled));
    assert_eq!(mock.succeed(&["cancel", "a.4", "--force"]), "a.4 cancelled\n");
    assert_matches!(mock.request(), CancelRunRequest { number: 4, force: true, .. });
    for command in ["pause", "resume"] {
        mock.reply(());
        assert_eq!(mock.json(&[command, "a"]), json!({}));
        assert_eq!(mock.request::<PauseRequest>().task, "a");
    }
    mock.reply(TruncateJournalsResponse { removed_records: 5, tasks: 1 });
    assert_eq!(mock.succeed(&["truncate", "--keep", "0"]), "Removed 5 records from 1 task.\n");
    assert_eq!(mock.request::<TruncateJournalsRequest>().keep, Some(0));
}

#[test]
fn a_run_is_said_to_lack_an_agent_only_if_it_still_does() {
    let mock = Mock::start();
    let lacking = Run { wait_reason: WaitReason::Agent.into(), message: "no agent".into(), ..run(4, RunState::Queued) };
    for (now, line) in [(run(4, RunState::Running), "a.4 queued\n"), (lacking.clone(), "a.4 queued: no agent\n")] {
        mock.reply(RunTasksResponse { runs: vec![lacking.clone()] });
        mock.reply(now);
        assert_eq!(mock.succeed(&["run", "a", "--force"]), line);
    }
    assert!(mock.request::<RunTasksRequest>().force);
}

#[test]
fn draining_waits_for_the_agents_last_run() {
    let mock = Mock::start();
    let agent = |running| Agent { name: "w".into(), drained: true, running, ..Default::default() };
    mock.reply(agent(1));
    mock.reply(ListAgentsResponse { agents: vec![agent(0)], ..Default::default() });
    assert_eq!(mock.json(&["drain", "w", "--wait"]), json!({"name": "w", "drained": true}));
}

#[test]
fn an_agent_with_a_wrong_token_says_so_and_ends() {
    let output = Mock::start().command(&["agent", "--name", "w"]).env("QUORON_TOKEN", "other").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&output.stderr), &["refuse the agent's token", "QUORON_TOKEN"]);
}
