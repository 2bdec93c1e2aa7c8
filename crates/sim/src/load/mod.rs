//! Turns the input into the cluster at time 0, and says what had to be guessed.

mod caveats;
mod custom;
pub(crate) mod injected;
mod node_pools;
mod owners;
mod stand_ins;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use holdfast_input::{GroupSpec, Input, Located, Scenario, Verb};
use holdfast_model::{Key, Kind, Lease, Map, Name, Node, Object, Phase, Pod, Set, Time, Uid, Variant};
use holdfast_protocol::{Rule, Settings, Topic};

pub(crate) use self::caveats::caveats;
pub(crate) use self::custom::{follow_template_references, is_superseded};
use crate::actors::report_size;
use crate::api::{Api, kind_and_key};
use crate::assumptions::{Guesses, Premises, Remarks, SCHEDULER_NAMES};
use crate::cloud::{machine_node, starting_nodes};
use crate::nodes::{completed_node, provider_id, reveal_preemption_taint};
use crate::timeline::holder_of;

/// Time 0 for input that has no times: the start of 2026.
const DEFAULT_START: Time = Time::from_millis(1_767_225_600_000);
/// How long a sound pod takes to pull its images and start, and to be removed after its grace period.
const STARTS_WITHIN: Duration = Duration::from_secs(3 * 60);
const STOPS_WITHIN: Duration = Duration::from_secs(30);

const GIVEN_TWICE: &str = "given more than once, and the last counts";

const FREQUENT_HEARTBEATS: &str = "Heartbeats are taken to come more often than node-monitor-grace-period; a stock kubelet sends one every 10s";

/// The cluster at time 0, as it was loaded from the input.
pub(crate) struct Start {
    pub(crate) api: Api,
    pub(crate) remarks: Remarks,
    pub(crate) premises: Premises,
    pub(crate) node_groups: Vec<GroupSpec>,
    /// Every object of the input, those that admission refused too.
    pub(crate) named: BTreeSet<(Kind, Key)>,
    /// The objects that were given as manifests, which `kubectl apply` remembers.
    pub(crate) manifests: BTreeMap<(Kind, Key), Object>,
    /// Manifests of objects that are also in a dump. They are applied to those at time 0.
    pub(crate) updates: Vec<Object>,
    /// No pod or workload is a manifest that would have to be placed first.
    pub(crate) is_dump: bool,
    pub(crate) dumped_nodes: Vec<Name>,
    /// When the oldest pod was created.
    oldest_pod: Option<Time>,
    /// Those that have a VerticalPodAutoscaler.
    autoscaled_namespaces: Set<Name>,
    /// Our readings of the custom resources whose operators have made the real objects.
    pub(crate) superseded: Vec<Object>,
}

