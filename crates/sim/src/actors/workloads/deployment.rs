//! Deployments: one ReplicaSet for each template, and the way from the old ones to the new.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{
    Deployment, Kind, Map, Meta, Requirement, RollingUpdate, Strategy, Template, Time, Uid, Workload,
    well_known,
};

use super::pod_control::{Availability, template_hash};
use crate::actors::Context;

/// The Deployment controller.
#[derive(Default)]
pub(super) struct DeploymentController {
    /// By Deployment, the replicas that it last wanted.
    last_scales: Map<Uid, usize>,
}

impl DeploymentController {
    pub(super) fn reconcile(
        &mut self,
        cx: &mut Context,
        deployment: &Workload,
        settings: &Deployment,
    ) -> Option<Time> {
        let mut old: Vec<_> = cx.api.workloads_of(&deployment.meta.uid).cloned().collect();
        old.sort_by_key(|set| set.meta.created);
        let wanted = deployment.wanted();
        let last = self.last_scales.insert(deployment.meta.uid.clone(), wanted);
        if let (Some(rolling), Some(last)) = (settings.rolling, last.filter(|last| *last != wanted))
            && old.iter().filter(|set| set.wanted() > 0).count() > 1
        {
            let with_surge = |size: usize| size + rolling.max_surge.rounded_up(size) * usize::from(size > 0);
            scale_in_proportion(cx, &old, with_surge(last), with_surge(wanted));
            return Some(cx.now());
        }
        if settings.paused {
            // It still scales, but starts no rollout.
            match old.iter().filter(|set| set.wanted() > 0).collect::<Vec<_>>()[..] {
                [] => resize(cx, old.last()?, wanted),
                [only] => resize(cx, only, wanted),
                _ => {}
            }
            return None;
        }
        let current = old.iter().rposition(|set| set.template.digest == deployment.template.digest);
        let new = current.map_or_else(|| create_replica_set(cx, deployment), |index| old.remove(index));
        match settings.rolling {
            Some(_) if settings.keeps_old_pods => {
                resize(cx, &new, wanted);
                let mut availability = Availability::new(cx.now(), deployment);
                if cx.api.unfinished_pods_of(&new.meta.uid).filter(|pod| availability.of(pod)).count()
                    >= wanted
                {
                    old.iter().for_each(|set| resize(cx, set, 0));
                }
                return availability.next;
            }
            Some(rolling) if old.iter().any(|set| set.wanted() > 0) => {
                return roll(cx, deployment, rolling, &new, &old);
            }
            Some(_) => resize(cx, &new, wanted),
            None => {
                old.iter().for_each(|set| resize(cx, set, 0));
                if old.iter().all(|set| cx.api.unfinished_pods_of(&set.meta.uid).next().is_none()) {
                    resize(cx, &new, wanted);
                }
            }
        }
        None
    }
}

fn roll(
    cx: &mut Context,
    deployment: &Workload,
    rolling: RollingUpdate,
    new: &Workload,
    old: &[Arc<Workload>],
) -> Option<Time> {
    let wanted = deployment.wanted();
    let surge = rolling.max_surge.rounded_up(wanted);
    let unavailable = rolling.max_unavailable.rounded_down(wanted).max(usize::from(surge == 0));
    let must_stay = wanted.saturating_sub(unavailable);
    let old_total: usize = old.iter().map(|set| set.wanted()).sum();
    let new_size = (wanted + surge).saturating_sub(old_total).max(new.wanted()).min(wanted);
    resize(cx, new, new_size);

    let mut availability = Availability::new(cx.now(), deployment);
    let mut available = |set: &Workload| {
        let pods = cx.api.unfinished_pods_of(&set.meta.uid);
        pods.filter(|pod| pod.release.is_none() && availability.of(pod)).count().min(set.wanted())
    };
    let new_available = available(new).min(new_size);
    let old_available: Vec<usize> = old.iter().map(|set| available(set)).collect();
    // Old pods that are not available go first, then as many others as can be spared.
    let mut may_remove = (old_total + new_available).saturating_sub(must_stay);
    let mut can_spare = (old_available.iter().sum::<usize>() + new_available).saturating_sub(must_stay);
    for (set, available) in old.iter().zip(old_available) {
        let unhealthy = (set.wanted() - available).min(may_remove);
        let healthy = (set.wanted() - unhealthy).min(can_spare);
        may_remove -= unhealthy;
        can_spare -= healthy;
        resize(cx, set, set.wanted() - unhealthy - healthy);
    }
    availability.next
}

/// In the middle of a rollout, each ReplicaSet keeps its share of the most pods that there may be, which
/// goes from `before` to `after`. The largest takes what is left over.
fn scale_in_proportion(cx: &mut Context, sets: &[Arc<Workload>], before: usize, after: usize) {
    let mut sets: Vec<_> = sets.iter().filter(|set| set.wanted() > 0).collect();
    let mut total: usize = sets.iter().map(|set| set.wanted()).sum();
    let grows = total < after;
    if grows {
        sets.reverse();
    }
    sets.sort_by_key(|set| Reverse(set.wanted()));
    let mut sizes = Vec::new();
    for set in &sets {
        let others = total - set.wanted();
        let share = (set.wanted() * after + before / 2) / before.max(1);
        let room = after.saturating_sub(others);
        let bounded = if grows { share.min(room) } else { share.max(room) };
        let size = if total == after { set.wanted() } else { bounded };
        total = others + size;
        sizes.push(size);
    }
    if let Some(largest) = sizes.first_mut() {
        *largest = (*largest + after).saturating_sub(total);
    }
    sets.into_iter().zip(sizes).for_each(|(set, size)| resize(cx, set, size));
}

fn resize(cx: &mut Context, set: &Workload, replicas: usize) {
    if set.wanted() != replicas {
        cx.api.put(Workload { replicas: Some(replicas.try_into().unwrap_or(u32::MAX)), ..set.clone() });
    }
}

fn create_replica_set(cx: &mut Context, deployment: &Workload) -> Arc<Workload> {
    let (_, name) = holdfast_model::custom::as_written(Kind::Deployment, deployment.meta.name());
    let (mut hash, key) = (template_hash(&deployment.template), deployment.meta.key.sibling(name));
    while cx.api.store().workload(Kind::ReplicaSet, &key.sibling(&format!("{}-{hash}", key.name))).is_some() {
        hash.push('b');
    }
    let labels = deployment.template.labels.with(well_known::TEMPLATE_HASH, &hash);
    let key = key.sibling(&format!("{}-{hash}", key.name));
    let set = Workload {
        meta: Meta { labels: labels.clone(), owner: Some(deployment.as_owner()), ..Meta::named(key) },
        selector: deployment.selector.and([Requirement::equals(well_known::TEMPLATE_HASH, &hash)]),
        template: Template { labels, ..deployment.template.clone() },
        replicas: Some(0),
        min_ready: deployment.min_ready,
        strategy: Strategy::ReplicaSet,
    };
    let meta = cx.api.put(set.clone()).meta().clone();
    Arc::new(Workload { meta, ..set })
}
