//! What tests share: short ways to write objects, a real control plane on loopback, a pretend
//! kubelet, a real node in a QEMU guest, a pretend metrics server, and two stand-ins for AWS.
//!
//! Internal to holdfast, with no stable interface.

#![allow(clippy::expect_used, clippy::panic, reason = "a fixture that breaks should fail its test")]
#![allow(clippy::disallowed_methods, reason = "real components run in real time")]

pub mod aws;
mod client;
mod control_plane;
pub mod guest;
pub mod karpenter;
mod kubelet;
pub mod leak;
mod metrics;
pub mod objects;
mod process;
pub mod random;

use std::time::{Duration, Instant};

pub use client::{Client, Refused};
pub use control_plane::{ControlPlane, LIMITED, binary, free_ports};
pub use kubelet::Kubelet;
pub use metrics::Metrics;
pub use process::Process;

/// Far longer than anything should take, so that a slow machine fails no test.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, PATIENCE, Duration::from_millis(20), probe)
}

#[track_caller]
fn poll<T>(what: &str, patience: Duration, pause: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Leaves time for something that must not happen.
pub fn linger(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}
