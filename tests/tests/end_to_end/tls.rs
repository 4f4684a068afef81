//! TLS on the port, and the Unix socket beside it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::process::Command;

use quoron_tests::{Cluster, Grpcurl, Outcome, PATIENCE, Port, SECRET, Sandbox, run, wait_for};
use serde_json::json;

const TASKS: &str = "tasks: [{name: hello, steps: [{shell: echo sealed}]}]";

fn certs(sandbox: &Sandbox, arguments: &[&str]) {
    run(sandbox.quoron().arg("certs").args(arguments)).success();
}

/// The cluster's own way to start waits with a client that has no TLS.
fn start(cluster: &mut Cluster) {
    cluster.servers.iter_mut().for_each(|server| server.start());
}

fn list(cluster: &Cluster, authority: &str) -> Outcome {
    cluster.cli(&["list", "--tls-ca", authority])
}

fn tool(sandbox: &Sandbox, line: &str) -> Outcome {
    run(Command::new("sh").args(["-ec", line]).current_dir(sandbox.path("")))
}

#[track_caller]
fn assert_says(text: String, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
}

#[test]
fn servers_an_agent_and_clients_talk_over_tls_and_move_to_another_authority() {
    let mut cluster = Cluster::builder(3).flags(["--tls-dir", "tls", "--no-agent"]).prepare();
    certs(&cluster.sandbox, &["old", "a", "b", "c"]);
    certs(&cluster.sandbox, &["new", "a", "b", "c"]);
    symlink("old", cluster.sandbox.path("tls")).unwrap();
    start(&mut cluster);
    let _agent = cluster.start_agent("worker", &[], &[("QUORON_TLS_CA", "tls/ca.pem")]);
    cluster.sandbox.write("tasks.yaml", TASKS);
    cluster.sandbox.write("client.toml", "[tls]\ndir = 'tls'");
    cluster.cli(&["apply", "-f", "tasks.yaml", "--config", "client.toml"]).success();
    cluster.cli(&["run", "--wait", "hello", "--tls-ca", "tls/ca.pem"]).success();
    assert_says(cluster.cli(&["logs", "hello", "--tls-ca", "tls/ca.pem"]).success(), &["sealed"]);
    for address in cluster.addresses() {
        let call = format!("grpcurl -cacert tls/ca.pem -H 'authorization: Bearer {SECRET}' {address}");
        assert_says(tool(&cluster.sandbox, &format!("{call} quoron.v1.TaskService.ListTasks")).success(), &["hello"]);
    }

    // As Kubernetes updates a mounted secret.
    tool(&cluster.sandbox, "ln -s new next; mv -T next tls").success();
    for address in cluster.addresses() {
        let call = || cluster.cli(&["list", "--tls-ca", "new/ca.pem", "--addr", &address]);
        wait_for("the new certificate", || call().status.success());
    }
    assert_says(list(&cluster, "old/ca.pem").failure(), &["unknown CA"]);
    // Leading or forwarding, a must dial the restarted b, and then the agent must dial anew.
    cluster.server_mut("b").kill();
    cluster.server_mut("c").kill();
    cluster.server_mut("b").start();
    cluster.cli(&["list", "--tls-ca", "new/ca.pem", "--addr", &cluster.server("a").address()]).success();
    cluster.server_mut("a").kill();
    cluster.server_mut("c").start();
    cluster.cli(&["run", "--wait", "hello", "--tls-ca", "new/ca.pem"]).success();
}

#[test]
fn a_server_joins_leads_and_removes_the_founder_over_tls() {
    let tls = ["--tls-dir", "tls"];
    let mut cluster = Cluster::builder(1).flags(tls).prepare();
    certs(&cluster.sandbox, &["tls", "a", "b"]);
    start(&mut cluster);
    cluster.sandbox.write("tasks.yaml", TASKS);
    let cli = |cluster: &Cluster, arguments: &[&str]| cluster.cli(&[arguments, &["--tls-ca", "tls/ca.pem"]].concat());
    cli(&cluster, &["apply", "-f", "tasks.yaml"]).success();

    let founder = cluster.server("a").address();
    cluster.place("b", Port::reserve(), &[&tls[..], &["--join", &founder]].concat(), &[]).start();
    wait_for("b to take the lead", || cli(&cluster, &["cluster", "transfer", "b"]).status.success());
    wait_for("a to be removed", || cli(&cluster, &["cluster", "remove", "a"]).status.success());
    let mut removed = cluster.set_aside("a");
    assert!(!removed.wait().success());
    assert_says(removed.log(), &["was removed from the cluster"]);
    cli(&cluster, &["run", "--wait", "hello"]).success();
}