pub(crate) fn load(input: Input, scenario: &Scenario, settings: &Settings) -> Start {
    let (mut guesses, has_karpenter) = (Guesses::default(), input.has_karpenter());
    let mut given: Vec<Object> = input.objects.into_iter().map(|located| located.value).collect();
    let superseded = custom::take_superseded(&mut given);
    let (mut objects, mut manifests) = (BTreeMap::new(), BTreeMap::new());
    let node_groups = distinct(input.node_groups, &mut guesses);
    let group_nodes = node_groups.iter().flat_map(starting_nodes).map(Object::from);
    for object in group_nodes.chain(given) {
        let versions = if object.meta().uid.is_empty() { &mut manifests } else { &mut objects };
        if versions.insert(kind_and_key(&object), object.clone()).is_some_and(|earlier| earlier != object) {
            guesses.add(Topic::Input, object, GIVEN_TWICE);
        }
    }
    let updates: Vec<Object> =
        manifests.extract_if(.., |name, _| objects.contains_key(name)).map(|(_, object)| object).collect();
    for update in &updates {
        let guess = "both dumped and written, so the manifest is applied to the dumped object at time 0";
        guesses.add(Topic::Input, update, guess);
    }
    let needs_placing = |object: &Object| {
        object.kind().is_workload() || Pod::within(object).is_some_and(|pod| pod.node.is_none())
    };
    let dumped_pods: Set<Uid> =
        objects.values().filter_map(Pod::within).map(|pod| pod.uid().clone()).collect();
    let is_dump = !dumped_pods.is_empty() && updates.is_empty() && !manifests.values().any(needs_placing);
    let dumped_nodes =
        objects.values().filter_map(Node::within).map(|node| node.meta.name().clone()).collect();
    let bound = objects.values().filter_map(Pod::within).filter(|pod| pod.node.is_some());
    let other_schedulers = bound
        .map(|pod| &pod.spec.scheduler)
        .filter(|name| !SCHEDULER_NAMES.contains(&name.as_str()))
        .cloned()
        .collect();
    objects.extend(manifests.clone());
    let has_storage =
        objects.keys().any(|(kind, _)| matches!(kind, Kind::StorageClass | Kind::PersistentVolume));
    let is_in_a_cloud = !node_groups.is_empty()
        || scenario.steps.iter().any(|step| matches!(step.value.verb, Verb::ApplyGroups(_)));
    let mut remarks = Remarks::default();
    input.assumptions.into_iter().for_each(|assumption| remarks.add(assumption));
    let mut start = Start {
        api: Api::new(input.newest_time.unwrap_or(DEFAULT_START), settings),
        remarks,
        premises: Premises {
            provisions_on_demand: !has_storage,
            is_in_a_cloud,
            has_karpenter,
            other_schedulers,
            unbounded_groups: input.unbounded_groups,
            presumed_rebalancing: input.presumed_rebalancing,
            forbidden: input.forbidden,
            may_hide_autoscaler: input.may_hide_autoscaler,
            ..Premises::default()
        },
        is_dump,
        dumped_nodes,
        oldest_pod: objects.values().filter_map(Pod::within).filter_map(|pod| pod.meta.created).min(),
        autoscaled_namespaces: (objects.keys().filter(|(kind, _)| *kind == Kind::VerticalPodAutoscaler))
            .map(|(_, key)| key.namespace.clone())
            .collect(),
        superseded,
        node_groups,
        named: objects.keys().cloned().collect(),
        manifests,
        updates,
    };

    start.updates.iter().for_each(|update| caveats(update, settings, &start.premises, &mut guesses));
    let mut manifest_pods = Vec::new();
    for mut object in objects.into_values() {
        if !settings.behaviour.runs_holdfast {
            reveal_preemption_taint(&mut object);
        }
        caveats(&object, settings, &start.premises, &mut guesses);
        match object {
            Object::Pod(pod) if pod.meta.uid.is_empty() => manifest_pods.push(Arc::unwrap_or_clone(pod)),
            Object::Pod(pod) => drop(start.restore_pod(Arc::unwrap_or_clone(pod), &mut guesses)),
            Object::Node(node) => {
                drop(start.api.put(completed_node(Arc::unwrap_or_clone(node), &mut guesses)))
            }
            other => drop(start.api.put(other)),
        }
    }
    stand_ins::priority_classes(&mut start, &mut guesses);
    for mut pod in manifest_pods {
        match start.api.admit(&mut pod) {
            Ok(is_sized) => {
                let stored = start.restore_pod(pod, &mut guesses);
                if is_sized {
                    start.api.note_autoscaled(&stored);
                }
            }
            Err(refusal) => {
                let message = format!("pod {} was refused: {refusal}", pod.meta.key);
                start.remarks.warn(Rule::AdmissionRefused, format!("Pod/{}", pod.meta.name()), message);
            }
        }
    }
    stand_ins::nodes(&mut start, &mut guesses);
    if is_in_a_cloud {
        start.give_provider_ids();
    }
    node_pools::complete(&mut start, &mut guesses);
    stand_ins::storage(&mut start, &mut guesses);
    follow_template_references(&mut start.api);
    owners::link(&mut start, &mut guesses);
    start.premises.scales = custom::scales_shown_by_budgets(&start.api);
    start.premises.injections = injected::all_in(&start.api, |pod| dumped_pods.contains(pod.uid()));
    let injected = start
        .api
        .store()
        .workloads()
        .filter(|workload| start.premises.injections.contains_key(&workload.meta.uid));
    for workload in injected {
        let guess = "its pods have more than its template, as from a webhook, and so will new ones";
        guesses.add(
            Topic::InitialState,
            holder_of(start.api.store(), workload.kind(), &workload.meta),
            guess,
        );
    }
    guesses.add_to(&mut start.remarks);
    if start.api.store().objects(Kind::Node).len() == 0 && !is_in_a_cloud && !has_karpenter {
        let message =
            "The input has no nodes; add `kubectl get nodes -o yaml`, or a NodeGroup, to see pods placed";
        start.remarks.assume(Topic::MissingObject, message);
    }
    if settings.node_monitor_grace_period <= Lease::RENEWED_EVERY {
        start.remarks.assume(Topic::Controller, FREQUENT_HEARTBEATS);
    }
    let is_counting = |node: &Arc<Node>| node.taints.iter().any(|taint| taint.added.is_some());
    if !settings.behaviour.runs_holdfast && start.api.store().all().any(is_counting) {
        let message = "Stock's taint timers are taken to have run since each taint's timeAdded";
        start.remarks.assume(Topic::InitialState, message);
    }
    start.api.take_changes();
    start
}

