//! `pools` and `push`.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use quoron_proto::v1::{DeletePoolRequest, ListPoolsRequest};

use super::print::{self, Table};
use super::session::Session;
use super::targets::not_blank;

#[derive(Args)]
pub struct Pools {
    /// Remove this pool, which no task may claim
    #[arg(long, value_name = "POOL", value_parser = not_blank)]
    delete: Option<String>,
}

impl Pools {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        if let Some(name) = self.delete {
            client.delete_pool(DeletePoolRequest { name, ..Default::default() }).await?;
        }
        let pools = client.list_pools(ListPoolsRequest {}).await?.pools;
        if session.json() {
            return print::list("pools", &pools);
        }
        if pools.is_empty() {
            print::note("No pools: `pools` in a task file declares them.");
            return Ok(());
        }
        let mut table = Table::new(&["POOL", "USED", "CAPACITY"]);
        pools.iter().for_each(|pool| table.row(&[&pool.name, &pool.used, &pool.capacity]));
        print::text(&table.to_string())
    }
}

#[derive(Args)]
pub struct Push {
    /// How many rows or items were changed
    count: u64,
}

impl Push {
    pub fn execute(self) -> Result<()> {
        let path = std::env::var_os("QUORON_CHANGES").map(PathBuf::from);
        let path = path.context("QUORON_CHANGES is not set; `push` is for the processes of a shell or exec step")?;
        // One write to a file opened for appending is never mixed with another process's.
        let line = format!("{}\n", self.count);
        let written = OpenOptions::new()
            .append(true)
            .create(true)
            .open(&path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
        written.with_context(|| format!("cannot append to {}", path.display()))
    }
}
