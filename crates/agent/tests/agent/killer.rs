//! Time limits, `failover_after` and clean-ups.

use std::fs;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use quoron_proto::agent::Assignment;
use quoron_proto::v1::Step;
use quoron_proto::v1::StepState::{Failed, Lost, Succeeded, TimedOut};
use rustix::process::{Signal, kill_process_group};

use crate::link::report_without_lease;
use crate::rig::{Rig, SECRET, SHORT_LEASE, assignment, is_alive, millis, until, with_task};

pub fn all() -> Vec<Trial> {
    crate::trials![
        a_timeout_shows_the_processes_and_kills_those_that_ignore_term,
        a_diagnosis_is_bounded,
        the_tasks_timeout_adds_up_steps_but_not_waiting,
        output_puts_off_the_idle_timeout,
        failover_after_keeps_a_step_alive_without_a_leader,
        the_watchdog_keeps_to_failover_after,
        a_cleanup_runs_only_on_stop,
    ]
}

async fn a_timeout_shows_the_processes_and_kills_those_that_ignore_term() {
    let rig = Rig::new(|config| config.kill_grace = Duration::from_millis(300));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    // The secret lies where the command line is cut.
    let name = format!("{}{SECRET}{}", "x".repeat(190), "y".repeat(50));
    let script = format!("trap '' TERM; sleep 61 & echo $! >> ids; (exec -a {name} sleep 62) & echo $$ >> ids; wait");
    let began = Instant::now();
    let result = leader.run(1, Step { timeout: millis(1500), ..rig.shell(&script) }).await;
    assert_eq!((result.state(), &*result.error), (TimedOut, "exceeded the step's timeout of 1s 500ms"));
    let processes = rig.processes("ids", 2).await;
    assert!(!processes.iter().any(is_alive) && began.elapsed() >= Duration::from_millis(1800));

    let lines: Vec<_> = result.diagnosis.lines().collect();
    assert!(lines[0].starts_with(&format!("{} S (sleeping) bash ", processes[1])), "{lines:?}");
    assert_eq!(lines[1], format!("  {} S (sleeping) sleep 61", processes[0]));
    assert!(lines[2].ends_with("xx***yyyy…") && result.start_time.is_some(), "{lines:?}");
    agent.stop().await;
}

async fn a_diagnosis_is_bounded() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let script = format!("for n in {{1..30}}; do (exec -a {} sleep 60) & done; echo ready; wait", "é".repeat(200));
    let result = leader.run(1, Step { idle_timeout: millis(2000), ..rig.shell(&script) }).await;
    assert!((4000..=4096).contains(&result.diagnosis.len()) && result.diagnosis.ends_with('…'), "{result:?}");
    agent.stop().await;
}

async fn the_tasks_timeout_adds_up_steps_but_not_waiting() {
    let rig = Rig::new(|config| config.lease = Duration::from_secs(60));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let steps = ["true", "sleep 1", "sleep 1.5"].map(|script| rig.shell(script));
    leader.assign(with_task(assignment(1, steps), |task| task.timeout = millis(2200)));
    assert_eq!(leader.report(1).await.state(), Succeeded);
    // The agent waits two seconds for the acknowledgement, and then dials again.
    let mut leader = rig.accept().await;
    leader.acknowledge(1, 1, false);
    assert_eq!(leader.report(1).await.state(), Succeeded);
    leader.acknowledge(1, 2, false);
    let result = leader.finish(1).await;
    assert_eq!((result.state(), &*result.error), (TimedOut, "exceeded the task's timeout of 2s 200ms"));
    agent.stop().await;
}

