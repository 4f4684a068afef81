//! Quoron as its users meet it: real servers, the real command line, grpcurl and real databases.

mod access;
mod agent_loss;
mod bad_input;
mod configuration;
mod definitions;
mod durability;
mod examples;
mod failover;
mod graphs;
mod grpc;
mod journal;
mod limits;
mod load;
mod once;
mod output;
mod placement;
mod retries;
mod runs;
mod scene;
mod scheduling;
mod security;
mod sql;
mod stopping;
mod support;
mod timeouts;
mod values;
