//! What pods that are gone leave behind on a node, in forms that the kubelet never clears away.

use crate::guest::Guest;

/// `leak.pl` explains the numbers.
pub struct Leak {
    pub stuck_pods: usize,
    pub mounts_each: usize,
    pub unreadable_pods: usize,
    pub units: usize,
}

impl Leak {
    /// Enough to choke the guest's systemd.
    pub const CHOKING: Self = Self { stuck_pods: 950, mounts_each: 4, unreadable_pods: 50, units: 200 };

    pub fn mounts(&self) -> usize {
        self.stuck_pods * self.mounts_each
    }

    pub fn slices(&self) -> usize {
        self.stuck_pods + self.unreadable_pods
    }

    /// What makes it in this guest.
    pub fn command(&self, guest: &Guest) -> String {
        let Self { stuck_pods, mounts_each, unreadable_pods, units } = self;
        guest.write("/tmp/leak.pl", include_str!("leak.pl"));
        format!("perl /tmp/leak.pl {stuck_pods} {mounts_each} {unreadable_pods} {units}")
    }
}
