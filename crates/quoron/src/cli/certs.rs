//! `certs`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use quoron_tls::{Folder, Subject};
use serde_json::json;

use super::print;
use super::session::Session;

#[derive(Args)]
pub struct Certs {
    /// The folder for ca.pem, ca.key, NAME.pem and NAME.key
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A server, with the DNS names and IP addresses by which it is called beside its name and loopback
    #[arg(value_name = "NAME[=HOST,...]", required = true)]
    servers: Vec<Subject>,
    /// How long the servers' certificates last
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
}

impl Certs {
    pub fn execute(self, session: &Session) -> Result<()> {
        let folder = Folder(self.folder);
        let (is_new, authority) = (folder.ensure_authority()?, folder.authority().display().to_string());
        let mut lines = vec![format!("{} the CA {authority}", if is_new { "Made" } else { "Used" })];
        let mut certificates = Vec::new();
        for server in &self.servers {
            let expires = folder.issue(server, self.days)?.to_string();
            let path = folder.certificate(&server.name).display().to_string();
            lines.push(format!("Wrote {path}, valid until {expires} for {}", server.hosts.join(", ")));
            certificates.push(json!({ "path": path, "expires": expires, "hosts": server.hosts }));
        }
        if session.json() {
            print::json(&json!({ "ca": authority, "created": is_new, "certificates": certificates }))
        } else {
            print::text(&lines.join("\n"))
        }
    }
}