#[test]
fn an_http_step_calls_only_a_server_whose_certificate_its_agent_trusts() {
    let mut cluster = Cluster::builder(1).flags(["--tls-dir", "tls", "--no-agent"]).prepare();
    certs(&cluster.sandbox, &["tls", "a"]);
    certs(&cluster.sandbox, &["other", "a"]);
    start(&mut cluster);
    let url = format!("https://{}/healthz", cluster.addresses()[0]);
    let call = |name: &str| {
        let trusted = format!("{name}/ca.pem");
        let _agent = cluster.start_agent(name, &[], &[("QUORON_TLS_CA", "tls/ca.pem"), ("SSL_CERT_FILE", &trusted)]);
        let task = json!({"name": name, "agent": name, "steps": [{"http": {"url": url}}]});
        cluster.sandbox.write("tasks.json", &json!({"tasks": [task]}).to_string());
        cluster.cli(&["apply", "-f", "tasks.json", "--tls-ca", "tls/ca.pem"]).success();
        cluster.cli(&["run", "--wait", name, "--tls-ca", "tls/ca.pem"])
    };
    call("tls").success();
    let refused = call("other");
    assert!(!refused.status.success());
    assert_says(refused.stdout, &["invalid peer certificate"]);
}

#[test]
fn peers_refuse_certificates_of_another_authority() {
    let mut cluster = Cluster::builder(2).flags(["--tls-dir", "tls", "--tls-ca", "other/ca.pem"]).prepare();
    certs(&cluster.sandbox, &["tls", "a", "b"]);
    certs(&cluster.sandbox, &["other", "a"]);
    start(&mut cluster);
    wait_for("a warning", || cluster.servers.iter().any(|server| server.log().contains("from an unknown CA")));
    fs::copy(cluster.sandbox.path("tls/ca.pem"), cluster.sandbox.path("other/ca.pem")).unwrap();
    wait_for("a leader", || list(&cluster, "tls/ca.pem").status.success());
}

#[test]
fn mismatches_name_their_cause_and_broken_files_change_nothing() {
    let mut cluster = Cluster::builder(1).flags(["--tls-dir", "tls"]).prepare();
    certs(&cluster.sandbox, &["tls", "a", "b"]);
    start(&mut cluster);
    let address = cluster.server("a").address();
    let mut stalled: Vec<_> = (0..50).map(|_| TcpStream::connect(&address).unwrap()).collect();
    stalled.iter_mut().step_by(2).for_each(|stream| stream.write_all(&[22, 3, 1]).unwrap());
    list(&cluster, "tls/ca.pem").success();

    assert_says(cluster.cli(&["list"]).failure(), &["only TLS", "https://"]);
    let secure = format!("https://{address}");
    assert_says(
        cluster.cli(&["list", "--addr", &secure]).failure(),
        &["unknown CA", "--tls-ca", "cannot connect with TLS"],
    );
    run(cluster.quoron().args(["list", "--addr", &secure]).env("SSL_CERT_FILE", "tls/ca.pem")).success();
    // This reaches the same listener on loopback, by a name that is neither loopback's nor the certificate's.
    let unnamed = address.replace("127.0.0.1", "0.0.0.0");
    assert_says(cluster.cli(&["list", "--addr", &unnamed, "--tls-ca", "tls/ca.pem"]).failure(), &["not for 0.0.0.0"]);
    let metrics =
        format!("curl -sSf --noproxy '*' --cacert tls/ca.pem -H 'authorization: Bearer {SECRET}' {secure}/metrics");
    assert_says(tool(&cluster.sandbox, &format!("{metrics} --http1.1")).success(), &["quoron_"]);

    tool(&cluster.sandbox, "mv tls/a.key kept.key; cp tls/b.key tls/a.key").success();
    wait_for("a warning", || {
        list(&cluster, "tls/ca.pem").success();
        cluster.server("a").log().contains("the key does not match")
    });
    tool(&cluster.sandbox, "mv kept.key tls/a.key").success();
    certs(&cluster.sandbox, &["tls", "a=0.0.0.0"]);
    wait_for("the renewal", || cluster.cli(&["list", "--addr", &unnamed, "--tls-ca", "tls/ca.pem"]).status.success());
}

