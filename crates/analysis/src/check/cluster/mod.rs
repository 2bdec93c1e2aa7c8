//! The cluster that the rules judge: the input, once its manifests have become pods and those are placed.

mod apps;
mod budgets;
mod sources;
mod vertical;

use std::sync::Arc;
use std::time::Duration;

use holdfast_control::{Control, EnabledLoops, Forecaster};
use holdfast_input::{GroupSpec, Input, InputError, Located, Origin, Program};
use holdfast_model::vertical::{TargetRef, VerticalAutoscaler};
use holdfast_model::{
    Budget, Key, Kind, Map, Meta, Name, Node, Object, Pod, PriorityClass, Set, Store, Time, Variant,
    well_known,
};
use holdfast_placement::Engine;
use holdfast_protocol::settings::GRACE;
use holdfast_protocol::{Assumption, Loops, Policy, Rule, Settings, Topic};
use holdfast_sim::{Options, Simulation, new_nodes};

pub(crate) use self::apps::App;
pub(crate) use self::budgets::CoveredApp;
pub(crate) use self::sources::Sources;
pub(crate) use self::vertical::Vpa;

/// Long enough for pods to be placed and started, and too short for a simulated Job to finish.
const SETTLING_TIME: Duration = Duration::from_secs(5 * 60);
/// The schemes of provider IDs that no cloud is behind.
const LOCAL_PROVIDERS: [&str; 2] = ["kind://", "k3s://"];
/// The ends of the names of custom kinds that only configure something, and have no pods.
const PODLESS_KINDS: &str = "Monitor Rule Rules Probe Certificate Issuer Route Policy Secret SecretStore Config Class Gateway VirtualService Middleware NodePool Constraints Template Dashboard";

/// The input once its pods have been created and scheduled, as the rules see it.
pub(crate) struct Cluster {
    /// The time of the input. What was created since then is simulated.
    pub(crate) began: Time,
    pub(crate) now: Time,
    pub(crate) store: Store,
    pub(crate) settings: Settings,
    pub(crate) sources: Sources,
    pub(crate) groups: Vec<Group>,
    pub(crate) apps: Vec<App>,
    pub(crate) budgets: Vec<(Arc<Budget>, Vec<CoveredApp>)>,
    /// Whether the input has nodes, and among them those of all its pods.
    pub(crate) knows_nodes: bool,
    pub(crate) hidden_autoscaler: HiddenAutoscaler,
    /// The custom kinds in the input that could make pods which holdfast knows nothing of.
    pub(crate) unknown_kinds: Vec<String>,
    /// The kinds that whatever made the input could not list.
    pub(crate) forbidden: Vec<Kind>,
    pub(crate) assumptions: Vec<Assumption>,
    /// Indices into `apps`.
    by_target: Map<(Name, TargetRef), usize>,
}

/// Whether an autoscaler adds nodes, within bounds that the input does not tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HiddenAutoscaler {
    None,
    /// A managed control plane does not show its autoscaler.
    Possible,
    Certain,
}

/// A node group, and how it can grow.
pub(crate) struct Group {
    pub(crate) spec: GroupSpec,
    /// What a new node is like, in each of its zones.
    pub(crate) templates: Vec<Arc<Node>>,
    /// How many nodes an autoscaler may add.
    pub(crate) headroom: usize,
}

impl Cluster {
    pub(crate) fn new(mut input: Input, settings: &[(Name, Name)]) -> Result<Self, InputError> {
        let sources = Sources::new(&input, settings);
        let nodes = || input.objects.iter().filter_map(|object| Node::within(&object.value));
        let is_in_a_cloud = nodes().any(|node| is_cloud_node(node));
        let has_karpenter = input.has_karpenter();
        let forbidden = input.forbidden.clone();
        let unknown_kinds = input.skipped_kinds.iter().filter(|kind| may_own_pods(kind)).cloned().collect();
        let ours = input.node_groups.iter().filter(|group| !group.is_of_other_cluster);
        let specs: Map<Name, GroupSpec> = ours.map(|group| (group.name.clone(), group.clone())).collect();
        remove_actions(&mut input);
        add_missing_priority_classes(&mut input);
        let options = Options {
            policy: Policy::Stock,
            duration: Some(SETTLING_TIME),
            runs_cron_jobs_once: true,
            keeps_nodes: true,
            settings: settings.to_vec(),
            ..Options::default()
        };
        let simulation = Simulation::new(input, &options)?;
        let report = simulation.run_with(0, &scheduler_alone)?;

        let group = |spec: &GroupSpec| {
            let state = report.groups.iter().find(|group| group.name == spec.name);
            let headroom = state.map_or(0, |group| group.max.saturating_sub(group.target));
            Group { spec: spec.clone(), templates: new_nodes(spec).map(Arc::new).collect(), headroom }
        };
        let groups: Vec<Group> = specs.values().map(group).collect();
        let (store, settings) = (report.cluster, simulation.settings().clone());
        let apps = apps::all_in(&store, &settings, &sources);
        let has_nodes = store.objects(Kind::Node).len() > 0 || !groups.is_empty();
        let knows_nodes = has_nodes && !simulation.lacks_nodes();

        let mut assumptions = report.assumptions;
        let refusals = report.findings.into_iter().filter(|finding| finding.rule == Rule::AdmissionRefused);
        assumptions
            .extend(refusals.map(|finding| Topic::Input.assume_of([&finding.object], &finding.message)));
        if !knows_nodes {
            let text = "Without the cluster's nodes, no rule judges where pods fit";
            assumptions.push(Topic::MissingObject.assume(text));
        }
        let has_autoscaler = has_karpenter || apps.iter().any(|app| app.runs(Program::ClusterAutoscaler));
        let knows_bounds = !has_karpenter && groups.iter().any(|group| group.spec.bounds.is_some());
        let targets = apps.iter().map(|app| (app.key.namespace.clone(), app.target()));
        Ok(Self {
            began: report.began,
            now: report.began + report.elapsed,
            by_target: targets.zip(0..).collect(),
            budgets: budgets::all_in(&store, &apps),
            store,
            settings,
            sources,
            groups,
            apps,
            knows_nodes,
            unknown_kinds,
            forbidden,
            hidden_autoscaler: match (knows_bounds, has_autoscaler, is_in_a_cloud) {
                (false, true, _) => HiddenAutoscaler::Certain,
                (false, _, true) => HiddenAutoscaler::Possible,
                _ => HiddenAutoscaler::None,
            },
            assumptions,
        })
    }