async fn output_puts_off_the_idle_timeout() {
    let rig = Rig::new(|_| ());
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let patient = Step { idle_timeout: millis(60_000), ..rig.shell("sleep 1.2") };
    let chatty = rig.shell("for n in {1..15}; do printf .; sleep 0.1; done; sleep 60");
    leader.assign(with_task(assignment(1, [patient, chatty]), |task| task.idle_timeout = millis(1000)));
    assert_eq!(leader.report(1).await.state(), Succeeded);
    leader.acknowledge(1, 1, false);
    let result = leader.finish(1).await;
    assert_eq!((result.state(), result.output), (TimedOut, ".".repeat(15)));
    assert_eq!(result.error, "printed nothing for the task's idle_timeout of 1s");
    agent.stop().await;
}

fn sleeper(rig: &Rig, fence: u64, failover_millis: u64) -> Assignment {
    let step = rig.shell(&format!("echo $$ > ids-{fence}; until [ -e go ]; do sleep 0.05; done"));
    with_task(assignment(fence, [step]), |task| task.failover_after = millis(failover_millis))
}

async fn failover_after_keeps_a_step_alive_without_a_leader() {
    let rig = Rig::new(|config| config.lease = SHORT_LEASE);
    let (agent, leader) = (rig.start().await, rig.accept().await);
    leader.assign(sleeper(&rig, 1, 60_000));
    leader.assign(sleeper(&rig, 2, 1));
    rig.processes("ids-1", 1).await;
    rig.processes("ids-2", 1).await;
    drop(leader);
    assert_eq!(report_without_lease(&rig).await.state(), Lost);

    let mut leader = rig.accept().await;
    assert_eq!(leader.hello.reports.iter().map(|report| report.fence).collect::<Vec<_>>(), [2]);
    leader.acknowledge(2, 1, true);
    assert_eq!(leader.run(3, rig.shell("true")).await.state(), Succeeded);
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(leader.finish(1).await.state(), Succeeded);
    agent.stop().await;
}

async fn the_watchdog_keeps_to_failover_after() {
    let rig = Rig::new(|_| ());
    let ((_process, agent), leader) = (rig.spawn(), rig.accept().await);
    leader.assign(sleeper(&rig, 1, 3 * SHORT_LEASE.as_millis() as u64));
    leader.assign(sleeper(&rig, 2, 0));
    let (patient, plain) = (rig.processes("ids-1", 1).await[0], rig.processes("ids-2", 1).await[0]);
    kill_process_group(agent, Signal::STOP).unwrap();
    // This is the promise itself, and so a fixed time.
    let promised = tokio::time::sleep(3 * SHORT_LEASE);
    until(|| !is_alive(&plain)).await;
    assert!(is_alive(&patient));
    promised.await;
    assert!(!is_alive(&patient));
}

async fn a_cleanup_runs_only_on_stop() {
    let rig = Rig::new(|config| drop(config.secrets.insert("token".into(), "t0ken".into())));
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let cleanup = |fence, on_stop: &str| {
        let step = Step {
            on_stop: on_stop.into(),
            env: [("JOB".into(), "nightly".into())].into(),
            secrets: vec!["TOKEN".into()],
            timeout: millis(1),
            ..rig.shell("touch ran")
        };
        Assignment {
            cleanup: true,
            first_step: 2,
            ..assignment(fence, [rig.shell("touch ran"), step, rig.shell("touch ran")])
        }
    };
    leader.assign(cleanup(1, r#"sleep 0.1; echo "$JOB $TOKEN $QUORON_STEP_ID" | tee seen"#));
    let result = leader.report(1).await;
    assert_eq!((result.step, result.state(), &*result.output), (2, Succeeded, "nightly *** etl/load.7.2\n"));
    assert_eq!(fs::read_to_string(rig.path("seen")).unwrap(), "nightly t0ken etl/load.7.2\n");
    leader.acknowledge(1, 2, false);

    leader.assign(cleanup(2, "exit 4"));
    let result = leader.finish(2).await;
    assert_eq!((result.state(), result.exit_code), (Failed, Some(4)));
    leader.assign(cleanup(3, ""));
    assert_eq!(leader.finish(3).await.state(), Succeeded);
    agent.stop().await;
    assert!(!rig.path("ran").exists());
}
