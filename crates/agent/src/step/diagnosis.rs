//! Tells what a step's processes were doing when it timed out.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;

use super::mask::Secrets;
use crate::watchdog::tree;

pub const MAX_DIAGNOSIS_BYTES: usize = 4096;
const MAX_COMMAND_BYTES: usize = 200;
/// Reading the command line of a process that hangs in the kernel can hang too, and must not put off the kill.
const PATIENCE: Duration = Duration::from_secs(2);

/// A line for each descendant of the keeper, indented by its depth.
pub async fn process_tree(keeper: Option<Pid>, secrets: Arc<Secrets>) -> String {
    let reading = tokio::task::spawn_blocking(move || keeper.map(|keeper| describe_tree(keeper, &secrets)));
    match tokio::time::timeout(PATIENCE, reading).await {
        Ok(Ok(Some(text))) => text,
        _ => "the system did not list the step's processes in time".to_owned(),
    }
}

fn describe_tree(keeper: Pid, secrets: &Secrets) -> String {
    let below = |parent, depth: usize| tree::children(parent).into_iter().rev().map(move |child| (child, depth));
    let (mut text, mut unvisited) = (String::new(), below(keeper, 0).collect::<Vec<_>>());
    while text.len() <= MAX_DIAGNOSIS_BYTES
        && let Some((process, depth)) = unvisited.pop()
    {
        text.extend(describe(process, secrets).map(|line| format!("{}{line}\n", "  ".repeat(depth))));
        unvisited.extend(below(process, depth + 1));
    }
    text
}

/// `None` if the process has gone.
fn describe(process: Pid, secrets: &Secrets) -> Option<String> {
    let read = |file| fs::read(format!("/proc/{process}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into());
    let status: String = read("status").ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let mut command = read("cmdline").ok()?.replace('\0', " ");
    if command.is_empty() {
        command = format!("[{}]", field("Name:")?);
    }
    // A secret that is cut or put on one line could not be found any more.
    secrets.mask_text(&mut command);
    clip(&mut command, MAX_COMMAND_BYTES);
    Some(format!("{process} {} {}", field("State:")?, command.replace(char::is_control, " ").trim_end()))
}

pub fn clip(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - '…'.len_utf8()));
        text.push('…');
    }
}
