use quoron_consensus::{Config, Consensus, Leadership};
use quoron_proto::internal::raft_service_client::RaftServiceClient;
use quoron_proto::internal::{GreetRequest, RaftTarget, RaftVote, VoteRequest};
use tonic::{Code, Request};

use crate::harness::{Cluster, Server, until};

fn authorized<T>(server: &Server, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {}", server.config.secret).parse().unwrap());
    request
}

async fn client(server: &Server) -> RaftServiceClient<tonic::transport::Channel> {
    until("the port to open", || std::net::TcpStream::connect(&server.config.address).ok()).await;
    RaftServiceClient::connect(format!("http://{}", server.config.address)).await.unwrap()
}

async fn server_id(server: &Server) -> u64 {
    client(server).await.greet(authorized(server, GreetRequest {})).await.unwrap().into_inner().server_id
}

/// Why `server` refuses to consider a vote that is meant for this target.
async fn vote_refusal(server: &Server, cluster_id: &str, server_id: u64) -> String {
    let target = Some(RaftTarget { cluster_id: cluster_id.into(), server_id });
    let vote =
        VoteRequest { target, vote: Some(RaftVote { term: 999, ..RaftVote::default() }), ..VoteRequest::default() };
    let status = client(server).await.vote(authorized(server, vote)).await.unwrap_err();
    assert_eq!(status.code(), Code::FailedPrecondition);
    assert!(server.consensus().status().term < 999);
    status.message().to_owned()
}

async fn start_refusal(config: Config) -> String {
    let observer = std::sync::Arc::new(crate::harness::Memory::default());
    Consensus::start(config, observer).await.err().expect("the start must be refused").to_string()
}

async fn all_vote(cluster: &Cluster) {
    let all = |server: &Server| {
        let servers = server.consensus().status().servers;
        let is_listed = |one: &Server| servers.iter().any(|it| it.voter && it.address == one.config.address);
        servers.len() == cluster.0.len() && cluster.0.iter().all(is_listed)
    };
    until("all servers to vote", || cluster.0.iter().all(all).then_some(())).await;
}

