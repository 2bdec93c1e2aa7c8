//! Whether a workload could have more pods: by its quotas, and on the nodes that there are or could be.

mod claims;
mod new_nodes;

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::admission::quota::Quotas;
use holdfast_model::{Change, Kind, Map, Meta, Name, Node, Object, Pod, Resource, Uid};
use holdfast_placement::capacity::{is_unavailable, next_fit};
use holdfast_placement::{Diagnosis, Engine, NodeId, PreparedPod, Rejection, Trial};

pub(crate) use self::claims::{attached_claim, single_node_claim};
use self::new_nodes::{Pool, Supply};
use crate::check::cluster::{App, Cluster, Group, HiddenAutoscaler};
use crate::unmet_label::UnmetLabel;

/// A workload that can grow by this many pods is taken to reach any size.
const MAX_NEW_PODS: usize = 2000;

/// Works out how many pods of a workload the quotas and the nodes can take.
pub(crate) struct CapacityChecker<'s> {
    pub(crate) cluster: &'s Cluster,
    engine: Engine,
    supply: Supply,
    /// By namespace.
    quotas: Map<Name, Quotas>,
}

/// Why a workload cannot have as many pods as were asked for.
pub(crate) struct Shortage {
    /// How many pods the workload can have.
    pub(crate) reached: usize,
    pub(crate) kind: ShortageKind,
    /// In the words of the API server or the scheduler.
    message: String,
    /// An autoscaler that the input does not show could lift it.
    pub(crate) is_unsure: bool,
    /// The autoscaler's setting that forbids another node.
    limit: Option<&'static str>,
    label: Option<UnmetLabel>,
}

/// What a workload runs out of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShortageKind {
    Quota,
    /// CPU, memory or the like, which come free as other pods go.
    Resources,
    /// A node that would suit is cordoned or not Ready.
    Unavailable,
    /// No node meets the pod's rules.
    NoMatchingNode,
}

impl Shortage {
    pub(crate) fn why(&self) -> String {
        let unless = if self.is_unsure { ", unless an autoscaler adds a node" } else { "" };
        match self.kind {
            ShortageKind::Quota => format!("would be refused: {}", self.message),
            _ => {
                let limit = self.limit.map(|limit| format!(". The autoscaler adds no node beyond {limit}"));
                let label = self.label.as_ref().map(|label| format!(". {label}"));
                let more = limit.or(label).unwrap_or_default();
                format!("would stay Pending{unless}: {}{more}", self.message.trim_end_matches('.'))
            }
        }
    }

    /// What would remove the shortage.
    pub(crate) fn remedy(&self) -> String {
        self.limit.map_or_else(|| self.kind.remedy().to_owned(), |limit| format!("raise {limit}"))
    }
}

impl ShortageKind {
    fn remedy(self) -> &'static str {
        match self {
            ShortageKind::Quota => "raise the ResourceQuota",
            ShortageKind::Resources => "allow more nodes, or request less",
            ShortageKind::Unavailable => {
                "bring back the nodes that are cordoned or not Ready, or that their guard has tainted"
            }
            ShortageKind::NoMatchingNode => {
                "relax the rule that keeps the pod out, or add nodes that meet it"
            }
        }
    }
}

impl<'s> CapacityChecker<'s> {
    pub(crate) fn new(cluster: &'s Cluster) -> Self {
        let engine = cluster.engine();
        let pool = |group: &Group| Pool::new(&engine, group.templates.iter(), group.headroom);
        let supply = Supply::new(&engine, cluster.groups.iter().map(pool).collect(), &cluster.settings);
        let mut quotas: Map<Name, Quotas> = Map::default();
        for quota in cluster.store.objects(Kind::ResourceQuota) {
            let tracked = quotas.entry(quota.meta().namespace().clone()).or_default();
            tracked.follow(&cluster.store, &creation(quota.clone()));
        }
        Self { cluster, engine, supply, quotas }
    }

