//! A separate agent is lost in the middle of a step, or loses the servers.

use quoron_proto::v1::StepState::{Lost, Succeeded};
use quoron_proto::v1::{AgentState, RunState, WaitReason};
use quoron_tests::{Cluster, Database, Process, Relay, is_alive, wait_for};
use serde_json::json;

use crate::scene::{LEASE, Scene};
use crate::support::*;

/// For agents whose runs are bound, and so do not mind a lease that runs out by accident.
const SHORT_LEASE: (&str, &str) = ("QUORON_AGENT_LEASE", "1s");

fn lose_an_agent(fault: fn(&mut Process, &Relay), recovery: fn(&mut Process, &Relay)) {
    let database = Database::postgres();
    let cluster = servers_without_agents(1).start();
    let relay = Relay::to(&cluster.servers[0].address());
    let flags = ["--datasource", &format!("default={}", database.url())];
    let mut victim =
        cluster.start_agent("victim", &flags, &[("QUORON_AGENT_LEASE", LEASE), ("QUORON_ADDR", &relay.address())]);
    let _survivor = cluster.start_agent("survivor", &flags, &[]);
    let scene = Scene::start(&cluster, &database);
    fault(&mut victim, &relay);
    scene.expect_handover(&cluster, "victim");

    recovery(&mut victim, &relay);
    define(&cluster, [with(shell_task("after", "true"), json!({"agent": "victim"}))]);
    cluster.complete_run("after");
    scene.assert_each_ran_once(&cluster, "victim");
}

#[test]
fn a_killed_agent_leaves_nothing_for_its_successor_to_meet() {
    lose_an_agent(|agent, _| agent.kill(), |agent, _| agent.spawn());
}

#[test]
fn a_frozen_agent_leaves_nothing_for_its_successor_to_meet() {
    lose_an_agent(|agent, _| agent.freeze(), |agent, _| agent.thaw());
}

#[test]
fn an_agent_that_is_cut_off_leaves_nothing_for_its_successor_to_meet() {
    lose_an_agent(|_, relay| relay.cut(), |_, relay| relay.mend());
}

/// Lets this many leases of a second pass, by the step's own count.
fn outlast_leases(cluster: &Cluster, count: usize) {
    let ticks = || cluster.sandbox.read("ticks").lines().count();
    let goal = ticks() + count * 10;
    wait_for("the step to go on", || ticks() > goal);
}

const TICKING: &str = "until [ -e open ]; do echo >> ticks; sleep 0.1; done";

#[test]
fn a_pinned_task_runs_through_an_outage_of_all_servers_and_is_recorded_afterwards() {
    let mut cluster = servers_without_agents(3).start();
    let _agents = ["home", "other"].map(|name| cluster.start_agent(name, &[], &[SHORT_LEASE]));
    let steps = json!([{"shell": TICKING}, {"shell": "echo second | tee -a trace"}]);
    define(&cluster, [json!({"name": "pinned", "agent": "home", "steps": steps})]);
    cluster.start_run("pinned");
    outlast_leases(&cluster, 0);

    cluster.servers.iter_mut().for_each(|server| server.kill());
    outlast_leases(&cluster, 4);
    release(&cluster);
    wait_for("the second step", || cluster.sandbox.read("trace") == "second\n");

    cluster.start();
    let run = cluster.wait_for_state("pinned", 1, RunState::Succeeded);
    assert_eq!(step_states(&run), [(1, Succeeded), (2, Succeeded)]);
    assert_eq!((run.attempts, run.steps[1].output.as_str()), (1, "second\n"));
    assert_eq!(cluster.sandbox.read("trace"), "second\n");
}

