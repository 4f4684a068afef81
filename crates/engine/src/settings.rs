//! The cluster-wide settings, with their defaults.

use quoron_proto::v1::Settings;

use crate::time::{HOUR, Micros, SECOND, span};

#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    pub enabled: bool,
    pub concurrent: u32,
    pub check_period: Micros,
    pub truncate_period: Micros,
    pub keep: u32,
    pub budget_bytes: u64,
}

impl From<Settings> for Resolved {
    fn from(set: Settings) -> Self {
        let or = |duration: Option<_>, default| if duration.is_some() { span(duration) } else { default };
        Self {
            enabled: set.enabled.unwrap_or(true),
            concurrent: set.concurrent.unwrap_or(20),
            check_period: or(set.check_period, SECOND),
            truncate_period: or(set.log_truncate_period, 12 * HOUR),
            keep: set.log_max_size.unwrap_or(100),
            budget_bytes: set.log_budget_bytes.unwrap_or(1 << 30),
        }
    }
}

impl From<Resolved> for Settings {
    fn from(resolved: Resolved) -> Self {
        let duration =
            |length: Micros| Some(quoron_proto::time::proto_duration(std::time::Duration::from_micros(length as u64)));
        Self {
            enabled: Some(resolved.enabled),
            concurrent: Some(resolved.concurrent),
            check_period: duration(resolved.check_period),
            log_truncate_period: duration(resolved.truncate_period),
            log_max_size: Some(resolved.keep),
            log_budget_bytes: Some(resolved.budget_bytes),
        }
    }
}
