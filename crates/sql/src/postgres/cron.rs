//! Reads pg_cron's jobs. A step's session would shorten long values, so this uses the library's own client.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Postgres, explain};
use crate::driver::{Failure, within};
use crate::url::ServerUrl;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// A row's values by column, without the nulls.
type Row = BTreeMap<String, String>;

pub struct CronJobs {
    /// The rows of `cron.job`, oldest first.
    pub rows: Vec<Row>,
    /// pg_cron's zone, or why this user cannot read it.
    pub timezone: Result<String, String>,
    /// Row security hid the jobs of other users.
    pub is_partial: bool,
}

/// The error never quotes a password.
pub async fn read_cron_jobs(url: &str) -> Result<CronJobs, Failure> {
    let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
    if !["postgres", "postgresql"].contains(&scheme.to_ascii_lowercase().as_str()) {
        return Err("the URL must start with postgres://".into());
    }
    let server = &Postgres::new(ServerUrl::parse(rest)?)?;
    let connecting = server.with_either_encryption(|encrypt| async move {
        let (stream, _) = server.transport.open(encrypt).await?;
        server.login.connect_raw(stream, NoTls).await.map_err(explain)
    });
    let connected = within(server.connect_timeout, connecting).await;
    let (client, connection) =
        connected.map_err(|error| format!("cannot connect to {}: {error}", server.transport.address()))?;
    // It ends when the client is dropped.
    tokio::spawn(connection);
    within(QUERY_TIMEOUT, read(&client)).await
}

async fn read(client: &Client) -> Result<CronJobs, Failure> {
    if value(client, "SELECT extname FROM pg_extension WHERE extname = 'pg_cron'").await?.is_none() {
        return Err("this database has no pg_cron; name the one in the server's cron.database_name".into());
    }
    let rows = query(client, "SELECT * FROM cron.job ORDER BY jobid").await?;
    let is_partial = value(client, "SELECT row_security_active('cron.job')").await?.is_some_and(|it| it == "t");
    // Before version 1.5 the zone is always GMT, whatever the configuration holds; `pg_settings` lists only the
    // settings that the loaded version defines.
    let setting = "SELECT CASE WHEN current_setting('cron.database_name') IS NOT NULL \
                   THEN (SELECT setting FROM pg_settings WHERE name = 'cron.timezone') END";
    let timezone = value(client, setting).await.map_err(|error| error.to_string());
    let timezone = timezone.map(|zone| zone.filter(|zone| zone != "GMT").unwrap_or("UTC".to_owned()));
    Ok(CronJobs { rows, timezone, is_partial })
}

async fn query(client: &Client, text: &str) -> Result<Vec<Row>, Failure> {
    let messages = client.simple_query(text).await.map_err(explain)?;
    let rows = messages.iter().filter_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let columns = row.columns().iter().enumerate();
        Some(
            columns
                .filter_map(|(index, it)| Some((it.name().to_owned(), row.try_get(index).ok()??.to_owned())))
                .collect(),
        )
    });
    Ok(rows.collect())
}

async fn value(client: &Client, text: &str) -> Result<Option<String>, Failure> {
    Ok(query(client, text).await?.pop().and_then(|row| row.into_values().next()))
}
