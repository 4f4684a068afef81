//! `token` and `audit`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use quoron_proto::time::proto_duration;
use quoron_proto::v1::{CreateTokenRequest, ListAuditEntriesRequest, ListTokensRequest, RevokeTokenRequest, Role};
use quoron_taskfile::scalar::parse_duration;

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::not_blank;

#[derive(Clone, Copy, ValueEnum)]
pub enum RoleName {
    /// Read everything but tokens and the audit record
    Viewer,
    /// Also run, cancel, retry, backfill, activate, deactivate, pause, resume and drain
    Operator,
    /// Everything
    Admin,
    /// Only attach as an agent, or serve handlers
    Agent,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print the token that commands here would use
    Show,
    /// Make a token, and print it this once
    Create {
        /// Who will hold it
        name: String,
        #[arg(long, value_enum)]
        role: RoleName,
        /// Limit it to tasks whose names start with this
        #[arg(long, value_parser = not_blank)]
        prefix: Option<String>,
        /// How long it works, as in 90d [default: until it is revoked]
        #[arg(long, value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// List the tokens, without their text
    List,
    /// End a token
    Revoke { name: String },
}

impl TokenCommand {
    pub async fn execute(self, session: &Session) -> Result<()> {
        match self {
            Self::Show => show(session),
            Self::Create { name, role, prefix, ttl } => {
                let role = match role {
                    RoleName::Viewer => Role::Viewer,
                    RoleName::Operator => Role::Operator,
                    RoleName::Admin => Role::Admin,
                    RoleName::Agent => Role::Agent,
                };
                let (prefix, ttl) = (prefix.unwrap_or_default(), ttl.map(proto_duration));
                let request = CreateTokenRequest { name, role: role.into(), prefix, ttl, ..Default::default() };
                let token = session.client()?.create_token(request).await?;
                if session.json() { print::message(&token) } else { print::text(&token.text) }
            }
            Self::List => list(session).await,
            Self::Revoke { name } => {
                session.client()?.revoke_token(RevokeTokenRequest { name: name.clone(), ..Default::default() }).await?;
                if session.json() {
                    print::json(&serde_json::json!({}))
                } else {
                    print::text(&format!("Revoked {name}."))
                }
            }
        }
    }
}

fn show(session: &Session) -> Result<()> {
    let token = session.token()?.context(
        "no token was found. A lone server makes one in its data folder when it first starts: give that with \
         --data-dir, and a loopback address. Otherwise set QUORON_TOKEN or QUORON_SECRET",
    )?;
    if session.json() {
        print::json(&serde_json::json!({ "token": token.expose() }))
    } else {
        print::text(token.expose())
    }
}

async fn list(session: &Session) -> Result<()> {
    let tokens = session.client()?.list_tokens(ListTokensRequest {}).await?.tokens;
    if session.json() {
        return print::list("tokens", &tokens);
    }
    let mut table = Table::new(&["NAME", "ROLE", "PREFIX", "CREATED", "EXPIRES"]);
    for token in &tokens {
        let (created, expires) = (time::full(token.create_time), time::full(token.expire_time));
        table.dashed_row(&[&token.name, &print::words(token.role()), &token.prefix, &created, &expires]);
    }
    print::text(&table.to_string())
}

#[derive(Args)]
pub struct Audit {
    /// How many entries, newest first
    #[arg(short = 'n', default_value_t = 50, value_parser = clap::value_parser!(i32).range(1..))]
    count: i32,
}

impl Audit {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, mut entries) = (session.client()?, Vec::new());
        let mut request = ListAuditEntriesRequest { page_size: self.count, page_token: String::new() };
        loop {
            let page = client.list_audit_entries(request.clone()).await?;
            request.page_size -= page.entries.len() as i32;
            request.page_token = page.next_page_token;
            entries.extend(page.entries);
            if request.page_size <= 0 || request.page_token.is_empty() {
                break;
            }
        }
        if session.json() {
            return print::list("entries", &entries);
        }
        let mut table = Table::new(&["TIME", "WHO", "DID", "TO"]);
        entries.iter().for_each(|entry| {
            table.dashed_row(&[&time::full(entry.time), &entry.caller, &entry.action, &entry.subject])
        });
        print::text(&table.to_string())
    }
}
