//! What pods that are gone leave behind on a node, in forms that the kubelet never clears away.

use crate::guest::Guest;

/// In the source of every leaked mount.
const FILE: &str = "/srv/volume/file";

/// It must be there before any leak.
pub fn make_volume(guest: &Guest) {
    guest.exec(&format!("mount --mkdir -t tmpfs volume /srv/volume; echo precious >{FILE}"));
}

#[track_caller]
pub fn assert_volume_is_intact(guest: &Guest) {
    assert_eq!(guest.exec(&format!("cat {FILE}")), "precious");
}

/// `leak.sh` explains the numbers.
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
        guest.write("/tmp/leak.sh", include_str!("leak.sh"));
        format!("bash /tmp/leak.sh {stuck_pods} {mounts_each} {unreadable_pods} {units}")
    }
}
