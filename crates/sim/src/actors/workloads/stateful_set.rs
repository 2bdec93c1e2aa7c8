//! StatefulSets: numbered pods with their own claims, in order unless they are `Parallel`.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::storage::Claim;
use holdfast_model::{Map, Meta, Pod, PodVolume, StatefulSet, Template, Time, Uid, Workload, well_known};

use super::pod_control::{Availability, PodOwner, is_outdated, revision_of};

/// The StatefulSet controller.
#[derive(Default)]
pub(super) struct StatefulSetController {
    /// By StatefulSet, the template of its last finished rollout.
    settled_templates: Map<Uid, Template>,
}

impl StatefulSetController {
    pub(super) fn reconcile(&mut self, owner: &mut PodOwner<'_>, settings: &StatefulSet) -> Option<Time> {
        let (cx, set) = (&*owner.cx, owner.workload);
        let numbered = |pod: &Arc<Pod>| Some((pod.ordinal_in(set.meta.name())?, pod.clone()));
        let pods: BTreeMap<usize, Arc<Pod>> = cx.api.pods_of(&set.meta.uid).filter_map(numbered).collect();
        let first = settings.first_ordinal as usize;
        let wanted = first..first + set.wanted();
        let mut availability = Availability::new(cx.now(), set);
        let revision = revision_of(&set.template);
        if pods.len() >= wanted.len() && !pods.values().any(|pod| is_outdated(pod, &revision)) {
            self.settled_templates.insert(set.meta.uid.clone(), set.template.clone());
        }

        for ordinal in wanted.clone() {
            let is_settled = match pods.get(&ordinal) {
                Some(pod) if pod.is_finished() => {
                    owner.delete(pod, "replaced it");
                    false
                }
                Some(pod) => availability.of(pod),
                None if owner.backing_off_until().is_some() => return owner.backing_off_until(),
                None => !self.create_pod(owner, settings, ordinal),
            };
            if !is_settled && !settings.parallel {
                return availability.next;
            }
        }
        for (_, pod) in pods.iter().rev().filter(|(ordinal, _)| !wanted.contains(ordinal)) {
            owner.delete(pod, &format!("was scaled down to {}", set.wanted()));
            if !settings.parallel {
                return None;
            }
        }
        for ordinal in (first + settings.partition? as usize..wanted.end).rev() {
            let pod = pods.get(&ordinal)?;
            if pod.is_active() && is_outdated(pod, &revision) {
                owner.delete(pod, Workload::ROLLED_OUT);
                return None;
            }
            if !availability.of(pod) {
                break;
            }
        }
        availability.next
    }

    /// Returns false if a stand-in leaves this ordinal out.
    fn create_pod(&self, owner: &mut PodOwner<'_>, settings: &StatefulSet, ordinal: usize) -> bool {
        let set = owner.workload;
        let name = format!("{}-{ordinal}", set.meta.name());
        let known_names = owner.cx.premises.stand_ins.get(&set.meta.uid);
        if known_names.is_some_and(|names| !names.is_empty() && !names.contains(name.as_str())) {
            return false;
        }
        let first = settings.first_ordinal as usize;
        let is_held_back = settings.partition.is_some_and(|partition| ordinal < first + partition as usize);
        let template = match self.settled_templates.get(&set.meta.uid) {
            Some(settled) if is_held_back => settled,
            _ => &set.template,
        };
        let mut pod = owner.pod_from(template, set.meta.key.sibling(&name));
        pod.meta.labels = (pod.meta.labels.with(well_known::STATEFUL_POD_NAME, &name))
            .with(well_known::POD_INDEX, &ordinal.to_string())
            .with(well_known::REVISION_HASH, &revision_of(template));
        for template in &settings.claim_templates {
            let volume = template.meta.name();
            let key = set.meta.key.sibling(&format!("{volume}-{name}"));
            let volumes = &mut Arc::make_mut(&mut pod.spec).volumes;
            volumes.retain(|old| !matches!(old, PodVolume::Claim { volume: old, .. } if old == volume));
            volumes.push(PodVolume::Claim { volume: volume.clone(), claim: key.name.clone() });
            // The claim outlives its pods, so it may well exist.
            owner.cx.api.create(Claim { meta: Meta::named(key), ..template.clone() }).ok();
        }
        owner.create(pod);
        true
    }
}
