//! The conversation with the leader.

use std::assert_matches;
use std::fs;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use quoron_proto::agent::{Assignment, Grant, Hello, OutputRequest, Rejection};
use quoron_proto::v1::StepResult;
use quoron_proto::v1::StepState::{self, Cancelled, Lost, Succeeded};

use crate::rig::{Request, Response, Rig, SHORT_LEASE, assignment, is_alive, until};

pub fn all() -> Vec<Trial> {
    crate::trials![
        each_step_waits_for_the_last_ones_acknowledgement,
        nothing_starts_before_the_first_grant,
        an_agent_that_stops_before_its_first_grant_hands_its_work_back,
        a_step_outlasts_a_frozen_leader_and_several_leases,
        a_lease_that_ends_between_steps_loses_the_next,
        a_bound_attempt_needs_no_leader,
        a_step_that_needs_cleaning_up_begins_only_when_earlier_results_are_saved,
        an_attempt_that_is_over_is_stopped_unreported,
        a_restarted_agent_sends_old_reports,
        a_rejected_agent_tries_again_slowly,
        shutdown_lets_short_steps_finish,
    ]
}

fn reported(hello: &Hello) -> Vec<(u32, StepState)> {
    hello.reports.iter().flat_map(|report| &report.result).map(|result| (result.step, result.state())).collect()
}

/// Grants nothing, until a step is reported as lost.
pub async fn report_without_lease(rig: &Rig) -> StepResult {
    loop {
        let mut leader = rig.accept_granting(false).await;
        let mut reports = leader.hello.reports.clone();
        loop {
            if let Some(lost) = reports.drain(..).flat_map(|report| report.result).find(|end| end.state() == Lost) {
                return lost;
            }
            match leader.requests.recv().await {
                Some(Request::Report(report)) => reports.push(*report),
                Some(_) => {}
                None => break,
            }
        }
    }
}

async fn each_step_waits_for_the_last_ones_acknowledgement() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let attempt = assignment(1, ["echo 1 >> log", "echo 2 >> log", "echo 3 >> log"].map(|script| rig.shell(script)));
    leader.assign(attempt.clone());
    leader.assign(attempt.clone());
    assert_eq!(leader.report(1).await.step, 1);

    // The agent gives the link up for want of an answer.
    let mut leader = rig.accept().await;
    assert_eq!((&*leader.hello.fences, &*reported(&leader.hello)), (&[1][..], &[(1, Succeeded)][..]));
    assert_eq!(fs::read_to_string(rig.path("log")).unwrap(), "1\n");
    leader.acknowledge(1, 1, false);
    assert_eq!(leader.report(1).await.step, 2);
    leader.stop(1);
    let next = leader.finish(1).await;
    assert_eq!((next.step, next.state(), next.start_time), (3, Cancelled, None));

    leader.assign(attempt);
    assert_eq!(leader.run(2, rig.shell("cat log")).await.output, "1\n2\n");
    agent.stop().await;
    assert_eq!(fs::read_dir(rig.path("data/reports")).unwrap().count(), 0);
}

async fn nothing_starts_before_the_first_grant() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept_granting(false).await);
    leader.assign(assignment(1, [rig.shell("touch stale")]));
    assert_matches!(leader.requests.recv().await, Some(Request::Renew(_)));

    let mut leader = rig.accept_granting(false).await;
    assert!(leader.hello.fences.is_empty());
    let Some(Request::Renew(renew)) = leader.requests.recv().await else { panic!("no renewal") };
    leader.granting.store(true, Ordering::Relaxed);
    leader.assign(assignment(2, [rig.shell("touch stale")]));
    leader.assign(assignment(3, [rig.shell("test ! -e stale")]));
    leader.stop(2);
    assert_eq!(leader.finish(2).await.state(), Cancelled);
    leader.send(Response::Grant(Grant { sequence: renew.sequence }));
    assert_eq!(leader.finish(3).await.state(), Succeeded);
    agent.stop().await;
}

async fn an_agent_that_stops_before_its_first_grant_hands_its_work_back() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept_granting(false).await);
    leader.assign(assignment(1, [rig.shell("touch started")]));
    // The answer shows that the assignment has arrived.
    leader.send(Response::OutputRequest(OutputRequest::default()));
    while !matches!(leader.requests.recv().await.unwrap(), Request::OutputPiece(_)) {}

    agent.shutdown.cancel();
    let goodbye = loop {
        if let Request::Goodbye(said) = leader.requests.recv().await.unwrap() {
            break said;
        }
    };
    assert_eq!(goodbye.declined_fences, [1]);
    agent.stop().await;
    assert!(!rig.path("started").exists());
}

async fn a_step_outlasts_a_frozen_leader_and_several_leases() {
    let rig = Rig::new(|config| config.lease = SHORT_LEASE);
    let (agent, frozen) = (rig.start().await, rig.accept().await);
    frozen.assign(assignment(1, [rig.shell("echo $$ > ids; sleep 6")]));
    rig.processes("ids", 1).await;
    frozen.granting.store(false, Ordering::Relaxed);
    let mut leader = rig.accept().await;
    assert_eq!(leader.hello.fences, [1]);
    assert_eq!(leader.finish(1).await.state(), Succeeded);
    agent.stop().await;
}

