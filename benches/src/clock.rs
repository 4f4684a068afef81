//! The wall clock, which the benchmark shares with the jobs that it times.

use std::thread;

use chrono::{DateTime, TimeDelta, Utc};

pub type Time = DateTime<Utc>;

pub fn sleep_until(time: Time) {
    thread::sleep((time - Utc::now()).to_std().unwrap_or_default());
}

pub fn milliseconds(span: TimeDelta) -> f64 {
    span.as_seconds_f64() * 1000.0
}
