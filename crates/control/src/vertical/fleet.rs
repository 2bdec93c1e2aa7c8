//! Which pods an autoscaler governs. It goes by their owners, so no change of a selector loses them.

use std::sync::Arc;

use holdfast_model::{
    Key, Kind, Map, Meta, Name, Pod, Role, SIZED, Set, Store, Target, Uid, VerticalAutoscaler, Workload,
    owners_of, well_known,
};

use super::hold::Hold;

/// An autoscaler with its pods.
pub(super) struct Fleet<'a> {
    pub(super) autoscaler: &'a VerticalAutoscaler,
    /// `None` for a kind that holdfast does not model, and for a target that is missing.
    pub(super) workload: Option<&'a Arc<Workload>>,
    /// The unfinished ones.
    pub(super) pods: Vec<&'a Arc<Pod>>,
    /// Those that it sizes, by name.
    pub(super) containers: Vec<Name>,
    /// An older autoscaler of the same target.
    rival: Option<Name>,
}

/// All that own the pod, directly or not.
pub(super) fn owners(store: &Store, pod: &Meta) -> Vec<Target> {
    let named = owners_of(pod, |meta| store.owner_of(meta).map(|owner| &owner.meta));
    let mut owners: Vec<Target> =
        named.map(|owner| Target { kind: owner.kind.clone(), name: owner.name.clone() }).collect();
    // A new ReplicaSet's first pods can reach the webhook before the watch shows the set.
    if let [set] = owners.as_slice()
        && pod.is_owned_by(Kind::ReplicaSet)
        && store.owner_of(pod).is_none()
        && let Some((name, hash)) = set.name.rsplit_once('-')
        && pod.labels.get(well_known::TEMPLATE_HASH).is_some_and(|own| own == hash)
    {
        owners.push(Target { kind: Kind::Deployment.name().into(), name: name.into() });
    }
    owners
}

/// Of several that claim a pod, the oldest that may change it has it.
fn precedence(autoscaler: &VerticalAutoscaler) -> impl Ord + '_ {
    (autoscaler.mode == holdfast_model::UpdateMode::Off, autoscaler.meta.created, autoscaler.meta.name())
}

pub(super) fn autoscaler_of<'a>(store: &'a Store, pod: &Meta) -> Option<&'a Arc<VerticalAutoscaler>> {
    let mut autoscalers = store.in_namespace::<VerticalAutoscaler>(pod.namespace()).peekable();
    autoscalers.peek()?;
    let owners = owners(store, pod);
    autoscalers
        .filter(|own| own.target.as_ref().is_some_and(|target| owners.contains(target)))
        .min_by_key(|own| precedence(own))
}

pub(super) fn workload_of<'a>(
    store: &'a Store,
    autoscaler: &VerticalAutoscaler,
) -> Option<&'a Arc<Workload>> {
    let target = autoscaler.target.as_ref()?;
    store.workload(Kind::named(&target.kind)?, &autoscaler.meta.key.sibling(&target.name))
}

/// What in its spec keeps the autoscaler from working.
pub(super) fn check_spec(autoscaler: &VerticalAutoscaler) -> Result<(), Hold> {
    if let Some(problem) = &autoscaler.problem {
        return Err(Hold::Spec(problem.to_string()));
    }
    autoscaler.target.as_ref().ok_or_else(|| Hold::Spec("it has no targetRef".to_owned()))?;
    for (policy, resource) in
        autoscaler.policies.iter().flat_map(|own| SIZED.iter().map(move |resource| (own, resource)))
    {
        if let (Some(min), Some(max)) = (policy.min.get(resource), policy.max.get(resource))
            && min > max
        {
            let [min, max] = [min, max].map(|amount| resource.format(amount));
            return Err(Hold::Spec(format!(
                "for container {}, minAllowed {resource} of {min} is above maxAllowed of {max}",
                policy.container
            )));
        }
    }
    Ok(())
}

