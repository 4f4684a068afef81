//! `next`.

use std::iter::successors;

use anyhow::{Context, Result, ensure};
use chrono::{SecondsFormat, Utc};
use clap::{Args, value_parser};
use quoron_schedule::{Schedule, Spec};

use super::print::{self, Table, time};
use super::session::Session;

const MAX_FIRES: i64 = 1_000_000;

#[derive(Args)]
pub struct Next {
    /// A schedule in quotes, as in '0 2 * * MON-FRI' or '@every 90s'
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// What a shell makes of an expression without quotes
    #[arg(hide = true)]
    unquoted: Vec<String>,
    /// An IANA time zone [default: UTC]
    #[arg(long, alias = "timezone", value_name = "ZONE")]
    tz: Option<String>,
    /// An RFC 3339 time, or a date or local time in the zone [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// How many fires to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(..=MAX_FIRES))]
    count: u32,
    /// The task's name, which decides the value of H
    #[arg(long)]
    name: Option<String>,
}

impl Next {
    pub fn execute(self, session: &Session) -> Result<()> {
        ensure!(self.unquoted.is_empty(), "put the schedule in quotes, as in: quoron next '0 2 * * *'");
        let schedule = Schedule::new(&Spec {
            expression: &self.expression,
            timezone: self.tz.as_deref().unwrap_or_default(),
            name: self.name.as_deref().unwrap_or_default(),
            ..Spec::default()
        })?;
        let after = self.after.map_or(Ok(Utc::now()), |text| schedule.zone().parse_time(&text)).context("--after")?;
        let fires = successors(schedule.next_after(after), |&fire| schedule.next_after(fire)).take(self.count as usize);
        if session.json() {
            let times: Vec<String> = fires.map(|fire| fire.to_rfc3339_opts(SecondsFormat::AutoSi, true)).collect();
            return print::json(&serde_json::json!({ "times": times }));
        }
        let mut table = Table::default();
        for fire in fires {
            table.row(&[time::in_zone(fire, schedule.zone(), "%a %F %T%.f"), time::from_now(fire)]);
        }
        let fires =
            if schedule.next_after(after).is_some() { table.to_string() } else { "It fires no more.".to_owned() };
        print::text(&format!("{}\n{}", schedule.describe(), print::indented(&fires)))
    }
}