fn joining(name: &str, through: &Server) -> Server {
    let mut server = Server::new(name);
    server.config.join = vec![through.config.address.clone()];
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_join_from_a_snapshot_and_find_each_other_after_all_have_moved() {
    let mut first = Server::new("a");
    first.config.snapshot_after_entries = 8;
    let mut cluster = Cluster(vec![first]).start().await;
    cluster.write(1..50).await;
    for name in ["b", "c"] {
        let mut server = joining(name, cluster.0.last().unwrap());
        server.start().await;
        cluster.0.push(server);
    }
    all_vote(&cluster).await;
    cluster.all_hold(50).await;

    let places = ["a", "b", "c"].map(Server::new);
    for (server, place) in cluster.0.iter_mut().zip(&places) {
        server.stop().await;
        server.config.address = place.config.address.clone();
        server.config.join = vec![places[0].config.address.clone()];
    }
    for server in &mut cluster.0 {
        server.start().await;
    }
    cluster.write(50..51).await;
    cluster.all_hold(51).await;
    all_vote(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_learner_goes_on_after_its_own_restart_and_a_failover() {
    let mut cluster = Cluster::planned().start().await;
    let (leader, _) = cluster.leader().await;
    let mut learner = joining("d", &cluster.0[(leader + 1) % 3]);
    learner.start().await;
    until("the admission", || (!learner.consensus().status().cluster_id.is_empty()).then_some(())).await;
    learner.stop().await;
    cluster.0[leader].stop().await;
    learner.start().await;
    cluster.0.push(learner);
    cluster.write(1..2).await;
    cluster.0[leader].start().await;
    all_vote(&cluster).await;
    cluster.all_hold(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_moves_is_found_although_the_others_list_its_old_address() {
    let mut cluster = Cluster::planned().start().await;
    let (place, moved) = (Server::new("a"), &mut cluster.0[0]);
    moved.stop().await;
    moved.config.address = place.config.address.clone();
    moved.config.advertise = Some(place.config.address.clone());
    moved.start().await;
    cluster.write(1..2).await;
    cluster.all_hold(2).await;
    all_vote(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wildcard_address_is_never_advertised() {
    let config = joining("b", &Server::new("a")).config.clone();
    let message = start_refusal(Config { address: "0.0.0.0:7480".into(), ..config }).await;
    assert!(message.contains("cannot call 0.0.0.0:7480; give --advertise"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn three_servers_found_one_cluster() {
    let cluster = Cluster::planned().start().await;
    let (leader, _) = cluster.leader().await;
    let status = cluster.0[leader].consensus().status();
    assert!(status.servers.iter().map(|server| (&server.name[..], server.voter)).eq([
        ("a", true),
        ("b", true),
        ("c", true)
    ]));
    let follower = &cluster.0[(leader + 1) % 3];
    assert_eq!(follower.consensus().status().cluster_id, status.cluster_id);
    let following = || match follower.leadership() {
        Leadership::Follower { channel, .. } => Some(channel),
        _ => None,
    };
    let mut forwarding = RaftServiceClient::new(until("a follower", following).await);
    let answer = forwarding.greet(authorized(follower, GreetRequest {})).await.unwrap().into_inner();
    assert_eq!(Some(answer.name), status.leader);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_for_another_cluster_or_server_are_refused() {
    let ours = Cluster(vec![Server::new("a")]).start().await;
    let foreign = Cluster(vec![Server::new("a")]).start().await;
    let [our_id, foreign_id] = [&ours, &foreign].map(|cluster| cluster.0[0].consensus().status().cluster_id);
    let server = &ours.0[0];
    let own_id = server_id(server).await;
    assert!(vote_refusal(server, &foreign_id, own_id).await.contains(&format!("{our_id}, not to {foreign_id}")));
    assert!(vote_refusal(server, &our_id, own_id ^ 1).await.contains("another server"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_server_replaces_itself_under_a_new_id() {
    let mut cluster = Cluster::planned().start().await;
    let wiped = &mut cluster.0[0];
    let (cluster_id, old_id) = (wiped.consensus().status().cluster_id, server_id(wiped).await);
    wiped.stop().await;
    std::fs::remove_dir_all(&wiped.config.data_dir).unwrap();
    wiped.start().await;
    cluster.write(1..50).await;
    cluster.all_hold(50).await;
    all_vote(&cluster).await;
    let wiped = &cluster.0[0];
    assert_ne!(server_id(wiped).await, old_id);
    assert!(vote_refusal(wiped, &cluster_id, old_id).await.contains("another server"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_folder_serves_only_under_its_own_name() {
    let mut cluster = Cluster::planned().start().await;
    cluster.0[0].stop().await;
    let config = cluster.0[0].config.clone();
    assert!(start_refusal(Config { name: "b".into(), ..config }).await.contains("belongs to the server a, not to b"));
    cluster.0[0].config.peers.pop();
    cluster.0[0].start().await;
    cluster.all_hold(1).await;
}

#[tokio::test]
async fn bad_peers_are_refused_before_anything_is_written() {
    let server = Server::new("a");
    for (peers, expected) in [
        ([("a", "127.0.0.1:1"), ("b", "127.0.0.1")], "is not HOST:PORT"),
        ([("a", "127.0.0.1:1"), ("b", "http://127.0.0.1:2")], "is not HOST:PORT"),
        ([("a", "127.0.0.1:1"), ("a", "127.0.0.1:2")], "the name a occurs twice"),
        ([("a", "127.0.0.1:1"), ("b", "127.0.0.1:1")], "the address 127.0.0.1:1 occurs twice"),
        ([("b", "127.0.0.1:1"), ("c", "[::1]:2")], "name, a, is not among --peers"),
    ] {
        let peers = peers.map(|(name, address)| (name.into(), address.into())).into();
        let message = start_refusal(Config { peers, ..server.config.clone() }).await;
        assert!(message.contains(expected), "{message}");
        assert!(!server.config.data_dir.exists());
    }
}