#[test]
fn failover_after_keeps_a_step_alive_past_the_lease() {
    let cluster = servers_without_agents(1).start();
    let relay = Relay::to(&cluster.servers[0].address());
    let lease = ("QUORON_AGENT_LEASE", "2s");
    let _first = cluster.start_agent("first", &[], &[lease, ("QUORON_ADDR", &relay.address())]);
    let _second = cluster.start_agent("second", &[], &[]);
    define(&cluster, [with(shell_task("patient", TICKING), json!({"failover_after": "1h"}))]);
    cluster.start_run("patient");
    outlast_leases(&cluster, 0);

    relay.cut();
    assert_eq!(cluster.wait_for_state("patient", 1, RunState::Unknown).agent, "first");
    outlast_leases(&cluster, 1);
    relay.mend();
    release(&cluster);
    assert_eq!(step_states(&cluster.wait_for_state("patient", 1, RunState::Succeeded)), [(1, Succeeded)]);
}

#[test]
fn a_bound_run_of_a_silent_agent_keeps_its_task_busy_until_it_is_given_up() {
    let cluster = servers_without_agents(1).start();
    let only = cluster.start_agent("only", &[], &[SHORT_LEASE]);
    define(&cluster, [shell_task("bound", HELD)]);
    cluster.start_run("bound");
    let step = wait_until_held(&cluster, "bound.1.1");
    only.freeze();
    cluster.wait_for_agent("only", AgentState::Silent);
    assert_mentions(&cluster.wait_for_state("bound", 1, RunState::Unknown).message, &["only", "cancel --force"]);
    assert_waits(&cluster, "bound", cluster.start_run("bound"), WaitReason::Overlap);
    assert!(is_alive(step));

    cluster.cli(&["cancel", "--force", "bound.1"]).success();
    assert_waits(&cluster, "bound", 2, WaitReason::Agent);
    only.thaw();
    wait_for("the abandoned step to be stopped", || !is_alive(step));
    release(&cluster);
    cluster.wait_for_state("bound", 2, RunState::Succeeded);
}

#[test]
fn a_restarted_agent_gives_up_its_runs_at_once_and_each_follows_on_lost() {
    let cluster = servers_without_agents(1).start();
    let mut agent = cluster.start_agent("only", &[], &[("QUORON_AGENT_LEASE", "1h")]);
    let policies = ["resume", "restart", "fail"];
    let steps = json!([{"shell": "true"}, {"shell": HELD}]);
    define(&cluster, policies.map(|name| json!({"name": name, "on_lost": name, "steps": steps})));
    let pids = policies.map(|name| wait_until_held(&cluster, &format!("{name}.{}.2", cluster.start_run(name))));
    agent.kill();
    wait_for("the steps to die with their agent", || !pids.into_iter().any(is_alive));
    release(&cluster);
    cluster.attach(&mut agent);

    let history = |name, state| step_states(&cluster.wait_for_state(name, 1, state));
    assert_eq!(history("resume", RunState::Succeeded), [(1, Succeeded), (2, Lost), (2, Succeeded)]);
    assert_eq!(history("restart", RunState::Succeeded), [(1, Succeeded), (2, Lost), (1, Succeeded), (2, Succeeded)]);
    assert_eq!(history("fail", RunState::Failed), [(1, Succeeded), (2, Lost)]);
}

#[test]
fn a_run_that_moves_to_another_host_makes_its_files_again_unless_it_is_portable() {
    let cluster = servers_without_agents(1).start();
    let mut first = cluster.start_agent("first", &["--host", "north"], &[("QUORON_AGENT_STOP_WAIT", "0")]);
    let task =
        |name| json!({"name": name, "portable": name == "portable", "steps": [{"shell": "true"}, {"shell": HELD}]});
    define(&cluster, ["local", "portable"].map(task));
    for name in ["local", "portable"] {
        wait_until_held(&cluster, &format!("{name}.{}.2", cluster.start_run(name)));
    }
    assert!(first.terminate().success());
    release(&cluster);
    let _second = cluster.start_agent("second", &["--host", "south"], &[]);

    let history = |name| step_states(&cluster.wait_for_state(name, 1, RunState::Succeeded));
    assert_eq!(history("local"), [(1, Succeeded), (2, Lost), (1, Succeeded), (2, Succeeded)]);
    assert_eq!(history("portable"), [(1, Succeeded), (2, Lost), (2, Succeeded)]);
}
