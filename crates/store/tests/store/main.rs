//! The store on real files.

mod compaction;
mod conformance;
mod harness;
mod model;
mod recovery;