/// Every autoscaler's fleet, with an index from pods to them.
pub(super) struct Fleets<'a> {
    store: &'a Store,
    pub(super) all: Vec<Fleet<'a>>,
    by_target: Map<(&'a Name, &'a Target), Vec<usize>>,
    by_owner: Map<Uid, Vec<usize>>,
}

impl<'a> Fleets<'a> {
    pub(super) fn in_view(store: &'a Store) -> Self {
        let mut autoscalers: Vec<_> = store.all::<VerticalAutoscaler>().collect();
        autoscalers.sort_by_key(|own| precedence(own));
        let mut fleets = Self { store, all: Vec::new(), by_target: Map::default(), by_owner: Map::default() };
        for (index, autoscaler) in autoscalers.iter().enumerate() {
            if let Some(target) = &autoscaler.target {
                fleets.by_target.entry((autoscaler.meta.namespace(), target)).or_default().push(index);
            }
            let workload = workload_of(store, autoscaler);
            fleets.all.push(Fleet {
                autoscaler,
                workload,
                pods: Vec::new(),
                containers: Vec::new(),
                rival: None,
            });
        }
        let namespaces: Set<&Name> = autoscalers.iter().map(|own| own.meta.namespace()).collect();
        for pod in namespaces.iter().flat_map(|namespace| store.in_namespace::<Pod>(namespace)) {
            let claimants = if pod.is_finished() { Vec::new() } else { fleets.of_pod(pod).to_vec() };
            for index in &claimants {
                fleets.all[*index].pods.push(pod);
                if *index != claimants[0] {
                    fleets.all[*index].rival = Some(autoscalers[claimants[0]].meta.name().clone());
                }
            }
        }
        fleets.all.iter_mut().for_each(Fleet::list_containers);
        fleets
    }

    /// Indices into `all`, in order of precedence.
    pub(super) fn of_pod(&mut self, pod: &Pod) -> &[usize] {
        let Some(owner) = &pod.meta.owner else { return &[] };
        self.by_owner.entry(owner.uid.clone()).or_insert_with(|| {
            let owners = owners(self.store, &pod.meta);
            let claims = owners.iter().filter_map(|owner| self.by_target.get(&(pod.meta.namespace(), owner)));
            let mut claimants: Vec<usize> = claims.flatten().copied().collect();
            claimants.sort_unstable();
            claimants
        })
    }
}

impl Fleet<'_> {
    pub(super) fn key(&self) -> &Key {
        &self.autoscaler.meta.key
    }

    fn list_containers(&mut self) {
        let specs = self
            .workload
            .map(|own| &own.template.spec)
            .into_iter()
            .chain(self.pods.iter().map(|pod| &pod.spec));
        for container in specs.flat_map(|spec| &spec.containers).filter(|own| own.role == Role::Main) {
            if !self.containers.contains(&container.name)
                && !self.autoscaler.policy_for(&container.name).is_off
            {
                self.containers.push(container.name.clone());
            }
        }
        self.containers.sort();
    }

    pub(super) fn check(&self) -> Result<(), Hold> {
        check_spec(self.autoscaler)?;
        let is_modelled = |target: &Target| Kind::named(&target.kind).is_some_and(Kind::is_workload);
        match &self.autoscaler.target {
            Some(target) if self.workload.is_none() && (is_modelled(target) || self.pods.is_empty()) => {
                Err(Hold::Target(target.clone(), is_modelled(target)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_precedence(&self) -> Result<(), Hold> {
        self.rival.clone().map_or(Ok(()), |rival| Err(Hold::Rival(rival)))
    }

    pub(super) fn active_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| pod.is_active())
    }

    /// How many pods it should have.
    pub(super) fn wanted(&self) -> usize {
        replicas(self.workload).unwrap_or(self.pods.len())
    }
}

/// `None` where the workload does not say.
pub(super) fn replicas(workload: Option<&Arc<Workload>>) -> Option<usize> {
    workload.filter(|own| !matches!(own.kind(), Kind::DaemonSet | Kind::Job)).map(|own| own.wanted())
}
