//! The one place where real time is read.

use std::time::{SystemTime, UNIX_EPOCH};

use holdfast_model::Time;
use tokio::time::Instant;

/// The wall clock as it was at the start, plus the monotonic time since. Setting the machine's clock
/// therefore fires no timer early.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    wall: Time,
    monotonic: Instant,
}

impl Clock {
    #[expect(clippy::disallowed_methods, reason = "this is the edge where time comes in")]
    pub(crate) fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { wall: Time::default() + since_epoch, monotonic: Instant::now() }
    }

    pub(crate) fn now(self) -> Time {
        self.wall + self.monotonic.elapsed()
    }

    /// Sleeps for ever if there is no time.
    pub(crate) async fn sleep_until(self, time: Option<Time>) {
        match time {
            Some(time) => tokio::time::sleep(time.since(self.now())).await,
            None => std::future::pending().await,
        }
    }
}

/// For a command that needs the time just once.
pub fn now() -> Time {
    Clock::start().now()
}