#[test]
fn a_token_goes_beyond_loopback_in_clear_only_on_request() {
    let cluster = Cluster::builder(1).start();
    // The listener on loopback, by an address that a client cannot take for local.
    let address = cluster.server("a").address().replace("127.0.0.1", "0.0.0.0");
    assert_says(cluster.cli(&["list", "--addr", &address]).failure(), &["does not speak TLS", "--plaintext"]);
    cluster.cli(&["list", "--addr", &address, "--plaintext"]).success();
    cluster.cli(&["list", "--addr", &format!("http://{address}")]).success();
    run(cluster.quoron().args(["list", "--addr", &address]).env("QUORON_PLAINTEXT", "true")).success();
}

#[test]
fn a_users_own_rsa_chain_is_served() {
    let mut cluster = Cluster::builder(1).flags(["--tls-cert", "chain.pem", "--tls-key", "key.pem"]).prepare();
    let script = r"
        make() { name=$1; shift; openssl req -x509 -nodes -subj /CN=$name -keyout $name.key -out $name.pem $*; }
        curve='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
        make root $curve
        make middle $curve -CA root.pem -CAkey root.key
        make own -newkey rsa:2048 -CA middle.pem -CAkey middle.key \
            -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1
        { printf '\357\273\277'; cat own.pem middle.pem; } | sed 's/$/\r/' > chain.pem
        openssl rsa -in own.key -traditional | sed 's/$/\r/' > key.pem";
    tool(&cluster.sandbox, script).success();
    start(&mut cluster);
    list(&cluster, "root.pem").success();
    for (flags, expected) in [
        ("--tls-cert chain.pem --tls-key root.key", "does not match"),
        ("--tls-cert chain.pem", "--tls-key"),
        ("--tls-ca root.pem", "--tls-cert"),
        ("--tls-dir missing", "cannot be read"),
    ] {
        let mut serve = cluster.sandbox.quoron();
        assert_says(
            run(serve.args(["serve", "--listen", "127.0.0.1:0"]).args(flags.split(' '))).failure(),
            &[expected],
        );
    }
}

#[test]
fn the_socket_serves_with_tokens_and_minds_its_file() {
    let mut cluster = Cluster::builder(1).flags(["--socket", "q.sock", "--tls-dir", "tls"]).prepare();
    certs(&cluster.sandbox, &["tls", "a"]);
    let path = cluster.sandbox.path("q.sock");
    let start = |cluster: &mut Cluster| {
        start(cluster);
        wait_for("the socket", || UnixStream::connect(&path).is_ok());
    };
    start(&mut cluster);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    cluster.sandbox.write("tasks.yaml", TASKS);
    cluster.cli(&["apply", "-f", "tasks.yaml", "--addr", "unix:q.sock"]).success();
    let address = format!("unix://{}", path.display());
    assert_says(Grpcurl::new(&address).run(&["quoron.v1.TaskService.ListTasks"]).failure(), &["Unauthenticated"]);
    let grpcurl = Grpcurl::new(&address).token(Some(SECRET));
    // The second is what gRPC's C library sends.
    for flags in [&[][..], &["-authority", "tmp%2Fq.sock"]] {
        assert_says(grpcurl.clone().flags(flags).run(&["quoron.v1.TaskService.ListTasks"]).success(), &["hello"]);
    }
    let (mut stream, mut answer) = (UnixStream::connect(&path).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert_says(answer, &["HTTP/1.0 "]);

    for (file, expected) in [("q.sock", "another process listens"), ("tasks.yaml", "not a socket")] {
        let second = run(cluster.sandbox.quoron().args(["serve", "--listen", "127.0.0.1:0", "--socket", file]));
        assert_says(second.failure(), &[expected]);
    }
    assert_eq!(cluster.sandbox.read("tasks.yaml"), TASKS);
    cluster.server_mut("a").kill();
    assert!(fs::exists(&path).unwrap());
    start(&mut cluster);
    assert_says(cluster.cli(&["list", "--addr", &address]).success(), &["hello"]);
    assert!(cluster.server_mut("a").terminate().success() && !fs::exists(&path).unwrap());
}
