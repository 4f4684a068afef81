//! Quoron as its users meet it: real servers, the real command line, grpcurl and real databases.

mod bad_input;
mod configuration;
mod definitions;
mod durability;
mod examples;
mod failover;
mod grpc;
mod journal;
mod runs;
mod scheduling;
mod security;
mod sql;
mod stopping;
mod support;
