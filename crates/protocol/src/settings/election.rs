//! The settings of leader election, which all stock components share.

use std::time::Duration;

use holdfast_model::{Name, format_duration};

use super::table::settings;
use super::values::{object_name, period};
use super::{HOLDFAST, Setting};

settings! {
    /// The values of the `leader-elect-*` flags.
    ElectionSettings at |all| &mut all.election => {}
    of HOLDFAST {
        lease_duration: Duration = period("15s"), "leader-elect-lease-duration", "How long a Lease must stand unrenewed before another replica takes it";
        renew_deadline: Duration = period("10s"), "leader-elect-renew-deadline", "A leader sends nothing once its last renewal is this old";
        retry_period: Duration = period("2s"), "leader-elect-retry-period", "How often a Lease is renewed, or read";
        namespace: Name = object_name("kube-system"), "leader-elect-resource-namespace", "Where the Leases are";
        /// Each Lease's name begins with it.
        prefix: Name = object_name("holdfast"), "leader-elect-resource-name", "What the name of each loop's Lease begins with";
    }
}

impl ElectionSettings {
    pub fn check(&self) -> Result<(), String> {
        if self.retry_period < self.renew_deadline && self.renew_deadline < self.lease_duration {
            return Ok(());
        }
        let [retry, renew, lease] =
            [self.retry_period, self.renew_deadline, self.lease_duration].map(format_duration);
        Err(format!(
            "leader-elect-retry-period ({retry}) must be shorter than leader-elect-renew-deadline ({renew}), and \
             that shorter than leader-elect-lease-duration ({lease})"
        ))
    }
}
