//! The API server's default tolerations, from the pods that it has added them to.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::text::some_of;
use holdfast_model::{Effect, Key, Kind, Pod, Toleration, Variant, Workload, well_known};
use holdfast_protocol::Topic;
use holdfast_protocol::settings::{NOT_READY_TOLERATION, UNREACHABLE_TOLERATION};

use crate::{Basis, FoundSetting, Input, Located, Origin, Program};

/// In the order in which admission adds them.
const DEFAULTS: [(&str, &str); 2] =
    [(NOT_READY_TOLERATION, well_known::NOT_READY), (UNREACHABLE_TOLERATION, well_known::UNREACHABLE)];

/// A toleration that the API server has added to a pod, or probably has.
struct FoundToleration<'a> {
    pod: &'a Pod,
    origin: &'a Origin,
    seconds: u32,
    basis: Basis,
}

pub(super) fn infer(input: &mut Input) {
    let workloads = input.objects.iter().filter_map(|object| Workload::within(&object.value));
    let owners: BTreeMap<(&str, &Key), &Workload> = workloads
        .filter(|workload| !workload.meta.uid.is_empty())
        .map(|workload| ((workload.kind().name(), &workload.meta.key), &**workload))
        .collect();
    let knows_flags = input.runs(Program::ApiServer);
    for (setting, taint) in DEFAULTS {
        if input.settings.iter().any(|found| found.value.name == setting) {
            continue;
        }
        let candidates = input.objects.iter().filter_map(|Located { value, origin }| {
            let pod = Pod::within(value).filter(|pod| !pod.meta.uid.is_empty())?;
            let seconds = pod.spec.tolerations.iter().find_map(|toleration| as_added(toleration, taint))?;
            Some(FoundToleration { pod, origin, seconds, basis: basis(pod, taint, &owners)? })
        });
        let (sure, likely): (Vec<_>, Vec<_>) = candidates.partition(|found| found.basis == Basis::Toleration);
        let agree = likely.iter().all(|found| found.seconds == likely[0].seconds);
        let candidates = if sure.is_empty() && agree && !knows_flags { likely } else { sure };
        // The flag may have changed since the older pods were made.
        let Some(newest) = candidates.iter().max_by_key(|found| found.pod.meta.created) else { continue };
        let others: BTreeSet<u32> = candidates
            .iter()
            .map(|found| found.seconds)
            .filter(|seconds| *seconds != newest.seconds)
            .collect();
        if !others.is_empty() {
            input.assumptions.push(Topic::Setting.assume(format!(
                "Pods disagree on {setting}: the newest has {}, which counts, but others have {}",
                newest.seconds,
                some_of(others)
            )));
        }
        let value = FoundSetting {
            name: setting.into(),
            value: newest.seconds.to_string().into(),
            basis: newest.basis,
            kind: Kind::Pod,
            key: newest.pod.meta.key.clone(),
        };
        input.settings.push(Located { value, origin: newest.origin.clone() });
    }
}

/// The toleration's seconds, if it has the form that admission gives it.
fn as_added(toleration: &Toleration, taint: &str) -> Option<u32> {
    let has_form =
        toleration.key == taint && toleration.value.is_none() && toleration.effect == Some(Effect::NoExecute);
    if has_form { toleration.seconds?.try_into().ok() } else { None }
}

/// `None` if the toleration is the pod's own.
fn basis(pod: &Pod, taint: &str, owners: &BTreeMap<(&str, &Key), &Workload>) -> Option<Basis> {
    let owner = pod.meta.owner.as_ref();
    match owner
        .and_then(|owner| owners.get(&(owner.kind.as_str(), &pod.meta.key.sibling(&owner.name))).copied())
    {
        Some(Workload { template, .. }) => {
            let is_own = template
                .spec
                .tolerations
                .iter()
                .any(|toleration| toleration.concerns(taint, Effect::NoExecute));
            (!is_own).then_some(Basis::Toleration)
        }
        None => {
            let is_pair = |pair: &[Toleration]| {
                pair.iter()
                    .zip(DEFAULTS)
                    .all(|(toleration, (_, taint))| as_added(toleration, taint).is_some())
            };
            pod.spec.tolerations.windows(2).any(is_pair).then_some(Basis::LikelyToleration)
        }
    }
}
