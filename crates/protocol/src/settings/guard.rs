//! The settings of the simulated node guards. A real one takes the same as flags, without the prefix.

use std::time::Duration;

use holdfast_model::IntOrPercent;

use super::table::settings;
use super::values::{boolean, duration, period};
use super::{SIMULATOR, Setting};

/// What a node guard does about a degraded node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardMode {
    Off,
    Warn,
    Repair,
}

settings! {
    /// The settings of the simulated node guards. For `None`, the guard uses its own default.
    GuardSettings at |all| &mut all.guard => {}
    of SIMULATOR {
        /// `None` leaves it to the policy.
        mode: Option<GuardMode> = mode(), "node-guard", "What each node's guard does: off, warn or repair [default: warn; under stock, off]";
        interval: Option<Duration> = at_least_a_second(), "node-guard-interval", "The time between a guard's looks [default: 10s]";
        recovery_time: Option<Duration> = duration(), "node-guard-recovery-time", "How long a node must be well before its condition and taint go [default: 2m]";
        max_tainted: Option<IntOrPercent> = count_or_percent(), "node-guard-max-tainted", "How many nodes the guards may taint together; a percentage is rounded up [default: 10%]";
        max_mounts: Option<usize> = limit(), "node-guard-max-mounts", "A node with this many mounts is sick [default: 5000]";
        max_stray_mounts: Option<usize> = limit(), "node-guard-max-stray-mounts", "So is one with this many that no pod accounts for [default: 2000]";
        max_repeated_mounts: Option<usize> = limit(), "node-guard-max-repeated-mounts", "So is one with this many that repeat another [default: 500]";
        max_leaked_slices: Option<usize> = limit(), "node-guard-max-leaked-slices", "So is one with this many slices of pods that are gone [default: 300]";
    }
}

fn mode(text: &str) -> Result<GuardMode, String> {
    // YAML 1.1 reads a bare `off` as false.
    match (text, boolean(text)) {
        ("off", _) | (_, Ok(false)) => Ok(GuardMode::Off),
        ("warn", _) => Ok(GuardMode::Warn),
        ("repair", _) => Ok(GuardMode::Repair),
        _ => Err("expected off, warn or repair".to_owned()),
    }
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    Some(period(text)?).filter(|period| period.as_secs() >= 1).ok_or("expected 1s at least".to_owned())
}

fn count_or_percent(text: &str) -> Result<IntOrPercent, String> {
    text.parse().map_err(String::from)
}

fn limit(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|limit| *limit > 0).ok_or("expected a whole number above 0".to_owned())
}