    /// What keeps the workload from having this many pods, and then `surge` beside them.
    pub(crate) fn shortage(&mut self, app: &App, size: usize, surge: Option<&Arc<Pod>>) -> Option<Shortage> {
        let next = app.next.as_ref()?;
        let pods_from = |have: usize| {
            let missing = size.saturating_sub(have);
            // A rollout that is under way has its extra pod already.
            let surge = if have <= size && missing <= MAX_NEW_PODS { surge } else { None };
            (have..).zip(std::iter::repeat_n(next, missing.min(MAX_NEW_PODS)).chain(surge))
        };
        let by_quota = self.in_quotas(&app.key.namespace, pods_from(app.pods.len()));
        let by_nodes = self.on_nodes(app, pods_from(app.placed().count()));
        by_quota.into_iter().chain(by_nodes).min_by_key(|found| (found.is_unsure, found.reached))
    }

    /// What keeps this pod of the workload from every node.
    pub(crate) fn shortage_of(&mut self, app: &App, pod: &Arc<Pod>) -> Option<Shortage> {
        self.on_nodes(app, [(0, pod)].into_iter())
    }

    /// By index, the workloads that lack nodes when all get their replicas at once.
    pub(crate) fn shortages_together(&mut self, apps: &[&App]) -> Map<usize, Shortage> {
        let (cluster, mut shortages) = (self.cluster, Map::default());
        if !cluster.knows_nodes || cluster.hidden_autoscaler != HiddenAutoscaler::None {
            return shortages;
        }
        let mut queue: Vec<_> = apps
            .iter()
            .enumerate()
            .filter_map(|(index, app)| Some((index, app, app.next.as_ref()?)))
            .collect();
        // The largest first, which wastes the least room.
        queue.sort_by_cached_key(|(_, _, next)| {
            let requests = next.spec.requests();
            Reverse((next.priority(), requests.amount(&Resource::Cpu), requests.amount(&Resource::Memory)))
        });
        let (mut trial, mut supply) = (self.engine.trial(), self.supply.clone());
        for (index, app, next) in queue {
            // Pods that a quota has refused ask for no node.
            let pods = (app.placed().count()..app.pods.len().min(app.replicas))
                .take(MAX_NEW_PODS)
                .map(|have| (have, next));
            shortages
                .extend(place(cluster, app, &mut trial, &mut supply, pods).map(|shortage| (index, shortage)));
        }
        shortages
    }

    /// Why the nodes that there are turn the pod down.
    pub(crate) fn diagnose(&mut self, pod: &Arc<Pod>) -> Option<Diagnosis> {
        let mut trial = self.engine.trial();
        let prepared = trial.prepare(pod).ok()?;
        Some(trial.diagnose(&prepared))
    }

    /// The first pod that a quota refuses. Each pod is paired with the number of pods before it.
    fn in_quotas<'p>(
        &self,
        namespace: &Name,
        pods: impl Iterator<Item = (usize, &'p Arc<Pod>)>,
    ) -> Option<Shortage> {
        let (store, mut quotas) = (&self.cluster.store, self.quotas.get(namespace)?.clone());
        for (reached, pod) in pods {
            if let Err(message) = quotas.check(store, namespace, &pod.spec) {
                return Some(Shortage {
                    reached,
                    kind: ShortageKind::Quota,
                    message,
                    is_unsure: false,
                    limit: None,
                    label: None,
                });
            }
            quotas.follow(store, &creation(Object::Pod(pod.clone())));
        }
        None
    }

    fn on_nodes<'p>(
        &mut self,
        app: &App,
        pods: impl Iterator<Item = (usize, &'p Arc<Pod>)>,
    ) -> Option<Shortage> {
        if !self.cluster.knows_nodes {
            return None;
        }
        place(self.cluster, app, &mut self.engine.trial(), &mut self.supply.clone(), pods)
    }
}

