//! An application that holds a whole node, and serves a handler that runs each second.
//!
//! `cargo run --example embedded -- 127.0.0.1:7480 ./data`

use anyhow::{Result, bail};
use quoron::Node;
use quoron::config::Config;

const TASKS: &str = "
tasks:
  - name: greeting
    schedule: '@every 1s'
    params: {who: world}
    steps:
      - handler: greet
";

// For `shell` and `exec` steps, call `quoron::watchdog_hook()` in a plain `main`, before the runtime is made.
#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, listen, data_dir] = &arguments[..] else { bail!("usage: embedded HOST:PORT DATA_DIR") };
    let node = Node::start(&Config::new("embedded", listen, data_dir)?).await?;
    let client = node.client()?;
    let handlers = client.serve_handlers(&["greet"], async |call, printer| {
        printer.print(format!("hello, {}\n", call.params["who"])).await;
        anyhow::Ok(Some(1))
    });
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    tokio::select! {
        stopped = node.run(Some(quoron::parse_tasks(TASKS)?), stop) => stopped,
        refusal = handlers => Err(refusal.into()),
    }
}
