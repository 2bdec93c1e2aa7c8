//! `RemovePodsViolatingNodeTaints`: a pod leaves a node whose taint would keep it out today.

use holdfast_model::descheduler::{PodFilter, TaintsArgs};
use holdfast_model::{Effect, Name, Taint};

use super::evictor::Pass;

pub(super) fn deschedule(pass: &mut Pass<'_>, filter: &PodFilter, args: &TaintsArgs) {
    for info in pass.infos.clone() {
        let taints: Vec<&Taint> = info.node.taints.iter().filter(|taint| counts(taint, args)).collect();
        for pod in &info.pods {
            if let Some(taint) = taints.iter().find(|taint| !taint.is_tolerated(&pod.spec.tolerations))
                && pass.accepts(filter, pod)
            {
                let node = info.node.meta.name();
                pass.evict(pod, &format!("it did not tolerate the taint {taint} of {node}"));
            }
        }
    }
}

fn counts(taint: &Taint, args: &TaintsArgs) -> bool {
    let is_named = |entry: &Name| match entry.split_once('=') {
        Some((key, value)) => taint.key == key && taint.value == value && !value.is_empty(),
        None => taint.key == *entry,
    };
    let has_effect = taint.effect == Effect::NoSchedule
        || (taint.effect == Effect::PreferNoSchedule && args.includes_prefer_no_schedule);
    has_effect
        && !args.excluded.iter().any(is_named)
        && args.included.as_ref().is_none_or(|included| included.iter().any(is_named))
}
