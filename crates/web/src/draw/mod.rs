//! Pictures, as SVG.

mod durations;
mod graph;
mod layout;
mod timeline;

pub use durations::durations;
pub use graph::{Node, graph};
pub use layout::Layouts;
pub use timeline::timeline;
