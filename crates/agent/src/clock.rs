//! The clock of leases.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant` it counts suspension, and it can be sent to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub nanoseconds: u64,
}

impl Moment {
    pub const NEVER: Moment = Moment { nanoseconds: u64::MAX };

    pub fn now() -> Self {
        #[cfg(feature = "simulation")]
        if let Some(now) = crate::simulation::now() {
            return now;
        }
        Self::default().after(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    pub fn after(self, duration: Duration) -> Self {
        Self { nanoseconds: self.nanoseconds.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(Self::now().nanoseconds.saturating_sub(self.nanoseconds))
    }

    pub fn has_come(self) -> bool {
        self <= Self::now()
    }

    /// Late by the length of any suspension meanwhile.
    pub async fn reached(self) {
        if self == Self::NEVER {
            std::future::pending().await
        }
        #[cfg(feature = "simulation")]
        if crate::simulation::now().is_some() {
            return crate::simulation::reached(self).await;
        }
        tokio::time::sleep(Duration::from_nanos(self.nanoseconds.saturating_sub(Self::now().nanoseconds))).await;
    }

    /// `None` if this moment comes before the work is done.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.reached() => None,
        }
    }
}
