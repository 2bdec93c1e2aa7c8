//! What a pod's size must stay within: LimitRanges, quotas, and nodes.

use std::cell::OnceCell;
use std::sync::Arc;

use holdfast_model::admission::limit_range::{self, template_with_defaults};
use holdfast_model::admission::quota;
use holdfast_model::{
    Amount, Deployment, Kind, Map, Name, Node, Pod, PodSpec, Quota, Resources, SIZED, Store, Strategy, Uid,
    Variant, VerticalAutoscaler, Workload,
};

use crate::vertical::fleet::{owners, replicas, workload_of};
use crate::vertical::hold::Hold;

/// The quotas of an autoscaler's namespace. What is used is added up when first needed.
pub(crate) struct Quotas<'a> {
    store: &'a Store,
    autoscaler: &'a VerticalAutoscaler,
    accounts: OnceCell<Vec<Account>>,
}

/// Amounts are in the order of the quota's `hard` list.
struct Account {
    quota: Arc<Quota>,
    others: Vec<Amount>,
    /// Without the pods that are terminating.
    own: Vec<Amount>,
    own_pods: usize,
}

impl<'a> Quotas<'a> {
    pub(crate) fn around(store: &'a Store, autoscaler: &'a VerticalAutoscaler) -> Self {
        Self { store, autoscaler, accounts: OnceCell::new() }
    }

    fn account(&self, quota: &Arc<Quota>) -> Account {
        let zeros = vec![0; quota.hard.len()];
        let mut account = Account { quota: quota.clone(), others: zeros.clone(), own: zeros, own_pods: 0 };
        let mut pods_by_owner: Map<&Uid, usize> = Map::default();
        let mut is_ours: Map<Option<&Uid>, bool> = Map::default();
        for pod in self
            .store
            .in_namespace::<Pod>(quota.meta.namespace())
            .filter(|pod| quota::is_in_scope(quota, &pod.spec))
        {
            let is_target = || {
                owners(self.store, &pod.meta)
                    .iter()
                    .any(|owner| Some(owner) == self.autoscaler.target.as_ref())
            };
            let is_own = !pod.is_finished()
                && *is_ours.entry(pod.meta.owner.as_ref().map(|own| &own.uid)).or_insert_with(is_target);
            if let Some(owner) = pod.meta.owner.as_ref().filter(|_| !pod.is_finished()) {
                *pods_by_owner.entry(&owner.uid).or_default() += 1;
            }
            if is_own && pod.is_terminating() {
                continue;
            }
            account.own_pods += usize::from(is_own);
            let total = if is_own { &mut account.own } else { &mut account.others };
            total
                .iter_mut()
                .zip(quota::usage(quota, &pod.spec, pod.is_finished()))
                .for_each(|(total, own)| *total += own);
        }
        // Another workload's pod that is gone will be back, so its share is not free.
        for workload in self.store.workloads().filter(|own| own.meta.namespace() == quota.meta.namespace()) {
            let present = pods_by_owner.get(&workload.meta.uid).copied().unwrap_or(0);
            let missing = replicas(Some(workload)).unwrap_or(0).saturating_sub(present) as Amount;
            let is_target = |own: &&Arc<Workload>| {
                workload_of(self.store, self.autoscaler).is_some_and(|target| target.meta.uid == own.meta.uid)
            };
            let is_own = || {
                [workload].into_iter().chain(self.store.owner_of(&workload.meta)).any(|own| is_target(&own))
            };
            if missing > 0 && workload.kind() != Kind::Deployment && !is_own() {
                let spec = template_with_defaults(self.store, workload);
                let shares = quota::usage(quota, &spec, false).filter(|_| quota::is_in_scope(quota, &spec));
                account.others.iter_mut().zip(shares).for_each(|(total, own)| *total += own * missing);
            }
        }
        account
    }

    /// The template of a Deployment whose rollout cannot start without one more pod.
    fn surge_pod(&self) -> Option<PodSpec> {
        let workload = workload_of(self.store, self.autoscaler)?;
        let Strategy::Deployment(Deployment { rolling: Some(rolling), .. }) = &workload.strategy else {
            return None;
        };
        let template = || template_with_defaults(self.store, workload);
        (rolling.max_unavailable.rounded_down(workload.wanted()) == 0).then(template)
    }

