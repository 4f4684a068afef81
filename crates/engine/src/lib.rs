//! Validation and every scheduling decision. No clock, randomness, I/O or async: time comes in with the input.
//!
//! - [`State`] is what every server holds. A clone is a snapshot, and costs almost nothing.
//! - A [`Draft`] is the leader's overlay on it: requests change it, and it remembers what they changed.
//! - The [`Engine`] owns a draft and what only a leader knows (links, leases, the queue), and turns out [`Batch`]es.
//! - [`view`] answers reads from a state and its journal.

mod definition;
mod draft;
mod fields;
mod insight;
mod leader;
pub mod limits;
mod policy;
mod refusal;
mod selector;
mod settings;
pub mod simulation;
mod state;
pub mod time;
pub mod validate;
pub mod view;

pub use draft::Draft;
pub use leader::{Batch, Caller, Engine, Envelope, LinkId, Order, Term};
pub use refusal::{Problem, Reason, Refusal, listed};
pub use selector::Selector;
pub use state::{Corrupt, State, recovery_mark};
