//! `events`.

use anyhow::Result;
use clap::Args;
use quoron_proto::v1::{Event, WatchEventsRequest};

use super::print::{self, time};
use super::session::Session;

#[derive(Args)]
pub struct Events {
    /// Only tasks whose names start with this
    #[arg(long)]
    prefix: Option<String>,
    /// Go on after the response with this `resumeToken`, as `-o json` prints it [default: from now on]
    #[arg(long, value_name = "TOKEN")]
    after: Option<String>,
}

fn line(event: &Event) -> String {
    let subject = match &event.run {
        Some(run) => {
            let outcome = run.dropped.map_or_else(
                || print::words(run.state()),
                |fires| format!("{} {}", fires.count, print::words(fires.reason())),
            );
            let message =
                if run.message.is_empty() { String::new() } else { format!(": {}", run.message.replace('\n', " ")) };
            format!("{}.{} {outcome}{message}", event.task, run.number)
        }
        None => format!("{}{}", event.task, event.agent),
    };
    format!("{}  {:13}  {subject}\n", time::full(event.time), print::words(event.kind()))
}

impl Events {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let request = WatchEventsRequest {
            resume_token: self.after.unwrap_or_default(),
            task_prefix: self.prefix.unwrap_or_default(),
        };
        let mut events = session.client()?.watch_events(request).await?;
        loop {
            let response = events.message().await?;
            if session.json() {
                print::json_line(&response)?;
            } else if !response.events.is_empty() {
                print::text(&response.events.iter().map(line).collect::<String>())?;
            }
        }
    }
}
