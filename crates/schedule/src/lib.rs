//! From a schedule expression and a zone to the times at which a task fires.
//!
//! Nothing here reads a clock: every question names its own time. `parse` turns text into a
//! `Pattern`, `calendar` finds matching wall-clock times, `zoned` maps those to instants across
//! daylight saving changes, and `limits` cuts away what `start`, `end` and `except` rule out.

mod calendar;
mod days;
mod describe;
mod error;
mod hash;
mod limits;
mod parse;
mod pattern;
mod schedule;
mod time;
mod zone;
mod zone_data;
mod zoned;

use std::time::Duration;

pub use error::Error;
pub use schedule::{Fires, Schedule, Spec};
pub use zone::Zone;
pub use zone_data::zone_data_version;

/// The longest schedule expression, with its zone prefix.
pub const MAX_EXPRESSION_BYTES: usize = 1024;
/// The most entries in `except`. A range of dates is one entry.
pub const MAX_EXCEPT_ENTRIES: usize = 1000;
/// The shortest interval of `@every`.
pub const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The largest `jitter`.
pub const MAX_JITTER: Duration = Duration::from_secs(365 * 24 * 60 * 60);
