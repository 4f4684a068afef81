//! Every reason for waiting or dropping has a story here. The matches are exhaustive, so a new reason needs one too.

use quoron_proto::v1::{DropReason, ExplainTaskRequest, Settings, WaitReason};

use crate::resources::sized;
use crate::world::{World, profile};

fn why(world: &World, task: &str, at: &str) -> String {
    let request = ExplainTaskRequest { task: task.into(), at: at.into() };
    world.follower.explain(&world.disk, &request, world.now.wall).unwrap().sentences.join("\n")
}

/// Task `a` with these fields, beside `b`, which takes an hour.
fn pair(a: &str, b: &str) -> World {
    let mut world = World::without_agents();
    world.add_agent(sized("one", &[("cpu", "1")]));
    world.apply(&format!(
        "- {{name: a, {a} steps: [shell: sleep 12m]}}\n  - {{name: b, {b} steps: [shell: sleep 1h]}}\npools: {{dwh: 1}}"
    ));
    world
}

fn after(mut world: World, story: impl FnOnce(&mut World)) -> World {
    story(&mut world);
    world
}

fn runs(names: &'static str) -> impl FnOnce(&mut World) {
    move |world| names.split(' ').for_each(|name| assert!(world.run(name) > 0))
}

/// A world in which the newest run of `a` waits for this reason, and what `why` must say.
fn waiting(reason: WaitReason) -> Option<(World, &'static str)> {
    Some(match reason {
        WaitReason::Unspecified => return None,
        WaitReason::Overlap => {
            (after(pair("", ""), runs("a a")), "a.2 waits for run 1 to end.\na.1 has been running since")
        }
        WaitReason::Concurrency => {
            let limited =
                after(pair("", ""), |world| world.configure(Settings { concurrent: Some(1), ..Default::default() }));
            (after(limited, runs("b a")), "places (`scheduler.concurrent`). That is held by b.1.")
        }
        WaitReason::Agent => (after(pair("agent: far,", ""), runs("a")), "a.1 waits for an agent named far."),
        WaitReason::Paused => {
            (after(after(pair("", ""), |world| world.set_paused("", true)), runs("a")), "cluster is paused")
        }
        WaitReason::Predecessor => {
            let world = after(after(pair("", ""), runs("a")), |world| {
                world.disconnect("one");
                world.ask(|draft| draft.delete_task("a", "")).unwrap();
                world.apply("- {name: a, steps: [shell: ok]}");
            });
            (after(world, runs("a")), "stopping: its task was deleted")
        }
        WaitReason::Retry => {
            let failing = after(pair("retries: 1,", ""), |world| world.plan("a", ["fail"]));
            (
                after(failing, runs("a")),
                "retry 1 after step 1: it did not succeed. That is due at 2027-01-04 00:00:10 UTC.",
            )
        }
        WaitReason::Held => {
            let world = after(pair("schedule: '*/5 * * * *', hold_on_failure: true,", ""), |world| {
                world.plan("a", ["sleep 7m fail"]);
                world.pass("13m");
            });
            (world, "a.2 waits because run 1 failed and holds the task")
        }
        WaitReason::Parents => (after(pair("after: [b],", ""), runs("b")), "a.1 waits for b.\nb.1 has been running"),
        WaitReason::Descendants => {
            let world = after(pair("schedule: '*/20 * * * *',", "after: [a],"), |world| world.pass("45m"));
            (world, "through with its last result.\nb.1 has been running since 2027-01-04 00:32:00 UTC")
        }
        WaitReason::Resources => {
            let world = after(pair("resources: {dwh: 1},", "resources: {dwh: 1},"), runs("b a"));
            (world, "a.1 waits for 1 of pool dwh, which has 0 free. That is held by b.1.")
        }
        WaitReason::ClaimTooLarge => {
            (after(pair("resources: {cpu: 8},", ""), runs("a")), "it claims cpu=8, and no agent")
        }
    })
}

