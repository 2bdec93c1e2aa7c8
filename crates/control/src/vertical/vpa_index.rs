//! Groups the pods in view by the autoscalers that control them.

use std::sync::Arc;

use holdfast_model::vertical::{TargetRef, VerticalAutoscaler};
use holdfast_model::{Key, Kind, Map, Name, Pod, Set, Store, Uid, Workload};
use holdfast_protocol::Namespaces;

use super::owned_pods::{OwnedPod, OwnedPods, PodsByOwner};
use crate::sizing::hold::UpdateHold;
use crate::sizing::target::{check_spec, owners, precedence, workload_of};

/// A VerticalPodAutoscaler with its target workload and the pods that it controls.
pub(super) struct VpaWithPods<'a> {
    pub(super) autoscaler: &'a VerticalAutoscaler,
    /// `None` for a kind that holdfast does not model, and for a target that is missing.
    pub(super) workload: Option<&'a Arc<Workload>>,
    /// The unfinished pods, sorted by name.
    pub(super) pods: Vec<&'a Arc<Pod>>,
    /// For each of `pods`, whether it runs undisturbed with the same spec and size as the one before.
    pub(super) is_like_previous: Vec<bool>,
    owned_pods: Vec<&'a OwnedPods>,
    /// The names of the containers that the autoscaler sizes, sorted.
    pub(super) containers: Vec<Name>,
    /// An older autoscaler of the same target.
    pub(super) older_autoscaler: Option<Name>,
    /// The autoscaler is a placeholder, which only restores limits that another has lowered.
    pub(super) is_placeholder: bool,
}

/// Every autoscaler with its pods, and an index from a pod to its autoscalers.
pub(super) struct VpaIndex<'a> {
    store: &'a Store,
    owned_pods: &'a PodsByOwner,
    pub(super) all: Vec<VpaWithPods<'a>>,
    by_target: Map<(&'a Name, &'a TargetRef), Vec<usize>>,
    /// By namespace and owner's UID, the indices of the autoscalers that select its pods.
    by_owner: Map<(&'a Name, &'a Uid), Vec<usize>>,
    cursor: Option<Cursor<'a>>,
}

/// Where the last pod was found.
struct Cursor<'a> {
    /// From that pod on.
    members: &'a [OwnedPod],
    /// The index in `by_owner`.
    entry: usize,
    /// The first of the pods before it that are like it.
    like: &'a Pod,
}

/// A pod that a sample names.
pub(super) struct SampledPod<'a> {
    pub(super) pod: &'a Pod,
    /// A pod that runs with the same sizes, and has mostly just been read. Reading each pod's own would miss the cache.
    pub(super) like: &'a Pod,
}

impl<'a> VpaIndex<'a> {
    pub(super) fn in_view(
        store: &'a Store,
        owned_pods: &'a PodsByOwner,
        namespaces: &Namespaces,
        placeholders: &'a [VerticalAutoscaler],
    ) -> Self {
        let mut autoscalers: Vec<&VerticalAutoscaler> = store.all().map(Arc::as_ref).collect();
        autoscalers.retain(|autoscaler| namespaces.cover(&autoscaler.meta));
        autoscalers.sort_by_key(|autoscaler| precedence(autoscaler));
        let first_placeholder = autoscalers.len();
        autoscalers.extend(placeholders);
        let (all, by_target, by_owner) = Default::default();
        let mut vpas = Self { store, owned_pods, all, by_target, by_owner, cursor: None };
        for (index, autoscaler) in autoscalers.iter().enumerate() {
            if let Some(target) = &autoscaler.target {
                vpas.by_target.entry((autoscaler.meta.namespace(), target)).or_default().push(index);
            }
            vpas.all.push(VpaWithPods {
                autoscaler,
                workload: workload_of(store, autoscaler),
                pods: Vec::new(),
                is_like_previous: Vec::new(),
                owned_pods: Vec::new(),
                containers: Vec::new(),
                older_autoscaler: None,
                is_placeholder: index >= first_placeholder,
            });
        }
        let namespaces: Set<&Name> =
            autoscalers.iter().map(|autoscaler| autoscaler.meta.namespace()).collect();
        let unsure = owned_pods
            .iter()
            .filter(|(_, owned)| !placeholders.is_empty() || !owned_pods.is_unselected(owned));
        for (_, owned) in unsure.filter(|(namespace, _)| namespaces.contains(namespace)) {
            let Some(entry) = vpas.entry_for(&owned.members[0].pod) else { continue };
            let claimants = &vpas.by_owner[entry];
            if claimants.is_empty() {
                owned_pods.set_unselected(owned);
            }
            for index in claimants.iter() {
                vpas.all[*index].owned_pods.push(owned);
                if *index != claimants[0] {
                    vpas.all[*index].older_autoscaler = Some(autoscalers[claimants[0]].meta.name().clone());
                }
            }
        }
        for vpa in &mut vpas.all {
            vpa.list_pods();
            vpa.list_containers();
        }
        vpas
    }

