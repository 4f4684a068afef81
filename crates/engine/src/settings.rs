//! The cluster-wide settings, with their defaults.

use quoron_proto::v1::Settings;

use crate::time::{HOUR, Micros, SECOND, proto_length, span};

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
        Self {
            enabled: Some(resolved.enabled),
            concurrent: Some(resolved.concurrent),
            check_period: proto_length(resolved.check_period),
            log_truncate_period: proto_length(resolved.truncate_period),
            log_max_size: Some(resolved.keep),
            log_budget_bytes: Some(resolved.budget_bytes),
        }
    }
}