    /// A placement engine that holds the cluster's objects.
    pub(crate) fn engine(&self) -> Engine {
        let mut engine = Engine::default();
        for object in Kind::ALL.iter().flat_map(|kind| self.store.objects(*kind)) {
            engine.put(object.clone());
        }
        engine
    }

    pub(crate) fn forecaster(&self) -> Forecaster<'_> {
        Forecaster::new(self.now, &self.store, &self.settings, self.sources.setting(GRACE).is_some())
    }

    pub(crate) fn target_of(&self, autoscaler: &VerticalAutoscaler) -> Option<&App> {
        let target = (autoscaler.meta.namespace().clone(), autoscaler.target.clone()?);
        self.apps.get(*self.by_target.get(&target)?)
    }

    pub(crate) fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.store.node_of(pod).map(AsRef::as_ref)
    }
}

/// The other loops would evict pods and remove nodes, and so change what is to be judged.
fn scheduler_alone(settings: &Settings, seed: u64) -> Box<dyn Loops> {
    let names = [well_known::DEFAULT_SCHEDULER, well_known::HOLDFAST_SCHEDULER];
    let scheduler_names = names.map(Name::new_static).into();
    let loops = EnabledLoops { scheduler_names, ..EnabledLoops::default() };
    Box::new(Control::new(settings.clone(), loops, seed))
}

fn may_own_pods(kind: &str) -> bool {
    kind.split_once('.').is_some_and(|(name, _)| !PODLESS_KINDS.split(' ').any(|end| name.ends_with(end)))
}

fn is_cloud_node(node: &Node) -> bool {
    node.provider_id.as_ref().is_some_and(|id| !LOCAL_PROVIDERS.iter().any(|scheme| id.starts_with(scheme)))
}

fn remove_actions(input: &mut Input) {
    input.node_groups.iter_mut().for_each(|group| group.rebalances = false);
    let Some(scenario) = &mut input.scenario else { return };
    if !scenario.steps.is_empty() {
        let text = "The scenario's settings count, but its steps are not taken";
        input.assumptions.push(Topic::Scenario.assume(text));
    }
    scenario.steps.clear();
    scenario.expectations.clear();
}

/// A repository of manifests seldom holds the classes that they name, without which they would get no pods.
fn add_missing_priority_classes(input: &mut Input) {
    let (mut known, mut named) = (Set::default(), Map::default());
    for Located { value, origin } in &input.objects {
        let class = match value {
            Object::PriorityClass(class) => {
                known.insert(class.meta.name());
                continue;
            }
            // The simulator takes the value of a class from a dumped pod.
            Object::Pod(pod) if pod.spec.priority.is_some() => {
                known.extend(&pod.spec.priority_class);
                continue;
            }
            Object::Pod(pod) => &pod.spec.priority_class,
            Object::Workload(workload) => &workload.template.spec.priority_class,
            _ => continue,
        };
        named.extend(class.as_ref().map(|name| (name, origin)));
    }
    named.retain(|name, _| !known.contains(name) && !name.starts_with("system-"));
    let stand_in = |(name, origin): (&Name, &Origin)| {
        let meta = Meta::named(Key::global(name));
        let class = PriorityClass { meta, value: 0, is_default: false, may_preempt: true };
        Located { value: Object::from(class), origin: origin.clone() }
    };
    let classes: Vec<_> = named.into_iter().map(stand_in).collect();
    let guess = |class: &Located<Object>| {
        Topic::MissingObject.assume_of([&class.value], "not in the input, so it is taken to be 0")
    };
    input.assumptions.extend(classes.iter().map(guess));
    input.objects.extend(classes);
}
