//! What is wrong with a cluster just before an action, or at the end of the run after it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use holdfast_model::{
    Key, Kind, Map, Name, Phase, Pod, Set, Strategy, Time, Uid, Variant, Workload, well_known,
};

use crate::actors::{self, Cluster};
use crate::judgement::Outage;
use crate::timeline::{Count, Track, holder_of};

/// A topmost owner or a bare pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Holder {
    pub(super) namespace: Name,
    /// `Kind/name`.
    pub(super) object: String,
}

impl Holder {
    pub(super) fn new(namespace: &Name, object: impl Into<String>) -> Self {
        Self { namespace: namespace.clone(), object: object.into() }
    }

    pub(super) fn of(outage: &Outage) -> Self {
        Self::new(&outage.namespace, &outage.object)
    }

    pub(super) fn is_pod(&self) -> bool {
        self.object.starts_with("Pod/")
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            well_known::DEFAULT_NAMESPACE => f.write_str(&self.object),
            namespace => write!(f, "{} in {namespace}", self.object),
        }
    }
}

/// What is wrong with a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    /// The pod is Pending.
    Unplaced,
    /// It is on a silent node, and nothing replaces it.
    Stranded,
    /// It is of an old template, and its Deployment's rollout does not get to it.
    Outdated,
}

/// A pod that has a [`Trouble`], and why.
#[derive(Clone)]
pub(super) struct AffectedPod {
    pub(super) key: Key,
    pub(super) uid: Uid,
    pub(super) why: String,
}

/// The state of the workloads before or after an action.
#[derive(Clone)]
pub(crate) struct Situation {
    pub(super) tracks: Map<Holder, Track>,
    pub(super) troubles: BTreeMap<(Holder, Trouble), Vec<AffectedPod>>,
    /// The pods that are Pending or terminating.
    pub(super) waiting: Set<Key>,
    /// In a cluster that does not settle, one moment proves nothing: what counts is the time since this.
    pub(super) restless_since: Option<Time>,
}

impl Situation {
    pub(crate) fn new(
        cluster: &Cluster,
        tracks: Vec<Track>,
        no_scale_ups: &Map<Uid, String>,
        restless_since: Option<Time>,
    ) -> Self {
        let store = cluster.store();
        let (mut troubles, mut waiting) = (BTreeMap::<_, Vec<_>>::new(), Set::default());
        let mut add = |pod: &Arc<Pod>, trouble, why| {
            let holder = Holder::new(pod.meta.namespace(), holder_of(store, Kind::Pod, &pod.meta));
            let affected_pod = AffectedPod { key: pod.meta.key.clone(), uid: pod.uid().clone(), why };
            troubles.entry((holder, trouble)).or_default().push(affected_pod);
        };
        for pod in store.all::<Pod>().filter(|pod| !pod.is_finished()) {
            let is_pending = pod.status.phase == Phase::Pending;
            if is_pending || pod.is_terminating() {
                waiting.insert(pod.meta.key.clone());
            }
            match cluster.cx.silent_node_of(pod) {
                Some(_) if pod.goes_with_its_node() => {}
                Some(node) if pod.node.is_some() => why_stranded(cluster, pod, node)
                    .into_iter()
                    .for_each(|why| add(pod, Trouble::Stranded, why)),
                _ if is_pending && !pod.is_terminating() => {
                    let autoscaler = no_scale_ups.get(pod.uid()).map(|why| format!(" The autoscaler: {why}"));
                    let why = actors::explain_status(pod, cluster).into_iter().chain(autoscaler).collect();
                    add(pod, Trouble::Unplaced, why);
                }
                _ => {}
            }
        }
        for deployment in store.objects(Kind::Deployment).filter_map(Workload::within) {
            outdated_pods(cluster, deployment).for_each(|pod| add(pod, Trouble::Outdated, String::new()));
        }
        let tracks = tracks.into_iter().map(|track| (Holder::new(&track.namespace, &track.object), track));
        Self { tracks: tracks.collect(), troubles, waiting, restless_since }
    }

    /// Whether nothing has wanted a pod.
    pub(crate) fn is_empty(&self) -> bool {
        self.tracks.values().flat_map(|track| &track.steps).all(|count| count.wanted == 0)
    }

    pub(super) fn last(&self, holder: &Holder) -> Option<Count> {
        self.tracks.get(holder)?.last().copied()
    }

    /// The counts that stand for how the workload ends up: the last, or all of an unsettled period.
    pub(super) fn lately(&self, holder: &Holder) -> &[Count] {
        let steps = self.tracks.get(holder).map_or(&[][..], |track| &track.steps);
        let earlier = steps.partition_point(|step| self.restless_since.is_none_or(|since| step.at <= since));
        &steps[earlier.saturating_sub(1)..]
    }

    /// How many pods it has lately been short of.
    pub(super) fn shortfalls(&self, holder: &Holder) -> impl Iterator<Item = usize> {
        self.lately(holder).iter().map(|count| count.wanted.saturating_sub(count.ready))
    }

    pub(super) fn affected_pods(&self, holder: &Holder, trouble: Trouble) -> &[AffectedPod] {
        self.troubles.get(&(holder.clone(), trouble)).map_or(&[], Vec::as_slice)
    }
}

/// `None` if it has been replaced, or has no owner to do that.
fn why_stranded(cluster: &Cluster, pod: &Pod, node: &Name) -> Option<String> {
    let owner = cluster.store().owner_of(&pod.meta)?;
    if !pod.is_terminating() {
        let is_tainted = cluster.store().node_of(pod).is_some_and(|node| !node.keeps(&[]));
        let cause = match &pod.status.eviction_hold {
            Some(hold) => &hold.message,
            None if is_tainted => "it tolerates the node's taints for good",
            None => {
                "too many of the zone's nodes are down, so the brake for an unhealthy zone keeps the NoExecute taint off"
            }
        };
        return Some(format!("nothing evicts it from {node}, which is silent ({cause})"));
    }
    let waits = match &owner.strategy {
        Strategy::StatefulSet(_) => true,
        Strategy::Job(job) => job.waits_for_terminating,
        _ => cluster.cx.premises.keeps_pod_names(owner),
    };
    let kind = owner.stands_in_for().map_or(owner.kind().name(), |custom| &custom.kind);
    let taint = well_known::OUT_OF_SERVICE;
    let why = format!(
        "a {kind} replaces a pod only once it is gone, and {node} cannot confirm that; delete the Node, or taint it {taint}"
    );
    waits.then_some(why)
}

fn outdated_pods<'a>(cluster: &'a Cluster, deployment: &'a Workload) -> impl Iterator<Item = &'a Arc<Pod>> {
    let is_paused = matches!(&deployment.strategy, Strategy::Deployment(settings) if settings.paused);
    let sets = cluster.cx.api.workloads_of(&deployment.meta.uid);
    let is_outdated = |set: &&Arc<Workload>| set.template.digest != deployment.template.digest;
    let sets = sets.filter(move |set| !is_paused && set.wanted() > 0).filter(is_outdated);
    sets.flat_map(|set| cluster.cx.api.unfinished_pods_of(&set.meta.uid)).filter(|pod| pod.is_active())
}
