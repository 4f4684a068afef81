//! No process outlives its step, with cgroups (where the tests may make them) and without.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use quoron_proto::agent::Assignment;
use quoron_proto::v1::StepState::{Cancelled, Lost, Succeeded};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::rig::{Leader, Rig, SHORT_LEASE, assignment, is_alive, signal, until};

macro_rules! both_ways {
    ($($test:ident),* $(,)?) => {
        [true, false].into_iter().flat_map(|cgroups| [$(crate::trial(
            format!("{}::{}::cgroups_{cgroups}", module_path!(), stringify!($test)),
            move || $test(Rig::new(|config| config.cgroups = cgroups)),
        )),*]).collect()
    };
}

pub fn all() -> Vec<Trial> {
    both_ways![
        a_step_that_ends_takes_only_its_own_processes,
        a_stop_terminates_all_and_then_kills,
        steps_die_with_the_agents_group,
        steps_of_a_frozen_agent_die_within_the_lease,
        the_death_of_watchdog_or_keeper_loses_the_step,
        a_killed_agent_leaves_no_cgroup,
    ]
}

/// Writes the ids of five processes to the file `$ids`, four of which try to get away.
const FUGITIVES: &str = r#"
    export ids; stay='trap "" TERM; echo $$ >> $ids; exec sleep 60'
    setsid bash -c "$stay" &
    ( (setsid bash -c "$stay" &) & )
    timeout 60 bash -c "$stay" &
    env -i ids=$ids setsid --fork bash -c "$stay" > /dev/null 2>&1
    echo $$ >> $ids
"#;

/// Starts a step that ends when the file `end-<fence>` appears.
async fn start_fugitives(rig: &Rig, leader: &Leader, fence: u64, bound: bool) -> Vec<Pid> {
    let script = format!(
        "ids=ids-{fence}; echo $PPID > keeper-{fence}; {FUGITIVES}
        until [ -e end-{fence} ]; do sleep 0.05; done"
    );
    leader.assign(Assignment { bound, ..assignment(fence, [rig.shell(&script)]) });
    rig.processes(&format!("ids-{fence}"), 5).await
}

async fn keeper_and_watchdog(rig: &Rig, fence: u64) -> [Pid; 2] {
    let keeper = rig.processes(&format!("keeper-{fence}"), 1).await[0];
    let status = fs::read_to_string(format!("/proc/{keeper}/stat")).unwrap();
    let watchdog = Pid::from_raw(status.split(' ').nth(3).unwrap().parse().unwrap()).unwrap();
    assert_eq!(fs::read_to_string(format!("/proc/{watchdog}/comm")).unwrap(), "step-watchdog\n");
    [keeper, watchdog]
}

async fn a_step_that_ends_takes_only_its_own_processes(rig: Rig) {
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let (first, second) =
        (start_fugitives(&rig, &leader, 1, false).await, start_fugitives(&rig, &leader, 2, false).await);
    fs::write(rig.path("end-1"), "").unwrap();
    assert_eq!(leader.finish(1).await.state(), Succeeded);
    assert!(!first.iter().any(is_alive) && second.iter().all(is_alive));

    let helpers = keeper_and_watchdog(&rig, 2).await;
    fs::write(rig.path("end-2"), "").unwrap();
    leader.finish(2).await;
    agent.stop().await;
    assert!(!second.iter().chain(&helpers).any(is_alive));
}

async fn a_stop_terminates_all_and_then_kills(mut rig: Rig) {
    rig.config.kill_grace = Duration::from_secs(1);
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    let tidy = r#"setsid --fork bash -c 'trap "sleep 0.4; echo tidied; exit" TERM; echo $$ >> ids; sleep 60 & wait'"#;
    leader.assign(assignment(1, [rig.shell(&format!("ids=ids; trap 'exit 0' TERM; {tidy}; {FUGITIVES} wait"))]));
    let processes = rig.processes("ids", 6).await;
    let stopped = Instant::now();
    leader.stop(1);
    let result = leader.finish(1).await;
    assert_eq!((result.state(), &*result.output), (Cancelled, "tidied\n"));
    assert!(!processes.iter().any(is_alive) && stopped.elapsed() >= rig.config.kill_grace);
    agent.stop().await;
}

async fn steps_die_with_the_agents_group(rig: Rig) {
    let ((_process, agent), leader) = (rig.spawn(), rig.accept().await);
    let processes = start_fugitives(&rig, &leader, 1, true).await;
    let helpers = keeper_and_watchdog(&rig, 1).await;
    for harmless in [Signal::INT, Signal::HUP, Signal::TERM, Signal::QUIT, Signal::TSTP] {
        helpers.iter().for_each(|helper| signal(*helper, harmless));
    }
    let others = start_fugitives(&rig, &leader, 2, false).await;
    assert!(processes.iter().chain(&helpers).all(is_alive));

    kill_process_group(agent, Signal::KILL).unwrap();
    // The folder's lock is the proof that the leader relies on.
    let successor = rig.start().await;
    assert!(!processes.iter().chain(&others).any(is_alive));
    successor.stop().await;
}

