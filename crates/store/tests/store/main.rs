//! The store on real files.

mod backup;
mod compaction;
mod conformance;
mod harness;
mod model;
mod recovery;
