mod mock;

use std::assert_matches;
use std::time::Duration;

use mock::{Mock, Role};
use quoron_client::{Client, Error, Timeouts};
use quoron_proto::v1::run_service_client::RunServiceClient;
use quoron_proto::v1::{ReadOutputRequest, RunTasksRequest, RunTasksResponse, WaitRunRequest};
use tonic::Code;

fn client_with(addresses: &[&String], timeouts: Timeouts) -> Client {
    let addresses: Vec<String> = addresses.iter().copied().cloned().collect();
    Client::with_timeouts(&addresses, Some("key".to_owned()), timeouts).unwrap()
}

fn client(addresses: &[&String]) -> Client {
    client_with(addresses, Timeouts::default())
}

async fn write(client: &Client) -> Result<RunTasksResponse, Error> {
    client.run_tasks(RunTasksRequest::default()).await
}

#[tokio::test]
async fn a_write_keeps_its_request_id_past_closed_and_leaderless_servers() {
    let (_port, closed) = mock::closed();
    let (leaderless, leader) = (Mock::start(Role::Leaderless).await, Mock::start(Role::Leader).await);
    let client = client(&[&closed, &leaderless.address, &leader.address]);
    write(&client).await.unwrap();
    write(&client).await.unwrap();
    client.run_tasks(RunTasksRequest { request_id: "mine".to_owned(), ..Default::default() }).await.unwrap();

    let seen = leader.seen.lock();
    assert_eq!(*leaderless.seen.lock(), seen[..1]);
    assert!(!seen[0].is_empty() && seen[0] != seen[1]);
    assert_eq!(seen[2], "mine");
}

#[tokio::test]
async fn a_frozen_server_is_left_and_not_asked_again_during_the_election() {
    let (_port, frozen) = mock::frozen().await;
    let survivor = Mock::start(Role::Leaderless).await;
    let client = client(&[&frozen, &survivor.address]);
    let call = tokio::spawn(async move { write(&client).await });
    // A visit to the frozen server in each round would use up the deadline long before this.
    survivor.called(20).await;
    *survivor.role.lock() = Role::Leader;
    call.await.unwrap().unwrap();
}

#[tokio::test]
async fn forwarding_leads_to_the_leader_also_after_it_changes() {
    let servers =
        [Mock::start(Role::Follower).await, Mock::start(Role::Follower).await, Mock::start(Role::Leader).await];
    let client = client(&servers.each_ref().map(|server| &server.address));
    for _ in 0..10 {
        write(&client).await.unwrap();
    }
    assert_eq!(servers.each_ref().map(Mock::calls), [1, 1, 8]);

    *servers[2].role.lock() = Role::Follower;
    *servers[1].role.lock() = Role::Leader;
    for _ in 0..10 {
        write(&client).await.unwrap();
    }
    assert_eq!(servers.each_ref().map(Mock::calls), [2, 9, 9]);
}

#[tokio::test]
async fn the_search_for_an_unlisted_leader_ends() {
    let (first, second) = (Mock::start(Role::Follower).await, Mock::start(Role::Follower).await);
    let client = client(&[&first.address, &second.address]);
    for _ in 0..10 {
        write(&client).await.unwrap();
    }
    assert_eq!((first.calls(), second.calls()), (1, 9));
}

#[tokio::test]
async fn closed_ports_are_named_without_waiting_for_the_deadline() {
    let ((_first_port, first), (_second_port, second)) = (mock::closed(), mock::closed());
    let timeouts = Timeouts { call: Duration::from_secs(3600), ..Timeouts::default() };
    let error = write(&client_with(&[&first, &second], timeouts)).await.unwrap_err();
    assert_matches!(error, Error::Unreachable { .. });
    assert!([&first, &second, "refused"].iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[tokio::test]
async fn a_call_gives_up_at_its_deadline_with_the_cause() {
    for (role, cause) in [(Role::Leaderless, "no leader"), (Role::Stuck, "no reply")] {
        let server = Mock::start(role).await;
        let timeouts = Timeouts { call: Duration::from_millis(700), ..Timeouts::default() };
        let error = write(&client_with(&[&server.address], timeouts)).await.unwrap_err();
        assert!(matches!(error, Error::Unavailable { .. }) && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_refusal_is_final_and_keeps_a_long_list_of_details() {
    let server = Mock::start(Role::Refusing).await;
    let error = write(&client(&[&server.address])).await.unwrap_err();
    assert_eq!((error.code(), error.to_string().as_str()), (Code::InvalidArgument, "bad names"));
    assert_eq!(error.reason().as_deref(), Some("INVALID"));
    assert_eq!(error.violations()[1999].field, "names[1999]");
    assert_eq!(server.calls(), 1);
}

#[tokio::test]
async fn open_sends_the_token_to_a_live_server() {
    let ((_port, closed), leader) = (mock::closed(), Mock::start(Role::Leader).await);
    let attempt = |connection| async { RunServiceClient::new(connection).run_tasks(RunTasksRequest::default()).await };
    client(&[&closed, &leader.address]).open(attempt).await.unwrap();
    let anonymous = Client::new(std::slice::from_ref(&leader.address), None).unwrap();
    assert_eq!(anonymous.open(attempt).await.unwrap_err().code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_wait_outlasts_the_deadline_and_its_server() {
    let (first, second) = (Mock::start(Role::Stuck).await, Mock::start(Role::Leader).await);
    let short = Duration::from_millis(500);
    let client =
        client_with(&[&first.address, &second.address], Timeouts { call: short, unreachable: short, silence: short });
    let mut wait =
        tokio::spawn(async move { client.wait_run(WaitRunRequest { task: "a".to_owned(), number: 3 }).await });
    first.called(1).await;
    assert!(tokio::time::timeout(short * 2, &mut wait).await.is_err());
    first.kill();
    assert_eq!(wait.await.unwrap().unwrap().number, 3);
}

#[tokio::test]
async fn a_wait_ends_when_the_majority_stays_lost() {
    let silence = Duration::from_millis(500);
    let survivor = Mock::start(Role::Outvoted(silence * 2)).await;
    let client = client_with(&[&survivor.address], Timeouts { call: silence * 5, unreachable: silence, silence });
    let error = client.wait_run(WaitRunRequest { task: "a".to_owned(), number: 3 }).await.unwrap_err();
    assert_matches!(error, Error::Unavailable { .. });
}

#[tokio::test]
async fn output_resumes_on_another_server_without_repeating_a_byte() {
    let (first, second) = (Mock::start(Role::Stuck).await, Mock::start(Role::Leader).await);
    let request = ReadOutputRequest { task: "a".to_owned(), number: 0, follow: true };
    let mut output = client(&[&first.address, &second.address]).read_output(request).await.unwrap();
    let mut text = Vec::new();
    while let Some(piece) = output.message().await.unwrap() {
        text.extend(piece.data);
        if text == b"one tw" {
            first.kill();
        }
    }
    assert_eq!(String::from_utf8(text).unwrap(), "one two again");
    assert_eq!(*second.seen.lock(), ["7"]);
}
