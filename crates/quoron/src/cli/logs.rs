//! `logs`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::Args;
use quoron_proto::v1::ReadOutputRequest;

use super::print;
use super::session::Session;
use super::targets::RunName;

#[derive(Args)]
pub struct Logs {
    /// Without a number: the run that started last
    #[arg(value_name = "TASK[.RUN]")]
    run: RunName,
    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let RunName { task, number } = self.run;
        let request = ReadOutputRequest { task: task.clone(), number: number.unwrap_or(0), follow: self.follow };
        let mut output = session.client()?.read_output(request).await?;
        let mut execution = None;
        let mut position = 0;
        let mut line_break = "";
        while let Some(piece) = output.message().await? {
            if session.json() {
                print::json_line(&piece)?;
                continue;
            }
            if execution.replace(piece.execution) != Some(piece.execution) {
                let attempt = if piece.attempt > 1 { format!(", attempt {}", piece.attempt) } else { String::new() };
                let kind = if piece.cleanup { "clean-up after step" } else { "step" };
                print::note(&format!("{line_break}--- {task}.{}, {kind} {}{attempt}", piece.number, piece.step));
                (position, line_break) = (0, "");
            }
            if !piece.note.is_empty() {
                print::note(&format!("{}--- {}", std::mem::take(&mut line_break), piece.note));
            } else if piece.offset > position {
                print::note(&format!("{line_break}--- {} not kept", print::count(piece.offset - position, "byte")));
            }
            print::bytes(&piece.data)?;
            position = piece.offset.saturating_add(piece.data.len() as u64);
            if let Some(&last) = piece.data.last() {
                line_break = if last != b'\n' && io::stdout().is_terminal() { "\n" } else { "" };
            }
        }
        if execution.is_none() && !session.json() {
            print::note(&format!("The run has no output. `quoron runs {task}` shows how it stands."));
        }
        Ok(())
    }
}