/// A world in which the fire of `a` at ten past midnight was dropped for this reason.
fn dropping(reason: DropReason) -> Option<(World, &'static str)> {
    let every = |fields: &str| pair(&format!("schedule: '*/5 * * * *', {fields}"), "");
    let busy = |fields| after(every(fields), |world| world.pass("16m"));
    Some(match reason {
        DropReason::Unspecified => return None,
        DropReason::Coalesced => {
            (busy(""), "coalesced into a later run, as the task was still busy.\na.1 was running at that time.")
        }
        DropReason::Overlap => (busy("overlap: skip,"), "skipped, as the task was still busy.\na.1 was running"),
        DropReason::QueueFull => (busy("overlap: queue, max_queued: 0,"), "`max_queued`"),
        DropReason::Late => (busy("start_deadline: 1m,"), "`start_deadline`.\na.1 was running"),
        DropReason::Unpaired => (busy("after: [b],"), "the parents had no results"),
        DropReason::Missed => (after(every(""), |world| world.fail_over("16m")), "missed during an outage"),
        DropReason::Inactive => (
            after(after(every(""), |world| world.pass("11m")), |world| world.set_active("a", false)),
            "was deactivated",
        ),
        DropReason::Held => {
            let failing = after(every("hold_on_failure: true,"), |world| world.plan("a", ["fail"]));
            (after(failing, |world| world.pass("16m")), "held on failure")
        }
        DropReason::Clock => {
            let world = after(pair("schedule: '*/5 * * * *', agent: far,", ""), |world| {
                world.set_clock("2027-02-01T00:10:00Z");
                world.set_clock("2027-01-04T00:01:00Z");
                world.set_paused("", true);
                world.now.wall = crate::world::time("2027-02-01T00:11:00Z");
            });
            (world, "a clock that had run ahead was corrected")
        }
        DropReason::Uncertain => {
            let world = after(every(""), |world| {
                let (key, value) = quoron_engine::recovery_mark();
                world.follower.load_row(&key, Some(&value)).unwrap();
                world.fail_over("16m");
            });
            (world, "uncertain: the cluster was restored")
        }
    })
}

#[test]
fn every_reason_for_waiting_is_explained() {
    for reason in (0..100).filter_map(|number| WaitReason::try_from(number).ok()) {
        let Some((world, expected)) = waiting(reason) else { continue };
        assert_eq!(world.runs("a").last().unwrap().wait_reason(), reason);
        assert!(why(&world, "a", "").contains(expected), "{reason:?}: {}", why(&world, "a", ""));
    }
}

#[test]
fn every_reason_for_dropping_is_explained() {
    for reason in (0..100).filter_map(|number| DropReason::try_from(number).ok()) {
        let Some((world, expected)) = dropping(reason) else { continue };
        assert!(
            world.runs("a").iter().any(|run| run.dropped.is_some_and(|fires| fires.reason() == reason)),
            "{reason:?}"
        );
        let answer = why(&world, "a", "00:10");
        assert!(answer.contains("00:10:00 UTC") && answer.contains(expected), "{reason:?}: {answer}");
    }
}

const PIPELINE: &str = "- {name: fetch, schedule: '0 1 * * *', agent: far, steps: [shell: fail]}
  - {name: parse, after: [fetch], steps: [shell: ok]}
  - {name: cache, after: [parse], steps: [shell: ok]}";

#[test]
fn the_chain_is_followed_down_to_the_root_cause() {
    let mut world = World::new(PIPELINE);
    assert!(why(&world, "cache", "").ends_with("fetch waits for its next fire, at 2027-01-04 01:00:00 UTC."));
    world.pass("2h");
    let expected = "cache waits for a new result of parse.\nparse waits for a new result of fetch.\nfetch.1 waits for an agent named far.";
    assert_eq!(why(&world, "cache", ""), expected);

    world.add_agent(profile("far"));
    for at in ["", "2027-01-04"] {
        let answer = why(&world, "cache", at);
        assert!(
            answer.contains("The cause: fetch.1") && answer.ends_with("failed: step 1: it did not succeed."),
            "{answer}"
        );
    }
}

#[test]
fn a_fire_without_a_record_is_explained_too() {
    let mut world = World::new("- {name: a, schedule: '@hourly', steps: [shell: sleep 1m]}");
    world.pass("150m");
    world.set_active("a", false);
    world.pass("2h");
    assert!(why(&world, "a", "").contains("is deactivated"));
    assert!(
        why(&world, "a", "01:30").contains("started at 2027-01-04 01:00:00 UTC on agent one, took 1m and succeeded")
    );
    assert!(why(&world, "a", "03:00").contains("was deactivated then"));
    assert!(why(&world, "a", "2027-01-01T05:00:00Z").contains("before the task was created"));
    assert!(why(&world, "a", "2030-01-01").contains("has not come yet"));
    crate::journal::truncate(&mut world, Some(1));
    assert!(why(&world, "a", "01:00").contains("no longer in the journal"));
}

#[test]
fn a_dropped_repeat_that_is_older_than_the_fire_before_it_is_explained() {
    let mut world = World::new("- {name: a, schedule: '@hourly', repeat: 1, steps: [shell: sleep 90m]}");
    world.pass("130m");
    world.set_paused("a", true);
    world.pass("30m");
    world.set_active("a", false);
    let fires = world.runs("a").pop().unwrap().dropped.unwrap();
    assert_eq!((fires.count, fires.last_time.unwrap().seconds - fires.first_time.unwrap().seconds), (2, 3600));
    assert!(why(&world, "a", "02:10").contains("The fire of a at"));
}
