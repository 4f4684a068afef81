//! The whole output of steps, read as the leader reads it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;
use quoron_proto::agent::{Assignment, OutputPiece, OutputRequest};

use crate::rig::{Leader, Request, Response, Rig, SECRET, assignment};

pub fn all() -> Vec<Trial> {
    crate::trials![
        a_running_step_is_followed_from_before_its_start,
        a_step_that_is_still_to_come_is_not_called_ended,
        output_is_kept_exactly_when_the_result_lacks_some,
        a_flood_keeps_its_ends_and_spares_other_output,
        a_failing_disk_loses_only_output,
        a_run_id_is_no_path,
    ]
}

fn asking(fence: u64, offset: u64, wait: bool) -> OutputRequest {
    OutputRequest { request: 9, fence, step: 1, offset, wait, ..OutputRequest::default() }
}

async fn piece(leader: &mut Leader) -> OutputPiece {
    match leader.requests.recv().await {
        Some(Request::OutputPiece(piece)) if piece.request == 9 => piece,
        other => panic!("expected a piece, got {other:?}"),
    }
}

async fn ask(leader: &mut Leader, request: OutputRequest) -> OutputPiece {
    leader.send(Response::OutputRequest(request));
    piece(leader).await
}

/// All that is kept of an ended step, and the offset after it.
async fn read_all(leader: &mut Leader, fence: u64) -> (Vec<u8>, u64) {
    let (mut data, mut offset) = (Vec::new(), 0);
    loop {
        let piece = ask(leader, asking(fence, offset, false)).await;
        assert!(piece.offset >= offset && piece.data.len() <= 256 << 10);
        offset = piece.offset + piece.data.len() as u64;
        data.extend(piece.data);
        if piece.last {
            return (data, offset);
        }
    }
}

fn files(rig: &Rig) -> Vec<fs::Metadata> {
    let entries = fs::read_dir(rig.config.data_dir.join("output")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().metadata().unwrap()).collect()
}

fn numbers(count: u32) -> Vec<u8> {
    (1..=count).flat_map(|number| format!("{number}\n").into_bytes()).collect()
}

async fn a_running_step_is_followed_from_before_its_start() {
    let rig = Rig::new(|_| {});
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    leader.send(Response::OutputRequest(asking(1, 0, true)));
    let script = format!("printf 'a {SECRET}'; until [ -e more ]; do sleep 0.01; done; seq 20000; sleep 600");
    leader.assign(assignment(1, [rig.shell(&script)]));
    let first = piece(&mut leader).await;
    assert_eq!((&first.data[..], first.last), (&b"a ***"[..], false));
    let idle = ask(&mut leader, asking(1, 5, false)).await;
    assert_eq!((idle.data.len(), idle.last), (0, false));

    fs::write(rig.path("more"), "").unwrap();
    let (mut followed, expected) = (first.data.to_vec(), [b"a ***".to_vec(), numbers(20_000)].concat());
    while followed.len() < expected.len() {
        let piece = ask(&mut leader, asking(1, followed.len() as u64, true)).await;
        assert_eq!((piece.offset, piece.last), (followed.len() as u64, false));
        followed.extend(piece.data);
    }
    assert!(followed == expected);

    // The order to stop overtakes the long poll, which then ends with the step.
    leader.send(Response::OutputRequest(asking(1, followed.len() as u64, true)));
    leader.stop(1);
    for _ in 0..2 {
        match leader.requests.recv().await.unwrap() {
            Request::OutputPiece(piece) => assert!(piece.last && piece.data.is_empty()),
            Request::Report(report) => assert_eq!(report.result.unwrap().output_bytes, expected.len() as u64),
            other => panic!("unexpected {other:?}"),
        }
    }
    leader.acknowledge(1, 1, true);
    agent.stop().await;
}