async fn a_lease_that_ends_between_steps_loses_the_next() {
    let rig = Rig::new(|config| config.lease = SHORT_LEASE);
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    leader.assign(assignment(1, [rig.shell("true"), rig.shell("touch second")]));
    leader.report(1).await;
    drop(leader);
    assert_eq!(report_without_lease(&rig).await.step, 2);

    let mut leader = rig.accept().await;
    assert_eq!(reported(&leader.hello), [(1, Succeeded), (2, Lost)]);
    leader.acknowledge(1, 1, false);
    leader.acknowledge(1, 2, true);
    assert_eq!(leader.run(2, rig.shell("test ! -e second")).await.state(), Succeeded);
    agent.stop().await;
}

async fn a_bound_attempt_needs_no_leader() {
    let rig = Rig::new(|config| config.lease = Duration::from_secs(1));
    let (agent, leader) = (rig.start().await, rig.accept_granting(false).await);
    let steps = ["true", "sleep 1", "echo $$ > ids; sleep 60"].map(|script| rig.shell(script));
    leader.assign(Assignment { bound: true, ..assignment(1, steps) });
    rig.processes("ids", 1).await;
    while reported(&rig.accept().await.hello) != [(1, Succeeded), (2, Succeeded)] {}
    agent.stop().await;
}

async fn a_step_that_needs_cleaning_up_begins_only_when_earlier_results_are_saved() {
    let rig = Rig::new(|_| ());
    let (agent, leader) = (rig.start().await, rig.accept().await);
    let mut steps =
        ["true", "echo second-result", "grep -qr second-result data/reports"].map(|script| rig.shell(script));
    steps[2].on_stop = "true".to_owned();
    // From here on, the leader is silent.
    leader.granting.store(false, Ordering::SeqCst);
    leader.assign(Assignment { bound: true, ..assignment(1, steps) });
    let last = loop {
        if let [_, _, third] = reported(&rig.accept_granting(false).await.hello)[..] {
            break third;
        }
    };
    assert_eq!(last, (3, Succeeded));
    agent.stop().await;
}

async fn an_attempt_that_is_over_is_stopped_unreported() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    leader.assign(assignment(1, [rig.shell("echo $$ > ids; sleep 60")]));
    let process = rig.processes("ids", 1).await[0];
    leader.acknowledge(1, 0, true);
    until(|| !is_alive(&process)).await;
    agent.stop().await;
    assert_matches!(leader.requests.recv().await, Some(Request::Retire(_)));
    assert_matches!(leader.requests.recv().await, Some(Request::Goodbye(_)));
}

async fn a_restarted_agent_sends_old_reports() {
    let rig = Rig::new(|_| ());
    let ((mut process, _), mut first) = (rig.spawn(), rig.accept().await);
    first.assign(assignment(1, [rig.shell("echo kept")]));
    let result = first.report(1).await;
    until(|| rig.path("data/reports/1").exists()).await;
    process.kill().await.unwrap();

    let (before, agent) = (first.hello.profile.unwrap(), rig.start().await);
    let leader = loop {
        let leader = rig.accept().await;
        if leader.hello.profile.as_ref().unwrap().session != before.session {
            break leader;
        }
    };
    assert_eq!(leader.hello.profile.as_ref().unwrap().instance, before.instance);
    assert_eq!((&*leader.hello.fences, leader.hello.reports[0].result.as_ref()), (&[1][..], Some(&result)));
    leader.acknowledge(1, 1, true);
    until(|| !rig.path("data/reports/1").exists()).await;
    agent.stop().await;
}

async fn a_rejected_agent_tries_again_slowly() {
    let rig = Rig::new(|_| ());
    let (agent, leader) = (rig.start().await, rig.accept().await);
    let rejected = Instant::now();
    leader.send(Response::Rejection(Rejection { message: "the name is taken".into() }));
    rig.accept().await;
    assert!(rejected.elapsed() >= Duration::from_secs(2));
    agent.stop().await;
}

async fn shutdown_lets_short_steps_finish() {
    let rig = Rig::new(|config| config.stop_wait = Duration::from_secs(1));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let short = rig.shell("echo $$ >> ids; until [ -e go ]; do sleep 0.01; done");
    leader.assign(assignment(1, [short, rig.shell("touch second")]));
    leader.assign(assignment(2, [rig.shell("echo $$ >> ids; sleep 60")]));
    let processes = rig.processes("ids", 2).await;

    agent.shutdown.cancel();
    assert_matches!(leader.requests.recv().await, Some(Request::Retire(_)));
    leader.assign(assignment(3, [rig.shell("touch second")]));
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(leader.report(1).await.state(), Succeeded);
    assert_eq!(leader.finish(1).await.state(), Lost);
    assert_eq!(leader.report(2).await.error, "the agent was shut down");
    assert_matches!(leader.requests.recv().await, Some(Request::Goodbye(said)) if said.declined_fences == [3]);
    agent.stop().await;
    assert!(!processes.iter().any(is_alive) && !rig.path("second").exists());

    let agent = rig.start().await;
    assert_eq!(reported(&rig.accept().await.hello), [(1, Lost)]);
    agent.stop().await;
}