/// The settings that the input gives away, but for those that the user has `chosen`.
pub(crate) fn found_settings(input: &mut Input, chosen: &[(Name, Name)]) -> Vec<(Name, Name)> {
    let mut settings = Vec::new();
    for Located { value: found, .. } in &input.settings {
        let is_chosen = chosen.iter().any(|(name, _)| *name == found.name);
        let opening = if is_chosen { "Overridden by the scenario or --set:" } else { "Setting" };
        input.assumptions.push(Topic::Setting.assume(format!("{opening} {found}")));
        if !is_chosen {
            settings.push((found.name.clone(), found.value.clone()));
        }
    }
    settings
}

fn distinct(groups: Vec<GroupSpec>, guesses: &mut Guesses) -> Vec<GroupSpec> {
    let mut by_name = Map::default();
    for group in groups {
        if by_name.insert(group.name.clone(), group.clone()).is_some_and(|earlier| earlier != group) {
            guesses.add(Topic::Input, format!("NodeGroup/{}", group.name), GIVEN_TWICE);
        }
    }
    by_name.into_values().collect()
}

impl Start {
    fn give_provider_ids(&mut self) {
        let lacking = self.api.store().all::<Node>().filter(|node| node.provider_id.is_none());
        for node in lacking.cloned().collect::<Vec<_>>() {
            self.api.put(Node { provider_id: Some(provider_id(node.meta.name())), ..Node::clone(&node) });
        }
    }

    /// Whether the pod was there at time 0.
    pub(crate) fn is_given(&self, pod: &Pod) -> bool {
        self.api.store().pod(&pod.meta.key, pod.uid()).is_some()
    }

    /// In a file whose pods are all of one age, youth says nothing.
    fn is_starting(&self, pod: &Pod) -> bool {
        let Some(since) = pod.status.bound_at.or(pod.status.started).or(pod.meta.created) else {
            return false;
        };
        let has_elders = self.oldest_pod.is_some_and(|oldest| oldest + STARTS_WITHIN < since);
        let has_failed = pod.status.cannot_start.is_some() || !pod.status.crashes.is_empty();
        pod.is_active()
            && !pod.is_ready()
            && !has_failed
            && (has_elders || pod.status.phase == Phase::Pending)
            && self.api.now < since + STARTS_WITHIN + pod.spec.ready_after()
    }

    fn restore_pod(&mut self, mut pod: Pod, guesses: &mut Guesses) -> Object {
        let (now, subject) = (self.api.now, format!("Pod/{}", pod.meta.name()));
        let mut say = |guess: &str| guesses.add(Topic::InitialState, &subject, guess);
        if let Some(node) = pod.spec.pinned_node()
            && pod.node.is_none()
            && pod.status.phase == Phase::Running
        {
            pod.node = Some(node.clone());
            say("Running with no nodeName, so placed on the one node that its affinity allows");
        }
        let is_starting = pod.node.is_some() && self.is_starting(&pod);
        if pod.node.is_some() {
            if is_starting {
                say("bound just before time 0, and taken to become Ready");
            } else if pod.is_active() && !pod.is_ready() {
                say("not Ready at time 0, and taken to stay so");
            }
            // A pod that tells no time has been there for longer than any taint.
            let (status, created) = (&mut pod.status, pod.meta.created);
            status.bound_at = Some(status.bound_at.or(created).or(status.started).unwrap_or_default());
            status.started = status.started.or(created).or(Some(now));
        } else if !pod.is_finished() {
            (pod.status.phase, pod.status.ready_since) = (Phase::Pending, None);
        }
        // Each run's kubelets would otherwise do this for every pod.
        if self.autoscaled_namespaces.contains(pod.meta.namespace())
            && pod.is_running()
            && pod.is_ready()
            && pod.node.is_some()
            && pod.status.applied.is_empty()
            && pod.status.granted.is_empty()
            && pod.status.resize.is_none()
        {
            report_size(&mut pod);
        }
        let is_overdue =
            pod.meta.deletion.is_some_and(|deletion| deletion.due + STOPS_WITHIN < now.whole_seconds());
        let stored = self.api.put(pod);
        self.premises.starting.extend(is_starting.then(|| stored.meta().uid.clone()));
        if is_overdue {
            self.premises.stuck.insert(stored.meta().uid.clone());
            say("past its deletion time at time 0, and taken never to stop");
        }
        stored
    }
}

/// The node that the group would launch in each of its zones, once it is Ready.
pub fn new_nodes(group: &GroupSpec) -> impl Iterator<Item = Node> {
    let zones = group.zones.iter().map(Some).chain(group.zones.is_empty().then_some(None));
    zones.map(|zone| completed_node(machine_node(group, "a new node", zone), &mut Guesses::default()))
}
