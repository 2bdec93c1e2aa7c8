//! The `degrade` step.

use std::time::Duration;

use holdfast_codec::field::Field;
use holdfast_model::Kind;

use super::{Target, target};

pub(super) const DEGRADE_FIELDS: &str = "mounts strayMounts slices busySlices over eachPodLeaves multiplier";

/// The kernel's default for `fs.mount-max`.
pub const MAX_MOUNTS: usize = 100_000;
const MAX_SLICES: usize = 20_000;

/// The leaks that a `degrade` step gives a node. What the step does not name stays as it is.
#[derive(Clone, Debug)]
pub struct Degradation {
    /// What the node's leaks are brought to.
    pub amounts: Vec<(Leak, usize)>,
    /// How long that takes.
    pub over: Duration,
    pub each_pod_leaves: Option<Leaks>,
    /// A pod on the node that keeps restarting, and doubles its mounts each time.
    pub multiplier: Option<Target>,
}

/// A kind of resource that a node can leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leak {
    /// In the directories of pods that are gone.
    Mounts,
    /// Outside any pod's directory.
    StrayMounts,
    Slices,
    /// Slices that still hold processes.
    BusySlices,
}

/// What each pod leaks on a degraded node when it ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leaks {
    pub mounts: usize,
    pub slice: bool,
}

pub(super) fn degradation(step: Field<'_>) -> Degradation {
    let leaks = [
        ("mounts", Leak::Mounts, MAX_MOUNTS),
        ("strayMounts", Leak::StrayMounts, MAX_MOUNTS),
        ("slices", Leak::Slices, MAX_SLICES),
        ("busySlices", Leak::BusySlices, MAX_SLICES),
    ];
    let amount = |(key, leak, most)| Some((leak, step.get(key).integer_in(0, most as i64)?));
    let degradation = Degradation {
        amounts: leaks.into_iter().filter_map(amount).collect(),
        over: step.get("over").duration().unwrap_or_default(),
        each_pod_leaves: step.get("eachPodLeaves").present().map(remains),
        multiplier: target(step.get("multiplier"), step, "a Pod", |kind| kind == Kind::Pod),
    };
    let has = |key| step.get(key).is_set();
    let has_amount = leaks.iter().any(|(key, ..)| has(key));
    if !has_amount && has("over") {
        step.fail("expected mounts, strayMounts, slices or busySlices to go with over");
    } else if !has_amount && !has("eachPodLeaves") && !has("multiplier") {
        let keys = "mounts, strayMounts, slices, busySlices, eachPodLeaves, multiplier";
        step.fail(format!("expected at least one of {keys}"));
    }
    degradation
}

fn remains(field: Field<'_>) -> Leaks {
    let mounts = field.only("mounts slice").get("mounts").integer_in(0, MAX_MOUNTS as i64);
    Leaks { mounts: mounts.unwrap_or(0), slice: field.get("slice").flag() }
}
