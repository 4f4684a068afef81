//! One module for each page. An element with an id and `data-live` is refreshed by the script.

mod editor;
mod graph;
mod history;
mod overview;
mod run;
mod task;
mod tasks;

pub use editor::{editor, save};
pub use graph::graph;
pub use history::history;
pub use overview::overview;
pub use run::output;
pub use task::task;
pub use tasks::tasks;
