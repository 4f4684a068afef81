//! `cancel`, `pause` and `resume`.

use anyhow::Result;
use clap::Args;
use quoron_proto::v1::{CancelRunRequest, PauseRequest, ResumeRequest, RunState};

use super::journal::{run_name, summary};
use super::print;
use super::session::Session;
use super::targets::{RunName, not_blank};

#[derive(Args)]
pub struct Cancel {
    /// Without a number: the oldest run that has not ended
    #[arg(value_name = "TASK[.RUN]")]
    run: RunName,
    /// End the run without waiting for its agent, which may still be executing it
    #[arg(long)]
    force: bool,
}

impl Cancel {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let RunName { task, number } = self.run;
        let request = CancelRunRequest { task, number: number.unwrap_or(0), force: self.force, ..Default::default() };
        let run = session.client()?.cancel_run(request).await?;
        match run.state() {
            _ if session.json() => print::message(&run),
            RunState::Running => print::text(&format!("{} is being stopped", run_name(&run))),
            RunState::Unknown => print::text(&format!(
                "{} will be stopped when its agent returns; `--force` ends it without waiting",
                run_name(&run)
            )),
            _ => print::text(&summary(&run)),
        }
    }
}

#[derive(Args)]
pub struct Hold {
    /// Default: the whole cluster
    #[arg(value_parser = not_blank)]
    task: Option<String>,
}

impl Hold {
    pub async fn pause(self, session: &Session) -> Result<()> {
        let task = self.task.clone().unwrap_or_default();
        let resume = format!("quoron resume {task}");
        session.client()?.pause(PauseRequest { task, ..Default::default() }).await?;
        self.confirm(session, "Paused", &format!(" Running work finishes; `{}` ends the pause.", resume.trim_end()))
    }

    pub async fn resume(self, session: &Session) -> Result<()> {
        session
            .client()?
            .resume(ResumeRequest { task: self.task.clone().unwrap_or_default(), ..Default::default() })
            .await?;
        self.confirm(session, "Resumed", "")
    }

    fn confirm(&self, session: &Session, done: &str, advice: &str) -> Result<()> {
        if session.json() {
            return print::json(&serde_json::json!({}));
        }
        print::text(&format!("{done} {}.{advice}", self.task.as_deref().unwrap_or("the cluster")))
    }
}
