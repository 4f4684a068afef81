//! Finds and signals processes through `/proc`.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};

struct Status {
    is_zombie: bool,
    parent: Option<Pid>,
    group: Option<Pid>,
    session: Option<Pid>,
    birth: u64,
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|id| *id > 0)?)
}

fn status(process: Pid) -> Option<Status> {
    let line = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name in brackets can hold any bytes.
    let mut fields = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
    let is_zombie = fields.next()? == "Z";
    let mut next_id = || fields.next().and_then(parse_id);
    let (parent, group, session) = (next_id(), next_id(), next_id());
    Some(Status { is_zombie, parent, group, session, birth: fields.nth(15)?.parse().ok()? })
}

/// When a process started, in clock ticks. It tells apart two that had the same id.
pub fn birth(process: Pid) -> Option<u64> {
    status(process).map(|status| status.birth)
}

fn ids_in(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| parse_id(entry.file_name().to_str()?))
}

fn scan(wanted: impl Fn(&Status) -> bool) -> Vec<Pid> {
    ids_in("/proc").filter(|process| status(*process).is_some_and(|status| wanted(&status))).collect()
}

pub fn children(parent: Pid) -> Vec<Pid> {
    // Not every kernel is built with these lists.
    if !Path::new("/proc/thread-self/children").exists() {
        return scan(|status| status.parent == Some(parent));
    }
    let threads = format!("/proc/{parent}/task");
    let lists = ids_in(&threads).filter_map(|thread| fs::read_to_string(format!("{threads}/{thread}/children")).ok());
    lists.collect::<Vec<_>>().iter().flat_map(|list| list.split_whitespace()).filter_map(parse_id).collect()
}

/// The live processes in the session of a leader that is dead or dying.
pub fn orphans_of_session(leader: Pid, leader_birth: u64) -> Vec<Pid> {
    // An id is used again only after its session has emptied.
    if birth(leader).is_some_and(|birth| birth != leader_birth) {
        return Vec::new();
    }
    scan(|status| status.session == Some(leader) && !status.is_zombie)
}

/// Signals these processes and their descendants once each, by group, which a fork cannot slip past.
/// A group never spans sessions, and so never holds processes of two steps.
pub fn signal_trees(mut processes: Vec<Pid>, signals: &[Signal]) {
    let (own_group, mut groups, mut targets) = (getpgrp(), HashSet::new(), Vec::new());
    while let Some(process) = processes.pop() {
        match status(process).and_then(|status| status.group) {
            Some(group) if group == own_group => targets.push((process, false)),
            Some(group) if groups.insert(group) => targets.push((group, true)),
            _ => {}
        }
        processes.extend(children(process));
    }
    for (id, is_group) in targets {
        for signal in signals {
            let _ = if is_group { kill_process_group(id, *signal) } else { kill_process(id, *signal) };
        }
    }
}
