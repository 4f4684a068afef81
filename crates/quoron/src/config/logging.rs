//! What a server logs, and in which form.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::util::SubscriberInitExt;

use super::layers::Layers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct Log {
    /// In the syntax of `EnvFilter`, with the libraries quietened.
    pub filter: String,
    pub format: LogFormat,
}

impl Log {
    pub(super) fn from_layers(layers: &Layers) -> Result<Self> {
        let format = layers.get("log.format", |text| match text.to_ascii_lowercase().as_str() {
            "text" => Ok(LogFormat::Text),
            "json" => Ok(LogFormat::Json),
            _ => Err(format!("expected text or json, not {text:?}")),
        })?;
        let filter = layers.get("log.level", parse_filter)?.unwrap_or_else(|| directives(LevelFilter::INFO));
        Ok(Self { filter, format: format.unwrap_or(LogFormat::Text) })
    }

    /// Sends this process's events to standard error.
    pub fn install(&self) -> Result<()> {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        self.subscriber(io::stderr, colour).try_init().context("cannot set up logging")
    }

    pub(super) fn subscriber<W>(&self, writer: W, colour: bool) -> Box<dyn Subscriber + Send + Sync>
    where
        W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
    {
        let builder = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(&self.filter))
            .with_writer(writer)
            // Reporting a failed write to a closed standard error would panic.
            .log_internal_errors(false);
        match self.format {
            LogFormat::Text => Box::new(builder.with_ansi(colour).finish()),
            LogFormat::Json => Box::new(builder.with_ansi(false).json().flatten_event(true).finish()),
        }
    }
}

/// A bare level is for Quoron's own crates. openraft reports every missed heartbeat as an error.
fn directives(level: LevelFilter) -> String {
    format!("{},openraft=off,quoron={level}", level.min(LevelFilter::WARN))
}

fn parse_filter(text: &str) -> Result<String, String> {
    let mut level = LevelFilter::INFO;
    let mut targeted = String::new();
    for directive in text.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        if directive.contains(['=', '[', ']']) {
            targeted.extend([",", directive]);
        } else {
            // The library would take a misspelt level for the name of a target.
            let expected =
                |_| format!("expected off, error, warn, info, debug, trace or TARGET=LEVEL, not {directive:?}");
            level = directive.parse().map_err(expected)?;
        }
    }
    let filter = directives(level) + &targeted;
    EnvFilter::try_new(&filter).map_err(|error| error.to_string())?;
    Ok(filter)
}
