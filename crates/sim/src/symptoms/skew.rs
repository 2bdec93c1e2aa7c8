//! Hard spread constraints that the end of some pods has left broken. The scheduler checks one only as it binds a pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::text::many_of;
use holdfast_model::{
    Key, Kind, Map, Name, Node, Pod, Set, SpreadConstraint, Store, Strategy, Time, Workload, well_known,
};
use holdfast_placement::capacity::is_unavailable;
use holdfast_protocol::{Attribution, Cause, Finding, Rule};

use crate::actors::Cluster;

/// Finds workloads that end more skewed than their constraint allows, and than they were.
#[derive(Default)]
pub(super) struct Skews {
    by_workload: Map<(Kind, Key), Losses>,
}

/// The pods that a workload with a hard spread has lost.
struct Losses {
    /// By topology key, the skew before the first loss.
    skews_before: Map<Name, i64>,
    last_at: Time,
    causes: Set<Loss>,
}

/// Why a pod went.
#[derive(PartialEq, Eq, Hash)]
enum Loss {
    Rollout,
    ScaleDown,
    By(Name),
}

impl Skews {
    /// `victims` have all ended at this moment.
    pub(super) fn on_deaths(&mut self, cluster: &Cluster, victims: &[(&Arc<Pod>, &Attribution)]) {
        let (store, now) = (cluster.store(), cluster.now());
        for (pod, attribution) in victims.iter().filter(|(pod, _)| pod.spec.hard_spread().next().is_some()) {
            let Some(owner) = store.owner_of(&pod.meta).filter(|owner| owner.kind().has_replicas()) else {
                continue;
            };
            let top = store.owner_of(&owner.meta).unwrap_or(owner);
            let losses = self.by_workload.entry((top.kind(), top.meta.key.clone())).or_insert_with(|| {
                let before = |spread: &SpreadConstraint| {
                    let pods = selected(store, pod, spread).chain(victims.iter().map(|(victim, _)| *victim));
                    (spread.topology_key.clone(), skew(&counts(store, pod, spread, pods, now)))
                };
                Losses {
                    skews_before: pod.spec.hard_spread().map(before).collect(),
                    last_at: now,
                    causes: Set::default(),
                }
            });
            losses.last_at = now;
            let is_kept_ordinal = has_place_in(top, pod);
            losses.causes.insert(match attribution.cause {
                Cause::Owner if owner.template.digest != top.template.digest => Loss::Rollout,
                Cause::Owner if !is_kept_ordinal => Loss::ScaleDown,
                _ => Loss::By(attribution.actor.clone()),
            });
        }
    }

    pub(super) fn findings<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = Finding> + 'a {
        self.by_workload.iter().filter_map(|((kind, key), losses)| {
            let store = cluster.store();
            let pods: Vec<_> = cluster.cx.pods_under(*kind, key).filter(|pod| pod.is_active()).collect();
            let (pod, wanted) = (pods.first()?, store.workload(*kind, key)?.wanted());
            // A rollout or a replacement that is under way may yet even it out.
            if pods.len() != wanted || pods.iter().any(|other| other.node.is_none() || other.meta.owner != pod.meta.owner) {
                return None;
            }
            pod.spec.hard_spread().find_map(|spread| {
                let SpreadConstraint { topology_key, max_skew, .. } = spread;
                let counts = counts(store, pod, spread, selected(store, pod, spread), losses.last_at);
                let before = losses.skews_before.get(topology_key).copied().unwrap_or(0);
                (skew(&counts) > before.max(*max_skew)).then(|| {
                    let object = format!("{kind}/{}", key.name);
                    let message = format!(
                        "{object} is left with a skew of {} over {topology_key} ({}), though its maxSkew is {max_skew}: {}",
                        skew(&counts),
                        many_of(counts.iter().map(|(domain, count)| format!("{count} in {domain}"))),
                        losses.explain(spread)
                    );
                    Finding::warning(Rule::SpreadBroken, object, message)
                })
            })
        })
    }
}

impl Losses {
    fn explain(&self, spread: &SpreadConstraint) -> String {
        let counts_old_pods = !spread.match_label_keys.iter().any(|key| key == well_known::TEMPLATE_HASH);
        let by_owner = self.causes.iter().filter_map(|cause| match cause {
            Loss::Rollout if counts_old_pods => Some(
                "its rollout placed the new pods while the old ones still counted; add matchLabelKeys: \
                 [pod-template-hash] to the constraint",
            ),
            Loss::ScaleDown => {
                Some("a scale-down does not look at the constraint; a descheduler would restore it")
            }
            _ => None,
        });
        let explained = by_owner.collect::<Vec<_>>().join("; and ");
        if !explained.is_empty() {
            return explained;
        }
        let actors = self
            .causes
            .iter()
            .map(|cause| if let Loss::By(actor) = cause { actor.as_str() } else { "a rollout" });
        format!(
            "{} ended some of its pods, and nothing moves a pod that runs; a descheduler would",
            many_of(actors)
        )
    }
}

/// Whether a StatefulSet will make this pod again.
fn has_place_in(set: &Workload, pod: &Pod) -> bool {
    let Strategy::StatefulSet(settings) = &set.strategy else { return false };
    let first = settings.first_ordinal as usize;
    pod.ordinal_in(set.meta.name()).is_some_and(|ordinal| (first..first + set.wanted()).contains(&ordinal))
}

fn selected<'a>(
    store: &'a Store,
    pod: &Pod,
    spread: &SpreadConstraint,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    store.pods_selected(pod.meta.namespace(), &spread.selector).into_iter().filter(|pod| pod.is_active())
}

/// The pods in each domain that could take this one. A node that came after `until` has had no chance to.
fn counts<'a>(
    store: &'a Store,
    pod: &Pod,
    spread: &SpreadConstraint,
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    until: Time,
) -> BTreeMap<&'a Name, i64> {
    let domain_of = |node: &'a Arc<Node>| {
        node.meta.labels.get(&spread.topology_key).filter(|_| pod.spec.node_rules.matches(node))
    };
    let is_open = |node: &&Arc<Node>| {
        !is_unavailable(node) && node.admits(&pod.spec.tolerations) && node.meta.created <= Some(until)
    };
    let mut counts: BTreeMap<_, _> =
        store.all::<Node>().filter(is_open).filter_map(domain_of).map(|name| (name, 0)).collect();
    let mut seen = Set::default();
    let is_counted = |other: &Pod| {
        other.meta.namespace() == pod.meta.namespace() && spread.selector.matches(&other.meta.labels)
    };
    for other in pods.filter(|other| is_counted(other) && seen.insert(other.uid())) {
        if let Some(count) =
            store.node_of(other).and_then(domain_of).and_then(|domain| counts.get_mut(domain))
        {
            *count += 1;
        }
    }
    counts
}

fn skew(counts: &BTreeMap<&Name, i64>) -> i64 {
    counts.values().max().zip(counts.values().min()).map_or(0, |(most, least)| most - least)
}