    fn entry_for(&mut self, pod: &'a Pod) -> Option<usize> {
        let entry = self.by_owner.entry((pod.meta.namespace(), &pod.meta.owner.as_ref()?.uid));
        let index = entry.index();
        entry.or_insert_with(|| {
            let owners = owners(self.store, &pod.meta);
            let claims = owners.iter().filter_map(|owner| self.by_target.get(&(pod.meta.namespace(), owner)));
            let mut claimants: Vec<usize> = claims.flatten().copied().collect();
            claimants.sort_unstable();
            claimants
        });
        Some(index)
    }

    /// Indices into `all`, in order of precedence.
    pub(super) fn of_pod(&mut self, pod: &'a Pod) -> &[usize] {
        self.entry_for(pod).map_or(&[], |entry| &self.by_owner[entry])
    }

    /// The pod with this key, and its autoscalers as in `of_pod`. Samples come sorted by key, so the cursor usually
    /// saves a search.
    pub(super) fn of_key(&mut self, key: &Key) -> Option<(SampledPod<'a>, &[usize])> {
        if let Some(Cursor { members, entry, like }) = &mut self.cursor
            && let Some(index) = members.iter().take(2).position(|member| member.key == *key)
        {
            *members = &members[index..];
            let OwnedPod { pod, is_like_previous, .. } = &members[0];
            *like = if *is_like_previous { like } else { pod };
            return Some((SampledPod { pod, like }, &self.by_owner[*entry]));
        }
        let pod = self.store.get::<Pod>(key)?;
        let entry = self.entry_for(pod)?;
        self.cursor = self.owned_pods.of_owner(pod).and_then(|owned| {
            let members = &owned.members[owned.position(key).ok()?..];
            Some(Cursor { members, entry, like: pod })
        });
        Some((SampledPod { pod, like: pod }, &self.by_owner[entry]))
    }
}

impl VpaWithPods<'_> {
    pub(super) fn key(&self) -> &Key {
        &self.autoscaler.meta.key
    }

    /// Stays the same until a pod joins or leaves.
    pub(super) fn pods_generation(&self) -> impl Iterator<Item = u64> + Clone {
        self.owned_pods.iter().map(|owned| owned.pods_generation)
    }

    fn list_pods(&mut self) {
        let members = self.owned_pods.iter().flat_map(|owned| &owned.members);
        let count = self.owned_pods.iter().map(|owned| owned.members.len()).sum();
        (self.pods, self.is_like_previous) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for member in members {
            self.pods.push(&member.pod);
            self.is_like_previous.push(member.is_like_previous);
        }
        if self.owned_pods.len() > 1 {
            self.pods.sort_by_key(|pod| pod.meta.name());
            self.is_like_previous.fill(false);
        }
        debug_assert_eq!(self.pods.len(), self.is_like_previous.len());
    }

    fn list_containers(&mut self) {
        let written = self.workload.iter().flat_map(|workload| workload.template.spec.main_containers());
        let written = written.map(|container| &container.name);
        for name in written.chain(self.owned_pods.iter().flat_map(|owned| owned.containers())) {
            if !self.containers.contains(name) && !self.autoscaler.policy_for(name).is_off {
                self.containers.push(name.clone());
            }
        }
        self.containers.sort();
    }

    pub(super) fn check(&self) -> Result<(), UpdateHold> {
        check_spec(self.autoscaler)?;
        let (Some(target), None) = (&self.autoscaler.target, self.workload) else { return Ok(()) };
        if Kind::named(&target.kind).is_some_and(Kind::is_workload) {
            return Err(UpdateHold::TargetMissing(target.clone()));
        }
        if self.pods.is_empty() { Err(UpdateHold::TargetWithoutPods(target.clone())) } else { Ok(()) }
    }

    pub(super) fn active_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| pod.is_active())
    }

    /// The desired number of pods.
    pub(super) fn wanted(&self) -> usize {
        self.workload.and_then(|workload| workload.wanted_replicas()).unwrap_or(self.pods.len())
    }
}
