//! Closed by default.

use std::fs;
use std::net::TcpListener;

use quoron_tests::{Grpcurl, Port, SECRET, Sandbox, block_on, run, wait_for};
use serde_json::json;

use crate::support::*;

fn assert_closed(grpcurl: &Grpcurl, methods: &[String]) {
    for method in methods {
        for token in [None, Some("wrong")] {
            assert_mentions(&grpcurl.clone().token(token).call(method, &json!({})).failure(), &["Unauthenticated"]);
        }
    }
}

#[test]
fn every_management_call_needs_the_token() {
    let cluster = servers(3).start();
    let grpcurl = Grpcurl::new(&cluster.server(&cluster.follower()).address());
    let methods = grpcurl.methods("quoron.");
    assert!(methods.contains(&"quoron.v1.ClusterService.Pause".to_owned()), "{methods:?}");
    assert_closed(&grpcurl, &methods);
    assert!(!cluster.status().paused);
    assert_mentions(&run(cluster.quoron().env("QUORON_TOKEN", "wrong").arg("list")).failure(), &["not valid"]);
    assert_mentions(&run(cluster.quoron().env_remove("QUORON_TOKEN").arg("list")).failure(), &["QUORON_TOKEN"]);
}

#[test]
fn every_call_of_peers_and_agents_needs_the_token() {
    let cluster = servers(1).start();
    // Reflection leaves these services out.
    let mut grpcurl = Grpcurl::new(&cluster.servers[0].address()).flags(&["-import-path", &in_repository("proto")]);
    for folder in ["quoron/internal/v1", "quoron/agent/v1"] {
        for file in fs::read_dir(in_repository(&format!("proto/{folder}"))).unwrap() {
            grpcurl = grpcurl.flags(&["-proto", &format!("{folder}/{}", file.unwrap().file_name().display())]);
        }
    }
    let methods = grpcurl.methods("quoron.");
    assert_mentions(&methods.join(" "), &["RaftService.Append", "PeerService.Announce", "LinkService.Attach"]);
    assert_closed(&grpcurl, &methods);
}

/// Both versions have the same shape, and no type in common.
macro_rules! reflected_services {
    ($version:ident, $address:expr) => {
        block_on(async {
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::{ServerReflectionRequest, server_reflection_request::MessageRequest};

            let channel = tonic::transport::Endpoint::new(format!("http://{}", $address)).unwrap().connect_lazy();
            let message_request = Some(MessageRequest::ListServices(String::new()));
            let requests = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
            let replies = ServerReflectionClient::new(channel).server_reflection_info(requests).await;
            format!("{:?}", replies.unwrap().into_inner().message().await.unwrap())
        })
    };
}

#[test]
fn health_and_both_versions_of_reflection_are_open() {
    let cluster = servers(1).start();
    let address = cluster.servers[0].address();
    for services in [reflected_services!(v1, address), reflected_services!(v1alpha, address)] {
        assert_mentions(&services, &["quoron.v1.TaskService", "grpc.health.v1.Health"]);
    }
    let health = || Grpcurl::new(&address).call("grpc.health.v1.Health.Check", &json!({})).json();
    wait_for("the server to be healthy", || health()["status"] == "SERVING");
}

#[test]
fn an_address_beyond_loopback_is_refused_before_it_is_bound() {
    let (sandbox, port) = (Sandbox::default(), Port::reserve());
    // With the port held, a server that tried to bind would report that instead, and never listen.
    let _held = TcpListener::bind(port.address()).unwrap();
    let everywhere = format!("0.0.0.0:{}", port.address().port());
    let refusal = run(sandbox.quoron().args(["serve", "--data-dir", "data", "--listen", &everywhere])).failure();
    assert_mentions(&refusal, &[&everywhere, "--plaintext"]);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn steps_inherit_no_credential() {
    let url = "postgres://user:database-password@127.0.0.1/never-used";
    let builder = servers(1).env("QUORON_TOKEN", SECRET).env("QUORON_DATASOURCES_UNUSED", url);
    let cluster = builder.env("ORDINARY", "inherited").start();
    // Into files, as output is masked.
    let steps = json!([{"shell": "env > shell.env"}, {"exec": ["sh", "-c", "env > exec.env"]}]);
    define(&cluster, [json!({"name": "look", "steps": steps})]);
    cluster.complete_run("look");
    for file in ["shell.env", "exec.env"] {
        let variables = cluster.sandbox.read(file);
        assert!(variables.contains("ORDINARY=inherited"), "{file} lacks an ordinary variable");
        assert!(!variables.contains(SECRET) && !variables.contains("database-password"), "{file} holds a credential");
    }
}
