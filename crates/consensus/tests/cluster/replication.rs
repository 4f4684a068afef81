use std::time::Duration;

use quoron_consensus::{Deposed, Leadership, ProposalId};
use quoron_proto::internal::change::Action;
use quoron_proto::internal::{Change, Delete};

use crate::harness::{Cluster, Server, put, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_server_leads_without_an_election_timeout() {
    let mut cluster = Cluster(vec![Server::new("alone")]);
    cluster.0[0].config.election_timeout = Duration::from_secs(60);
    let mut cluster = cluster.start().await;
    cluster.0[0].stop().await;
    cluster.0[0].config.name = "renamed".into();
    cluster.0[0].start().await;
    let (_, term) = cluster.leader().await;
    let consensus = cluster.0[0].consensus();
    assert_eq!(consensus.reader().get(b"0").unwrap().unwrap().len(), 100);
    assert_eq!((consensus.confirm(term).await, consensus.confirm(term - 1).await), (Ok(()), Err(Deposed)));
    assert_eq!(consensus.status().servers[0].name, "renamed");
    consensus.hand_over().await;
    cluster.write(1..2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_observer_error_stops_the_node() {
    let cluster = Cluster(vec![Server::new("alone")]).start().await;
    let (consensus, (_, term)) = (cluster.0[0].consensus(), cluster.leader().await);
    let refused = Change { key: "key".into(), action: Some(Action::Delete(Delete {})) };
    assert_eq!(consensus.propose(ProposalId { term, sequence: 1 }, vec![refused]).await, Err(Deposed));
    assert!(consensus.failed().await.to_string().contains("only puts, please"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_has_all_that_was_acknowledged() {
    let mut cluster = Cluster::planned().start().await;
    cluster.write(1..20).await;
    let (old, old_term) = cluster.leader().await;
    cluster.0[old].stop().await;
    let (new, term) = cluster.leader().await;
    assert_eq!(cluster.0[new].memory.lengths.lock().len(), 20);
    let stale = cluster.0[new].consensus().propose(ProposalId { term: old_term, sequence: 0 }, vec![put(99, 1)]);
    assert_eq!(stale.await, Err(Deposed));
    assert!(term > old_term);
    cluster.write(20..30).await;
    let status = cluster.0[cluster.leader().await.0].consensus().status();
    assert!(!status.servers[old].reachable && status.servers[old].lag >= 10, "{status:?}");
    cluster.0[old].start().await;
    cluster.all_hold(30).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn all_servers_restart_with_or_without_their_state_folder() {
    let mut cluster = Cluster::planned();
    cluster.0.iter_mut().for_each(|server| server.config.snapshot_after_entries = 20);
    let mut cluster = cluster.start().await;
    cluster.write(1..50).await;
    for server in &mut cluster.0 {
        server.stop().await;
    }
    std::fs::remove_dir_all(cluster.0[0].config.data_dir.join("state")).unwrap();
    std::fs::write(cluster.0[1].config.data_dir.join("snapshots/current"), "damaged").unwrap();
    for server in &mut cluster.0 {
        server.config.peers.clear();
        server.start().await;
    }
    cluster.write(50..51).await;
    cluster.all_hold(51).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_behind_the_log_catches_up_by_snapshot() {
    let mut cluster = Cluster::planned();
    cluster.0.iter_mut().for_each(|server| server.config.snapshot_after_entries = 10);
    let mut cluster = cluster.start().await;
    let away = (cluster.leader().await.0 + 1) % 3;
    cluster.0[away].stop().await;
    cluster.write(1..200).await;
    cluster.0[away].start().await;
    cluster.all_hold(200).await;
    let returned = &mut cluster.0[away];
    assert!(returned.memory.proposals.lock().iter().all(|(id, _)| id.sequence != 1));
    returned.stop().await;
    std::fs::remove_dir_all(returned.config.data_dir.join("state")).unwrap();
    returned.start().await;
    cluster.write(200..201).await;
    cluster.all_hold(201).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_proposal_arrives_whole() {
    let mut cluster = Cluster::planned();
    // A debug build on a busy machine can take longer over one part than the default allows.
    cluster.0.iter_mut().for_each(|server| server.config.election_timeout = Duration::from_secs(3));
    let cluster = cluster.start().await;
    let changes: Vec<_> = (1..4000).map(|key| put(key, if key % 1000 == 0 { 4 << 20 } else { 7000 })).collect();
    let (leader, term) = cluster.leader().await;
    let id = ProposalId { term, sequence: 1 };
    cluster.0[leader].consensus().propose(id, changes).await.unwrap();
    cluster.all_hold(4000).await;
    for server in &cluster.0 {
        assert_eq!(server.memory.proposals.lock().last(), Some(&(id, 3999)));
        assert_eq!(server.consensus().reader().get(b"2000").unwrap().unwrap().len(), 4 << 20);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_hands_over() {
    let cluster = Cluster::planned().start().await;
    let (old, old_term) = cluster.leader().await;
    cluster.0[old].consensus().hand_over().await;
    let following = || match cluster.0[old].leadership() {
        Leadership::Follower { leader, .. } => Some(leader),
        _ => None,
    };
    let successor = until("the old leader to follow", following).await;
    assert_eq!(cluster.0[cluster.leader().await.0].config.name, successor);
    assert_eq!(cluster.0[old].consensus().confirm(old_term).await, Err(Deposed));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_isolated_leader_lets_its_callers_go_and_leads_again_only_with_all_applied() {
    let mut cluster = Cluster::planned().start().await;
    let (leader, term) = cluster.leader().await;
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);
    let consensus = cluster.0[leader].consensus().clone();
    cluster.0[first].stop().await;
    cluster.0[second].stop().await;
    let proposal = consensus.propose(ProposalId { term, sequence: 1 }, vec![put(1, 1)]);
    assert_eq!(tokio::join!(proposal, consensus.confirm(term)), (Err(Deposed), Err(Deposed)));
    assert!(matches!(cluster.0[leader].leadership(), Leadership::Unknown));

    cluster.0[first].start().await;
    let (leader, term) = cluster.leader().await;
    let on_return = cluster.0[leader].memory.lengths.lock().len();
    cluster.0[leader].consensus().confirm(term).await.unwrap();
    cluster.write(2..3).await;
    assert_eq!(cluster.0[leader].memory.lengths.lock().len(), on_return + 1);
}
