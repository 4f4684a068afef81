//! Short cuts for a program that embeds a node.

use std::path::PathBuf;

use anyhow::Result;
use quoron_proto::v1::ApplyTasksRequest;
use quoron_taskfile::Source;

use crate::config::{Config, Environment, Locations, ServeArgs};

impl Config {
    /// A lone server with the defaults, whatever the environment says. For a cluster, give [`Config::load`] the
    /// flags as a [`ServeArgs`], so that they are checked.
    pub fn new(name: &str, listen: &str, data_dir: impl Into<PathBuf>) -> Result<Self> {
        let locations = Locations { data_dir: Some(data_dir.into()), ..Locations::default() };
        let (name, listen) = (Some(name.to_owned()), Some(listen.to_owned()));
        Self::load(&ServeArgs { name, listen, locations, ..ServeArgs::default() }, &Environment::default())
    }
}

/// Reads the text of a task file, for [`Node::run`](crate::Node::run).
pub fn parse_tasks(text: &str) -> Result<ApplyTasksRequest> {
    Ok(quoron_taskfile::parse(&[Source { name: "tasks.yaml".to_owned(), text: text.to_owned() }])?.request)
}
