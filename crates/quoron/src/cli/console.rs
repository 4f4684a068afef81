//! Links that sign in to the web console.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use quoron_client::Client;
use quoron_proto::v1::CreateSignInCodeRequest;
use serde_json::json;

use super::print;
use super::session::Session;
use crate::config::Config;

async fn link(client: &Client, origin: &str) -> Result<String> {
    let code = client.create_sign_in_code(CreateSignInCodeRequest::default()).await?;
    Ok(quoron_web::sign_in_link(origin, &code.text))
}

pub async fn execute(session: &Session) -> Result<()> {
    let (client, encryption) = (session.client()?, session.encryption()?);
    let origins: Vec<String> = session.targets()?.iter().filter_map(|target| target.origin(&encryption)).collect();
    let origin =
        origins.first().context("a browser cannot use a Unix socket: give the server's HOST:PORT in --addr")?;
    let link = link(&client, origin).await?;
    if session.json() {
        return print::json(&json!({"link": link}));
    }
    print::note("This link signs in once, within ten minutes:");
    print::text(&link)
}

/// Prints a link to a server that has just started, once the cluster has a leader to make it.
pub fn offer(client: Client, config: &Config, address: SocketAddr) {
    let scheme = if config.server.tls.is_some() { "https" } else { "http" };
    let host = match &config.server.advertise {
        Some(advertised) => advertised.clone(),
        None if address.ip().is_unspecified() => format!("localhost:{}", address.port()),
        None => address.to_string(),
    };
    tokio::spawn(async move {
        match link(&client, &format!("{scheme}://{host}")).await {
            Ok(link) => print::note(&format!("Console: {link}")),
            Err(_) => print::note("`quoron console` prints a link to the console, once the cluster has a leader."),
        }
    });
}
