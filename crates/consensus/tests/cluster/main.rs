//! Servers in one process, with real files and gRPC on loopback.

mod harness;
mod membership;
mod replication;