async fn steps_of_a_frozen_agent_die_within_the_lease(rig: Rig) {
    let ((_process, agent), leader) = (rig.spawn(), rig.accept().await);
    let unbound = start_fugitives(&rig, &leader, 1, false).await;
    let bound = start_fugitives(&rig, &leader, 2, true).await;
    start_fugitives(&rig, &leader, 3, false).await;
    leader.assign(assignment(4, [rig.shell("echo $$ > flood; yes")]));
    let flood = rig.processes("flood", 1).await;

    kill_process_group(agent, Signal::STOP).unwrap();
    fs::write(rig.path("end-3"), "").unwrap();
    // This is the promise itself, and so a fixed time.
    tokio::time::sleep(SHORT_LEASE).await;
    assert!(!unbound.iter().chain(&flood).any(is_alive) && bound.iter().all(is_alive));

    drop(leader);
    kill_process_group(agent, Signal::CONT).unwrap();
    let mut reports = Vec::new();
    while reports.len() < 3 {
        reports = rig.accept().await.hello.reports;
    }
    let mut ends: Vec<_> = reports.into_iter().map(|report| (report.fence, report.result.unwrap().state())).collect();
    ends.sort();
    assert_eq!(ends, [(1, Lost), (3, Succeeded), (4, Lost)]);
}

async fn the_death_of_watchdog_or_keeper_loses_the_step(rig: Rig) {
    let (agent, mut leader) = (rig.start().await, rig.accept().await);
    for (fence, victims) in [(1, 0..1), (2, 1..2)] {
        let processes = start_fugitives(&rig, &leader, fence, false).await;
        keeper_and_watchdog(&rig, fence).await[victims].iter().for_each(|victim| signal(*victim, Signal::KILL));
        assert_eq!(leader.finish(fence).await.state(), Lost);
        assert!(!processes.iter().any(is_alive));
    }

    let script = "echo $PPID > keeper-3; setsid bash -c 'echo $$ >> ids; exec sleep 60' & echo $$ >> ids; wait";
    leader.assign(assignment(3, [rig.shell(script)]));
    let (processes, [keeper, watchdog]) = (rig.processes("ids", 2).await, keeper_and_watchdog(&rig, 3).await);
    // Frozen first, so that neither can act on the other's death.
    signal(watchdog, Signal::STOP);
    signal(keeper, Signal::KILL);
    signal(watchdog, Signal::KILL);
    assert_eq!(leader.finish(3).await.state(), Lost);
    until(|| !processes.iter().any(is_alive)).await;

    assert_eq!(leader.run(4, rig.shell("true")).await.state(), Succeeded);
    agent.stop().await;
}

/// The cgroup above a keeper's, if that keeper has one of its own.
fn root_cgroup(keeper: Pid) -> Option<PathBuf> {
    let memberships = |process: String| fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap();
    let of_keeper = Some(memberships(keeper.to_string())).filter(|found| *found != memberships("self".into()))?;
    let root = Path::new(of_keeper.lines().find_map(|line| line.strip_prefix("0::/"))?).parent()?;
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].iter().map(|mount| Path::new(mount).join(root)).find(|it| it.exists())
}

async fn a_killed_agent_leaves_no_cgroup(rig: Rig) {
    for (fence, kills_all) in [(1, false), (2, true)] {
        let own = Rig::new(|config| config.cgroups = rig.config.cgroups);
        let ((mut process, agent), mut leader) = (own.spawn(), own.accept().await);
        // A bound step needs no lease, which a loaded machine could let run out.
        let step = own.shell(&format!("echo $PPID > keeper-{fence}"));
        leader.assign(Assignment { bound: true, ..assignment(fence, [step]) });
        assert_eq!(leader.finish(fence).await.state(), Succeeded);
        let [keeper, watchdog] = keeper_and_watchdog(&own, fence).await;
        let root = root_cgroup(keeper);
        assert!(rig.config.cgroups || root.is_none());
        if kills_all {
            // Frozen first, so that it cannot start another watchdog. The keepers end by themselves.
            signal(agent, Signal::STOP);
            signal(watchdog, Signal::KILL);
        }
        process.kill().await.unwrap();
        until(|| ![keeper, watchdog].iter().any(is_alive)).await;
        let file = |name| root.as_ref().and_then(|root| fs::read_to_string(root.join(name)).ok());
        if kills_all {
            until(|| file("cgroup.events").is_none_or(|events| events.contains("populated 0"))).await;
            // This agent has another folder, and so another cgroup.
            rig.start().await.stop().await;
        }
        until(|| file("cgroup.events").is_none()).await;
    }
}
