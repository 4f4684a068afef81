//! The `quoron` program as a library: its command line and its configuration.

pub mod cli;
pub mod config;