/// Places the pods, each of which is paired with the number of pods before it, until one finds no node.
fn place<'p>(
    cluster: &Cluster,
    app: &App,
    trial: &mut Trial<'_>,
    supply: &mut Supply,
    pods: impl Iterator<Item = (usize, &'p Arc<Pod>)>,
) -> Option<Shortage> {
    let (mut cursor, mut shortage, hidden) = (0, None, cluster.hidden_autoscaler);
    for (reached, pod) in pods {
        // A pod that names its node bypasses the scheduler.
        let prepared = if pod.node.is_none() { trial.prepare(pod).ok()? } else { return None };
        // Full nodes are asked again only if the pods placed since can have opened them.
        let nodes = trial.node_ids();
        let found = next_fit(&trial.fast_filter(&prepared), nodes, cursor, prepared.depends_on_other_pods());
        cursor = found.unwrap_or(nodes.len());
        let mut node = found
            .map(|index| nodes[index])
            .or_else(|| supply.add_node_for(trial, &prepared))
            .or_else(|| preempt_for(trial, &prepared));
        if node.is_none() && shortage.is_none() {
            shortage = Some(diagnosed(cluster, trial, &prepared, reached));
            if hidden != HiddenAutoscaler::None {
                supply.pools = vec![Pool::without_bounds(trial, &prepared)];
                node = supply.add_node_for(trial, &prepared);
            }
        }
        match (node, supply.limit_for(&prepared).filter(|_| node.is_none())) {
            (Some(node), _) => trial.place(&numbered(pod, reached), node),
            (None, limit @ Some(_)) => {
                return Some(Shortage { limit, ..diagnosed(cluster, trial, &prepared, reached) });
            }
            _ if hidden != HiddenAutoscaler::None && supply.pools[0].templates.is_empty() => {
                return with_no_such_node(cluster, app, shortage?);
            }
            _ => return shortage,
        }
    }
    (hidden == HiddenAutoscaler::Possible).then_some(Shortage { is_unsure: true, ..shortage? })
}

/// No node of the cluster is of a kind that suits the pod, but an autoscaler may have a group of those at zero.
fn with_no_such_node(cluster: &Cluster, app: &App, shortage: Shortage) -> Option<Shortage> {
    let is_misspelt = shortage.label.as_ref().is_some_and(UnmetLabel::is_misspelt);
    let is_doubtful = cluster.hidden_autoscaler == HiddenAutoscaler::Possible
        || shortage.label.as_ref().is_some_and(UnmetLabel::is_zone)
        || app
            .pods
            .iter()
            .any(|pod| pod.node.is_none() && cluster.sources.origin(Kind::Pod, &pod.meta.key).is_some());
    (is_misspelt || is_doubtful).then_some(Shortage { is_unsure: !is_misspelt, ..shortage })
}

fn creation(object: Object) -> Change {
    Change { before: None, after: Some(object) }
}

fn numbered(pod: &Pod, number: usize) -> Arc<Pod> {
    let meta = Meta { uid: format!("replica {number} of {}", pod.uid()).into(), ..pod.meta.clone() };
    Arc::new(Pod { meta, ..pod.clone() })
}

/// Takes the pods of lower priority off a node that then has room.
fn preempt_for<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>) -> Option<NodeId> {
    let priority = prepared.pod.priority();
    if prepared.pod.spec.may_preempt == Some(false) || !trial.has_pods_below(priority) {
        return None;
    }
    trial.nodes_for(prepared).into_iter().find(|node| {
        let pods = trial.node_info(*node).pods.iter().map(|pod_info| &pod_info.pod);
        let lower = pods.filter(|pod| pod.priority() < priority);
        let victims: Vec<Uid> = lower.map(|pod| pod.uid().clone()).collect();
        let make_room = |trial: &mut Trial<'e>| {
            victims.iter().for_each(|victim| trial.remove(victim));
            trial.check(prepared, *node)
        };
        trial.attempt(make_room).is_ok()
    })
}

fn diagnosed<'e>(
    cluster: &Cluster,
    trial: &Trial<'e>,
    prepared: &PreparedPod<'e>,
    reached: usize,
) -> Shortage {
    let is_full = |node: &NodeId| trial.check(prepared, *node) == Err(Rejection::Resources);
    let is_out = |node: &Arc<Node>| is_unavailable(node) && prepared.pod.spec.node_rules.matches(node);
    let kind = if trial.node_ids().iter().any(is_full) {
        ShortageKind::Resources
    } else if trial.store().all::<Node>().any(is_out) {
        ShortageKind::Unavailable
    } else {
        ShortageKind::NoMatchingNode
    };
    let templates = cluster.groups.iter().flat_map(|group| &group.templates);
    let nodes: Vec<_> = cluster.store.all::<Node>().chain(templates).collect();
    let label = UnmetLabel::of(&prepared.pod.spec, &nodes);
    Shortage {
        reached,
        kind,
        message: trial.diagnose(prepared).to_string(),
        is_unsure: false,
        limit: None,
        label,
    }
}