    /// Whether a pod of size `to` is admitted once `leaving` is gone. Against `from`, only what grows
    /// is checked, and must fit for every replica.
    pub(crate) fn check(
        &self,
        from: Option<&PodSpec>,
        to: &PodSpec,
        leaving: Option<&Pod>,
    ) -> Result<(), Hold> {
        let quotas = self.store.in_namespace::<Quota>(self.autoscaler.meta.namespace());
        let accounts = self.accounts.get_or_init(|| quotas.map(|quota| self.account(quota)).collect());
        for Account { quota, others, own, own_pods } in
            accounts.iter().filter(|own| quota::is_in_scope(&own.quota, to))
        {
            let usage = |spec: Option<&PodSpec>| match spec.filter(|spec| quota::is_in_scope(quota, spec)) {
                Some(spec) => quota::usage(quota, spec, false).collect(),
                None => vec![0; quota.hard.len()],
            };
            let (before, after, freed) = (usage(from), usage(Some(to)), usage(leaving.map(|pod| &*pod.spec)));
            let wanted = replicas(workload_of(self.store, self.autoscaler)).unwrap_or(0).max(*own_pods);
            let replicas = from.map_or(0, |_| wanted as Amount);
            let surge = usage(self.surge_pod().filter(|_| from.is_some()).as_ref());
            for (index, (entry, hard)) in
                quota.hard.iter().enumerate().filter(|(index, _)| after[*index] > before[*index])
            {
                // A rollout that the quota has room for keeps that room.
                let can_surge = surge[index].saturating_mul(replicas + 1) <= hard - others[index];
                let reserve = if can_surge { surge[index] } else { 0 };
                let needed = (own[index] - freed[index])
                    .saturating_add(after[index])
                    .max(after[index].saturating_mul(replicas).saturating_add(reserve));
                if needed > hard - others[index] {
                    return Err(Hold::Quota(quota.meta.name().clone(), entry.clone()));
                }
            }
        }
        Ok(())
    }
}

pub(crate) struct Bounds<'a> {
    store: &'a Store,
    autoscaler: &'a VerticalAutoscaler,
    quotas: &'a Quotas<'a>,
    /// The pod whose place the new size takes.
    leaving: Option<&'a Pod>,
    /// For a resize in place, what its node has free.
    free: Option<Resources>,
}

impl<'a> Bounds<'a> {
    pub(crate) fn for_new_pod(
        store: &'a Store,
        autoscaler: &'a VerticalAutoscaler,
        quotas: &'a Quotas<'a>,
        leaving: Option<&'a Pod>,
    ) -> Self {
        Self { store, autoscaler, quotas, leaving, free: None }
    }

    pub(crate) fn in_place(self, free: Resources) -> Self {
        Self { free: Some(free), ..self }
    }

    pub(super) fn check(&self, from: &PodSpec, to: &PodSpec) -> Result<(), Hold> {
        limit_range::check(self.store, self.namespace(), to).map_err(Hold::LimitRange)?;
        self.quotas.check(Some(from), to, self.leaving)?;
        let (before, after) = (from.requests(), to.requests());
        let shortfall = |room: &Resources| {
            SIZED.into_iter().find(|own| after.amount(own) > before.amount(own).max(room.amount(own)))
        };
        if let Some(free) = &self.free {
            if from.qos_class() != to.qos_class() {
                return Err(Hold::Qos);
            }
            let mut room = self.leaving.map(Pod::footprint).unwrap_or_default();
            room.add(free);
            return shortfall(&room).map_or(Ok(()), |resource| Err(Hold::NodeRoom(resource)));
        }
        let mut lacking = None;
        for node in self.store.all::<Node>().filter(|node| can_use(to, node)) {
            match shortfall(&self.room_beside_daemons(node)) {
                None => return Ok(()),
                short => lacking = short,
            }
        }
        lacking.map_or(Ok(()), |resource| Err(Hold::NodeSize(resource)))
    }

    fn namespace(&self) -> &Name {
        self.autoscaler.meta.namespace()
    }

    fn room_beside_daemons(&self, node: &Node) -> Resources {
        let (mut room, own) = (node.allocatable.clone(), workload_of(self.store, self.autoscaler));
        for set in self.store.objects(Kind::DaemonSet).filter_map(Workload::within) {
            if own.is_none_or(|own| own.meta.uid != set.meta.uid) && set.template.runs_as_daemon_on(node) {
                room.subtract(&template_with_defaults(self.store, set).requests());
            }
        }
        room
    }
}

fn can_use(spec: &PodSpec, node: &Node) -> bool {
    spec.node_rules.matches(node) && node.admits(&spec.tolerations)
}
