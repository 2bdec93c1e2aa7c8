use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_model::{Map, Set, format_duration};
use holdfast_protocol::Tolerance;
use holdfast_protocol::settings::{GRACE, NOT_READY_TOLERATION, UNREACHABLE_TOLERATION};

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::{Hazard, ObjectRef};
use crate::check::timers::{NOT_READY, UNREACHABLE, USUAL, first_evicted, sum};

pub(super) const RULE: Rule = Rule {
    id: "unusual-default-toleration",
    title: "The default toleration is far from five minutes",
    help: "kube-apiserver writes default-unreachable-toleration-seconds and \
           default-not-ready-toleration-seconds into each new pod, and they decide when it is evicted from a \
           node that is down. No manifest shows them. Set them to 300, or give each workload its own.",
    judge,
};

/// The flags and the workloads that share one unusual tolerationSeconds.
#[derive(Default)]
struct Usage<'a> {
    flags: Set<&'static str>,
    setting: Option<&'a ObjectRef>,
    apps: Map<String, &'a ObjectRef>,
}

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let mut usages: Map<Duration, Usage<'_>> = Map::default();
    for (flag, taint, seconds) in [
        (UNREACHABLE_TOLERATION, &UNREACHABLE, cluster.settings.default_unreachable_toleration_seconds),
        (NOT_READY_TOLERATION, &NOT_READY, cluster.settings.default_not_ready_toleration_seconds),
    ] {
        if let Some(given) = cluster.sources.setting(flag).filter(|given| given.is_sure) {
            let usage = usages.entry(Duration::from_secs(seconds.into())).or_default();
            usage.flags.insert(flag);
            usage.setting.get_or_insert(&given.about);
        }
        for app in cluster.apps.iter().filter(|app| !app.stays_on_its_node()) {
            let Some((pod, timer)) = first_evicted(app, taint) else { continue };
            if Tolerance::new(&cluster.store, pod, &timer).may_be_default() {
                let usage = usages.entry(timer.length).or_default();
                usage.flags.insert(flag);
                usage.apps.insert(app.about.mention(), &app.about);
            }
        }
    }
    usages.retain(|length, _| !USUAL.contains(length));
    usages.into_iter().filter_map(|(length, usage)| hazard(cluster, length, &usage)).collect()
}

fn hazard(cluster: &Cluster, length: Duration, usage: &Usage<'_>) -> Option<Hazard> {
    let flags = usage.flags.iter().copied().collect::<Vec<_>>().join(" and ");
    let (seconds, grace) = (length.as_secs(), cluster.settings.node_monitor_grace_period);
    let source = match usage.setting {
        Some(_) => format!("from kube-apiserver's {flags}"),
        None => format!("from their manifests or else from kube-apiserver's {flags}"),
    };
    let effect = if usage.flags.contains(UNREACHABLE_TOLERATION) {
        let (total, sum) = (format_duration(grace.saturating_add(length)), sum(grace, length));
        format!("{total} after their node's last heartbeat ({sum}, the first term being {GRACE})")
    } else {
        format!("{} after their node is tainted as not ready", format_duration(length))
    };
    let whom = if usage.apps.is_empty() {
        String::new()
    } else {
        format!(". That holds for {}", some_of(usage.apps.keys()))
    };
    let about = usage.setting.or(usage.apps.values().next().copied())?;
    let hazard = about.warning(
        format!("Pods get tolerationSeconds: {seconds}, and not the usual 300, {source}. They are evicted {effect}{whom}"),
        "If that is not meant, set it to 300 on kube-apiserver and recreate the pods, or give the pod \
         templates tolerations of their own",
    );
    Some(hazard.cluster_wide())
}