async fn a_step_that_is_still_to_come_is_not_called_ended() {
    let rig = Rig::new(|_| {});
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    leader.assign(assignment(1, [rig.shell("echo one"), rig.shell("sleep 600"), rig.shell("true")]));
    leader.report(1).await;
    leader.acknowledge(1, 1, false);
    assert!(ask(&mut leader, asking(1, 0, true)).await.last);
    assert!(!ask(&mut leader, OutputRequest { step: 3, ..asking(1, 0, true) }).await.last);
    assert!(ask(&mut leader, asking(2, 0, false)).await.last);
    leader.acknowledge(1, 2, true);
    agent.stop().await;
}

async fn output_is_kept_exactly_when_the_result_lacks_some() {
    let rig = Rig::new(|_| {});
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    let small = leader.run(1, rig.shell("printf %8192s")).await;
    assert_eq!((small.output.len(), small.output_cut), (8192, false));
    assert_eq!(read_all(&mut leader, 1).await, (Vec::new(), 0));
    assert!(!rig.config.data_dir.join("output").exists());

    let cases =
        [("printf %8193s", vec![b' '; 8193]), (r"printf 'a\xff'", b"a\xff".to_vec()), ("seq 200000", numbers(200_000))];
    for (fence, (script, expected)) in (2..).zip(&cases) {
        let result = leader.run(fence, rig.shell(script)).await;
        assert_eq!((result.output_bytes, result.output_cut), (expected.len() as u64, true));
    }
    agent.stop().await;
    assert_eq!(files(&rig).iter().map(|file| file.permissions().mode() & 0o777).collect::<Vec<_>>(), [0o600; 3]);

    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    for (fence, (script, expected)) in (2..).zip(&cases) {
        assert!(read_all(&mut leader, fence).await.0 == *expected, "{script}");
    }
    agent.stop().await;
}

async fn a_flood_keeps_its_ends_and_spares_other_output() {
    const BUDGET_BYTES: u64 = 4 << 20;
    let rig = Rig::new(|config| config.output_budget_bytes = BUDGET_BYTES);
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    leader.run(1, rig.shell("seq 20000")).await;
    let flood = leader.run(2, rig.shell("echo first; head -c 100000000 /dev/zero; echo last")).await;
    let (kept, end) = read_all(&mut leader, 2).await;
    assert_eq!((flood.output_bytes, end), (100_000_011, 100_000_011));
    assert!(kept.starts_with(b"first\n") && kept.ends_with(b"last\n") && kept.len() as u64 > BUDGET_BYTES / 4);
    assert!(read_all(&mut leader, 1).await.0 == numbers(20_000));
    assert!(files(&rig).iter().map(fs::Metadata::len).sum::<u64>() <= BUDGET_BYTES);
    agent.stop().await;
}

async fn a_failing_disk_loses_only_output() {
    let rig = Rig::new(|_| {});
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    let obstacle = rig.config.data_dir.join("output");
    fs::write(&obstacle, "").unwrap();
    let result = leader.run(1, rig.shell("seq 200000")).await;
    assert!(result.exit_code == Some(0) && result.output_cut && result.output.ends_with("\n200000\n"));
    assert_eq!(read_all(&mut leader, 1).await, (Vec::new(), 0));

    fs::remove_file(obstacle).unwrap();
    leader.run(2, rig.shell("seq 20000")).await;
    assert!(read_all(&mut leader, 2).await.0 == numbers(20_000));
    agent.stop().await;
}

async fn a_run_id_is_no_path() {
    let rig = Rig::new(|_| {});
    let agent = rig.start().await;
    let mut leader = rig.accept().await;
    let run_id = "../outside".to_owned();
    leader.assign(Assignment { run_id: run_id.clone(), ..assignment(1, [rig.shell(r"printf '\xff'")]) });
    leader.finish(1).await;
    assert_eq!(ask(&mut leader, OutputRequest { run_id, ..asking(1, 0, false) }).await.data, &b"\xff"[..]);
    assert_eq!((read_all(&mut leader, 1).await.1, files(&rig).len()), (0, 1));
    agent.stop().await;
}
