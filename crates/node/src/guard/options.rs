//! What an operator can set.

use std::time::Duration;

use holdfast_model::IntOrPercent;

/// The guard's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub interval: Duration,
    /// How long a node must be well before its condition and taint go.
    pub recovery_time: Duration,
    /// Of all nodes, rounded up.
    pub max_tainted: IntOrPercent,
    pub repairs: bool,
    pub limits: Limits,
}

/// A node that reaches one of these is sick. docs/guard.md gives the grounds for the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub mounts: usize,
    pub stray_mounts: usize,
    pub repeated_mounts: usize,
    pub leaked_slices: usize,
    pub answer_time: Duration,
}

impl Options {
    pub const DEFAULT: Self = Self {
        interval: Duration::from_secs(10),
        recovery_time: Duration::from_secs(2 * 60),
        max_tainted: IntOrPercent::Percent(10),
        repairs: false,
        limits: Limits {
            mounts: 5000,
            stray_mounts: 2000,
            repeated_mounts: 500,
            leaked_slices: 300,
            answer_time: Duration::from_secs(2),
        },
    };
}

impl Default for Options {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Limits {
    /// From this many repeats on, a reading must have the paths that containers share with the host.
    pub fn notable_repeats(&self) -> usize {
        self.repeated_mounts.div_ceil(10)
    }
}
